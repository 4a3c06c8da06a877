#!/bin/sh
# 802.1X, MACsec and the NVMe root as they are usually scripted. It is given every
# advantage that needs no new program: the identity is ready before the carrier
# comes, it polls ten times a second, and its DHCP hook does the least possible.
set -eu

await_carrier() {
	until read -r carrier 2>/dev/null <"/sys/class/net/$1/carrier" && [ "$carrier" = 1 ]; do sleep 0.1; done
}

until ip link set eth0 up 2>/dev/null; do sleep 0.1; done
echo "stock: Waiting for a network cable"
await_carrier eth0
OPENSSL_CONF=/etc/stock/openssl.cnf TPM2OPENSSL_TCTI=device:/dev/tpmrm0 \
	wpa_supplicant -D macsec_linux -i eth0 -c /etc/stock/wpa_supplicant.conf &
await_carrier macsec0
echo "stock: state=addressing"
dhclient -1 -sf /etc/stock/dhclient-hook.sh -lf /run/dhclient.leases -pf /run/dhclient.pid macsec0
echo "stock: state=up"
nvme connect -t tcp -a "${TARGET%:*}" -s "${TARGET#*:}" -n "$SUBSYSTEM" -q "$HOSTNQN" -I "$HOSTID" --ctrl-loss-tmo=-1
until [ -e /dev/nvme0n1 ]; do sleep 0.1; done
echo "stock: state=connected"
veritysetup open /dev/nvme0n1 root /dev/nvme0n1 "$ROOTHASH" --hash-offset="$HASHOFFSET"
