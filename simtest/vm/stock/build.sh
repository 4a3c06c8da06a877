#!/bin/bash
# Fills the folder DIR with what turns our initramfs into the stock set-up that
# the carrier-to-root benchmark compares it with: files/ and Debian's tools.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
packer=$here/../../../packer
out=$1
cp -a "$here/files/." "$out"

# copy TREE TOOL... takes the tools with their libraries.
copy() {
	local tool file libraries
	for tool in "${@:2}"; do
		libraries=$(chroot "$1" /usr/lib64/ld-linux-x86-64.so.2 --list "$tool" | awk '$2 == "=>" { print $3 }')
		for file in "$tool" $libraries; do
			file=/usr${file#/usr}
			install -D "$1$file" "$out$file"
		done
	done
}

copy "$("$packer/tree.sh" stock "$here/stock.packages")" /usr/bin/ip /usr/sbin/dhclient /usr/sbin/nvme /usr/bin/sleep
copy "$("$packer/tree.sh" builder "$packer/builder.packages")" /usr/sbin/veritysetup
