#!/bin/bash
# The build that fleet.pkr.hcl runs, as root in a mount namespace of its own,
# with the template's variables in the environment. It prepares a throw-away
# copy of the builder tree; the steps in steps/ run inside that, so that this
# machine's tools leave no mark on the images.
set -euo pipefail
umask 022
export LC_ALL=C

here=$(dirname "$(realpath "$0")")
cd "$here/.."
cache=${FLEET_INITRAMFS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/fleet-identity/initramfs}

# shellcheck source=packer/steps/refuse.sh
. "$here/steps/refuse.sh"
# shellcheck source=packer/check.sh
. "$here/check.sh"

builder=$("$here/tree.sh" builder "$here/builder.packages" <(echo "$NIC_FIRMWARE"))
root=${ROOT_TREE:-$("$here/tree.sh" root "$here/root.packages")}

work=$(mktemp -d)
mount -t tmpfs -o mode=700 tmpfs "$work"
trap 'umount --lazy "$work" && rmdir "$work"' EXIT

# overlay TREE AT mounts a writable copy of TREE.
overlay() {
	local layer
	layer=$(mktemp -d -p "$work")
	mkdir -p "$2" "$layer/upper" "$layer/work"
	mount -t overlay -o "lowerdir=$1,upperdir=$layer/upper,workdir=$layer/work" overlay "$2"
}

box=$work/box
overlay "$builder" "$box"
overlay "$(realpath "$root")" "$box/build/root"
cp -a "${debs[@]}" "$here/steps" "$box/build"
mkdir -p "$box"/build/{out,extra,initramfs,site/etc/fleet} "$cache"
cp -r "$here/every-root/." "$box/build/extra"
[[ $ROOT_TREE ]] || cp -r "$here/root/." "$box/build/extra"
[[ -z $ROOT_EXTRA ]] || cp -r --remove-destination "$ROOT_EXTRA/." "$box/build/extra"
cp "$SIGNING_KEY" "$box/build/signing.key"
cp "$SIGNING_CERT" "$box/build/signing.pem"
# Only certificates are copied, in case the file also holds the CA's key.
openssl crl2pkcs7 -nocrl -certfile "$CA_CHAIN" | openssl pkcs7 -print_certs |
	sed -n '/^-----BEGIN/,/^-----END/p' >"$box/build/site/etc/fleet/ca.pem"
echo "$SOURCE_DATE_EPOCH" >"$box/build/site/etc/fleet/build-time"
mount --bind "$cache" "$box/build/initramfs"
mount --rbind /dev "$box/dev"
mount -t proc proc "$box/proc"

step() {
	PATH=/usr/sbin:/usr/bin TMPDIR=/tmp SYSTEMD_LOG_LEVEL=warning chroot "$box" bash -euo pipefail "/build/steps/$1.sh" "${@:2}"
}

export TREE=${builder##*/} SUBSYSTEM=$NQN_PREFIX:root-$IMAGE_VERSION
# dracut would pass over a misspelt driver, and no host would find its network.
for driver in $NIC_DRIVERS; do
	[[ $driver == =* ]] || chroot "$box" /usr/sbin/modinfo -k "$(ls "$box/usr/lib/modules")" "$driver" &>/dev/null ||
		refuse "nic_drivers: the kernel has no driver $driver"
done

chroot "$box" sh -c 'PATH=/usr/sbin:/usr/bin dpkg --install /build/*.deb' >/dev/null
step root

# A host that runs the old root would find its disk changed, and one that boots would refuse it.
out=$OUTPUT/$IMAGE_VERSION
[[ ! -e $out/root.args ]] || cmp --silent "$out/root.args" "$box/build/out/root.args" ||
	refuse "$out holds another root already. Give this image a new image_version, or delete that folder if no host uses it"

if [[ $ENROL_MODE == pair ]]; then
	step uki fleet.efi no
	step uki provision.efi yes rd.fleet.enrol=1
else
	step uki fleet.efi yes
fi

# Each file appears whole, since a boot server may be serving this folder.
mkdir -p "$out"
rm -f "$out/provision.efi"
for file in "$box"/build/out/*; do
	cp "$file" "$out/.new"
	mv "$out/.new" "$out/${file##*/}"
done
du -h "$out"/*.efi "$out/root.img"
