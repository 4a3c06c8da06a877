#!/bin/bash
# Turns /build/root into out/root.img: an EROFS file system followed by its
# dm-verity tree. out/root.args has the kernel arguments that pin it.
cd /build/root || exit

# shellcheck source=packer/steps/refuse.sh
. /build/steps/refuse.sh
lay() { tar -x --keep-directory-symlink --no-overwrite-dir; }

if [[ -z $ROOT_TREE ]]; then
	dpkg --root="$PWD" --install /build/fleet-host_*.deb >/dev/null
	dpkg-query --root=. --show >/build/out/root.packages
	# Nothing can be installed on a read-only root, and /var is a tmpfs.
	rm -rf var/* etc/apt usr/bin/apt* usr/lib/apt usr/lib/x86_64-linux-gnu/libapt* \
		etc/systemd/system/timers.target.wants dev/*
	# These have no use here, or would use the TPM, and each boot would wait for them.
	rm -f usr/lib/systemd/system/{sysinit,sockets}.target.wants/*{pcr,tpm2,random-seed,hibernate,firstboot,sysext,kernel-debug,kernel-tracing}*
else
	# It may be of any distribution, so dpkg cannot look after it.
	dpkg-deb --fsys-tarfile /build/fleet-host_*.deb | lay
	systemd-sysusers --root="$PWD" >/dev/null
fi
# Without this user every host would boot, and none would renew.
grep -q ^tss: etc/passwd || refuse 'root_tree has no user tss: install tpm-udev or tpm2-tss in it'
# This one starts in the initramfs, and goes on in the root.
numbers() { sed -n 's/^fleet-link:x:\([0-9]*:[0-9]*\):.*/\1/p' "$1"; }
[[ $(numbers etc/passwd) == "$(numbers /etc/passwd)" ]] ||
	refuse "root_tree must leave the user and group numbers $(numbers /etc/passwd) to fleet-link"

# Whatever would make every host claim to be the same one.
rm -f etc/{hostname,resolv.conf,machine-id} etc/nvme/{hostnqn,hostid} etc/ssh/ssh_host_* \
	var/lib/dbus/machine-id var/lib/systemd/{random-seed,credential.secret}
# Empty, not missing: systemd then makes up an ID at each boot and asks nothing.
: >etc/machine-id
mkdir -p etc/nvme usr/lib/modules
ln -s /run/fleet/{hostnqn,hostid} etc/nvme
ln -s /run/fleet/resolv.conf etc

cp -a /usr/lib/modules/. usr/lib/modules
for layer in site extra; do
	tar -C "/build/$layer" --owner=0 --group=0 -c . | lay
done
for unit in fleet-renew.timer ${MANAGER:+fleet-agent.service} fleet-hostapi.service; do
	systemctl --quiet --root=. enable "$unit"
done

image=/build/out/root.img
uuid=f1ee71de-0000-4000-8000-000000000000
mkfs.erofs --quiet -zlz4 -T "$SOURCE_DATE_EPOCH" --all-time -U $uuid $image .
offset=$(stat -c %s $image)
# A salt defends nothing here, and a random one would make each build differ.
veritysetup format --hash-offset="$offset" --salt=- --uuid=$uuid --root-hash-file=/build/roothash $image $image >/dev/null
echo "rd.fleet.subsystem=$SUBSYSTEM rd.fleet.roothash=$(</build/roothash) rd.fleet.hashoffset=$offset" >/build/out/root.args
