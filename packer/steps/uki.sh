#!/bin/bash
# uki.sh NAME ENROL [ARGUMENT] builds and signs out/NAME. ENROL is yes or no.
name=$1 enrol=$2
kernel=$(basename /usr/lib/modules/*)
cd /build || exit

# dracut is the slow step, so its archive holds nothing of the site's and is
# cached under a hash of all that goes into it.
printf 'fleet_enrol=%q\nfleet_nic_drivers=%q\n' "$enrol" "$NIC_DRIVERS" >/etc/dracut.conf.d/fleet.conf
initramfs=initramfs/$TREE-$(cat "$0" /etc/dracut.conf.d/fleet.conf /var/lib/dpkg/info/fleet-*.md5sums | sha256sum | cut -c1-32)
exec 9>initramfs/lock
[[ -e $initramfs ]] || flock 9
if [[ ! -e $initramfs ]]; then
	find initramfs -type f -mtime +7 ! -name lock -delete
	# Without --nostrip, dracut alters Go binaries and breaks module signatures.
	SOURCE_DATE_EPOCH=0 dracut --quiet --force --reproducible --nostrip --compress 'zstd -12 -q' \
		--no-hostonly --no-hostonly-cmdline --no-early-microcode --fwdir /usr/lib/firmware \
		--modules 'dash base dot1x-macsec' --kver "$kernel" "$initramfs.new"
	mv "$initramfs.new" "$initramfs"
fi
exec 9>&-

find site -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
(cd site && find etc | sort | cpio --quiet --create --format=newc --reproducible) >site.cpio

args=(
	root=/dev/mapper/root rootfstype=erofs ro quiet
	# No shell, no way to add a unit from outside, and a new try after a crash.
	rd.shell=0 rd.emergency=reboot systemd.import_credentials=no panic=10
	# Otherwise NVMe's worker can spin on a lock whose holder it keeps off the processor,
	# for long enough to lose MACsec's keys.
	nvme_tcp.wq_unbound=1
	"rd.fleet.enrol_url=$BROKER_URL" "rd.fleet.image_version=$IMAGE_VERSION"
	"rd.fleet.nqn_prefix=$NQN_PREFIX" "rd.fleet.target=$TARGET" "$(<out/root.args)"
	"rd.dot1x.radius_name=$RADIUS_NAME" ${MANAGER:+"rd.fleet.manager=$MANAGER"} "${@:3}"
)
[[ $SPLASH == false ]] || args+=(splash)
args+=(${KERNEL_ARGS:+"$KERNEL_ARGS"})

ukify build --linux "/boot/vmlinuz-$kernel" --uname "$kernel" --initrd "$initramfs" --initrd site.cpio \
	--os-release @/usr/lib/os-release --cmdline "${args[*]}" --output unsigned.efi 2>&1 | sed '/^Wrote unsigned/d'
# Unlike sbsign, this gives the same signature each time.
osslsigncode sign -h sha256 -time "$SOURCE_DATE_EPOCH" -key signing.key -certs signing.pem \
	-in unsigned.efi -out "out/$name" >/dev/null
