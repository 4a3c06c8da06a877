#!/bin/bash
# Boots a diskless host from the identity in its TPM: enrolment if it has none,
# then 802.1X, MACsec and the NVMe/TCP root. fleet-enrol and fleet-link make
# every decision; docs/kernel-arguments.md lists their rd.fleet.* and rd.dot1x.*.
#
# Settings, for a file in /etc/dracut.conf.d:
#   add_dracutmodules+=" dot1x-macsec "
#   fleet_enrol=no               take the fleet-host that cannot enrol
#   fleet_nic_drivers="e1000e"   default: every wired network driver
#
# shellcheck disable=SC2154 # dracut sets moddir, initdir and the unit folders

check() {
    require_binaries fleet-host wpa_supplicant plymouthd || return 1
    # Only on request: it takes over the network and the root disk.
    return 255
}

depends() {
    echo dracut-systemd systemd-udevd systemd-journald systemd-modules-load
}

installkernel() {
    local drivers=${fleet_nic_drivers:-=drivers/net/ethernet =drivers/net/phy =drivers/net/mdio =drivers/net/usb xhci-pci virtio_net}
    # shellcheck disable=SC2086 # a list
    hostonly='' instmods $drivers =drivers/char/tpm \
        macsec gcm ctr ghash-generic aesni-intel ghash-clmulni-intel sha256-ssse3 \
        nvme-tcp dm-verity erofs crc32c
}

install() {
    install_commands
    install_user
    install_supplicant
    install_verity
    install_splash

    # The queue gives up on a root that takes minutes; an approval can take days.
    inst_hook initqueue/finished 00 "$moddir/fleet-gate.sh"
    dracut_need_initqueue

    # Whoever has a shell here can sign with the key.
    mkdir -p "$initdir/etc/cmdline.d"
    echo 'rd.shell=0 rd.emergency=reboot' > "$initdir/etc/cmdline.d/95-fleet.conf"
    rm -f "$initdir$systemdsystemunitdir/debug-shell.service" "$initdir$systemdutildir/system-generators/systemd-debug-generator"
    # A later module would install sulogin, unless its place is taken.
    ln -sf /dev/null "$initdir$(find_binary sulogin)"
}

enable_unit() {
    inst_simple "$1" "$systemdsystemconfdir/${1##*/}"
    $SYSTEMCTL -q --root "$initdir" add-wants "$2" "${1##*/}"
}

# dracut looks for the libraries of executable files only.
install_plugins() {
    local plugin
    inst_libdir_file "$@"
    for plugin; do
        find "$initdir/usr" -type f -path "*/$plugin" -exec chmod +x {} +
    done
}

install_commands() {
    local name
    if [[ ${fleet_enrol:-yes} == no ]]; then
        inst_simple /usr/lib/fleet/noenrol/fleet-host /usr/bin/fleet-host
    else
        inst_simple /usr/bin/fleet-host
        ln -s fleet-host "$initdir/usr/bin/fleet-enrol"
        enable_unit "$moddir/fleet-enrol.service" initrd.target
    fi
    for name in fleet-link fleet-renew; do
        ln -s fleet-host "$initdir/usr/bin/$name"
    done
    inst_multiple "$systemdsystemunitdir/fleet-link*.service"
    $SYSTEMCTL -q --root "$initdir" add-wants initrd.target fleet-link.service

    # Without a bundle here, it must come in a further archive of the initramfs.
    inst_multiple -o /etc/fleet/ca.pem
    mkdir -p "$initdir/etc/fleet"
    echo "${SOURCE_DATE_EPOCH:-$(date +%s)}" > "$initdir/etc/fleet/build-time"
    inst_simple "$moddir/modules-load.conf" /usr/lib/modules-load.d/fleet.conf

    # Ports get the names that they have in the root, for rd.dot1x.interface=.
    inst_rules 75-net-description.rules 80-net-setup-link.rules
    inst_multiple "$systemdutildir/network/99-default.link"
}

# The keeper's user, by the number that the root knows it by.
install_user() {
    local id
    id=$(awk '$2 == "fleet-link" { print $3 }' /usr/lib/sysusers.d/fleet-host.conf)
    echo "fleet-link:x:${id:?}:$id::/:/usr/sbin/nologin" >> "$initdir/etc/passwd"
    echo "fleet-link:x:$id:" >> "$initdir/etc/group"
    inst_simple "$moddir/61-fleet-tpm.rules" /usr/lib/udev/rules.d/61-fleet-tpm.rules
}

install_supplicant() {
    local files
    inst_multiple wpa_supplicant
    install_plugins ossl-modules/tpm2.so 'libtss2-tcti-device.so.0*'

    # What fleet-link copies to /run, to outlive the initramfs.
    mapfile -t files < <(cd "$initdir" && find usr -name wpa_supplicant -o -name tpm2.so -o -name libtss2-tcti-device.so.0 | sed 's,^,/,')
    mkdir -p "$initdir/usr/lib/fleet"
    {
        printf '%s\n' "${files[@]}" /usr/bin/fleet-host /etc/fleet/ca.pem /etc/fleet/build-time
        ldd "${files[@]}" | grep -o '/[^ ]* (' | tr -d ' ('
    } | sort -u > "$initdir/usr/lib/fleet/link-files"
}

# dracut's own dm module would add every RAID and cache driver.
install_verity() {
    inst_multiple dmsetup
    inst_rules 55-dm.rules 60-persistent-storage-dm.rules 95-dm-notify.rules
    inst_rules "$moddir/11-fleet-root.rules"
}

# dracut's own plymouth module would add Pango and every GPU driver. The
# firmware's frame buffer is enough for text, and needs no driver at all.
# With the DRM renderer present, Plymouth would not fall back to it.
install_splash() {
    local fonts=/usr/share/fonts
    inst_multiple plymouthd plymouth
    install_plugins plymouth/{script,label-freetype,details}.so plymouth/renderers/frame-buffer.so
    inst_simple "$(find $fonts -name DejaVuSans.ttf -print -quit)" $fonts/Plymouth.ttf
    inst_simple "$(find $fonts -name DejaVuSansMono-Bold.ttf -print -quit)" $fonts/Plymouth-monospace.ttf
    local file
    for file in "$moddir"/theme/*; do
        inst_simple "$file" "/usr/share/plymouth/themes/fleet/${file##*/}"
    done
    # Without a locale Plymouth draws garbage for all but ASCII, and it looks for
    # one only if this file exists.
    inst_simple /usr/lib/locale/C.utf8/LC_CTYPE
    mkdir -p "$initdir/usr/share/locale/nl/LC_MESSAGES" "$initdir/etc/plymouth"
    : >> "$initdir/usr/share/locale/nl/LC_MESSAGES/plymouth.mo"
    printf '[Daemon]\nTheme=fleet\nShowDelay=0\n' > "$initdir/etc/plymouth/plymouthd.conf"
    # In case dracut's module is in this initramfs too.
    find "$initdir/usr" \( -path '*/plymouth/renderers/drm.so' -o -path '*/initrd-switch-root.target.wants/plymouth-*' \) -delete
    enable_unit "$moddir/plymouth-start.service" sysinit.target
}
