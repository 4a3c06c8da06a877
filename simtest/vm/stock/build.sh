#!/bin/bash
# Fills the folder DIR with what turns our initramfs into the stock set-up that
# the carrier-to-root benchmark compares it with: files/ and Debian's tools.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
tree=$("$here/../../../packer/tree.sh" stock "$here/stock.packages")
cp -a "$here/files/." "$1"
tools=(/usr/bin/ip /usr/sbin/dhclient /usr/sbin/nvme /usr/bin/sleep)
libraries=$(for tool in "${tools[@]}"; do chroot "$tree" /usr/lib64/ld-linux-x86-64.so.2 --list "$tool"; done | awk '$2 == "=>" { print $3 }')
for file in "${tools[@]}" $libraries; do
	file=/usr${file#/usr}
	install -D "$tree$file" "$1$file"
done
