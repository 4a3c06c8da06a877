#!/bin/sh
# need.sh LIST installs the Debian packages of LIST, one a line, that are missing.
set -eu

if [ "$(id -u)" != 0 ]; then
	echo 'error: this target mounts file systems and makes namespaces; run it as root' >&2
	exit 2
fi
# What a package provides counts: installing Debian's npm would remove a nodejs that has its own.
missing=$(dpkg-query --show --showformat='${db:Status-Status} ${Package} ${Provides}\n' | sed -n 's/^installed //p' | tr -s ', ' '\n' |
	grep -vxF -f - "$1") || exit $(($? != 1))
apt-get update
echo "$missing" | DEBIAN_FRONTEND=noninteractive xargs apt-get install -y --no-install-recommends
