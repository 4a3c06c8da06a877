#!/bin/sh
# need.sh LIST installs the Debian packages of LIST, one a line, that are missing.
set -eu

if [ "$(id -u)" != 0 ]; then
	echo 'error: this target mounts file systems and makes namespaces; run it as root' >&2
	exit 2
fi
missing=$(while read -r package; do
	dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null | grep -q ' installed$' || echo "$package"
done <"$1")
[ -n "$missing" ] || exit 0
apt-get update
echo "$missing" | DEBIAN_FRONTEND=noninteractive xargs apt-get install -y --no-install-recommends
