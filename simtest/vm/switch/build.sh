#!/bin/bash
# Prints the path of a folder with the second VM's kernel (vmlinuz) and its whole
# system as one archive (system.cpio), building them into the cache on first use.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
packer=$here/../../../packer
builder=$("$packer/tree.sh" builder "$packer/builder.packages")
tree=$("$packer/tree.sh" switch "$here/switch.packages")
out=$tree-vm-$(echo "$builder" | cat - "$0" | sha256sum | cut -c1-12)

# Debian's hostapd has no MACsec. Its source is trixie's, like the supplicant's.
build_hostapd() {
	mkdir -p "$1/lists/partial" && cd "$1"
	sed -n 's/^deb /deb-src /p' "$tree/etc/apt/sources.list" >sources.list
	local apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$PWD/lists"
		-o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o APT::Sandbox::User=root)
	"${apt[@]}" update
	"${apt[@]}" source wpa
	cd wpa-*/hostapd
	# Without L2_PACKET, MKA frames silently never leave.
	printf 'CONFIG_%s=y\n' DRIVER_MACSEC_LINUX DRIVER_WIRED MACSEC LIBNL32 L2_PACKET EAP >.config
	MAKEFLAGS='' CFLAGS='-MMD -O0 -w' make --silent -j"$(nproc)" hostapd hostapd_cli
	install -s -D -t "$2/usr/sbin" hostapd hostapd_cli
}

copy_modules() {
	local kernel
	kernel=$(basename "$builder"/usr/lib/modules/*)
	cd "$builder"
	chroot . modprobe --set-version "$kernel" --show-depends --all virtio_net virtio_blk bridge macsec gcm ctr \
		ghash-generic aesni-intel ghash-clmulni-intel crc32c nvmet-tcp loop dm-flakey |
		awk '$1 == "insmod" { sub("^(/usr)?/", "usr/", $2); print $2 }' | sort -u | xargs cp --parents -t "$1"
	cp --parents -t "$1" "usr/lib/modules/$kernel"/modules.{order,builtin*}
	find "$1/usr/lib/modules" -name '*.xz' -exec unxz {} +
	chroot "$1" depmod "$kernel"
}

exec 8>"$out.lock"
flock 8
if [[ ! -d $out ]]; then
	rm -rf "$out.new"
	system=$out.new/system
	mkdir "$out.new"
	cp -a "$tree" "$system"
	(build_hostapd "$out.new/source" "$system") >&2
	(copy_modules "$system")
	cd "$system"
	# Every unit that is not needed costs time under emulation.
	rm -rf etc/systemd/system/*.wants var/lib/{apt,dpkg} var/cache/* usr/share/{doc,perl*,zoneinfo,bash-completion} \
		usr/lib/x86_64-linux-gnu/{gconv,perl*,libperl*} usr/lib/udev/hwdb.* usr/lib/systemd/system-generators \
		usr/lib/systemd/system/{multi-user,timers}.target.wants usr/lib/systemd/system/sysinit.target.wants/*{pcr,tpm2,binfmt,random-seed,firstboot,sysusers,fs-fuse,kernel-debug,kernel-tracing,hugepages,mqueue}*
	echo 0123456789abcdef0123456789abcdef >etc/machine-id
	touch etc/.updated var/.updated
	find . | cpio --quiet --create --format=newc >../system.cpio
	cd ..
	cp "$builder"/boot/vmlinuz-* vmlinuz
	rm -rf system source
	mv "$out.new" "$out"
fi
echo "$out"
