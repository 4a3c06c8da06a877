#!/bin/sh
# Runs before dpkg or rpm removes or upgrades a package. State and users stay.
set -e

units='@UNITS@'

# dpkg says "remove", and rpm how many versions will be left.
[ "$1" = remove ] || [ "$1" = 0 ] || exit 0
command -v systemctl >/dev/null || exit 0
for unit in $units; do
	systemctl --quiet disable "$unit" || true
	[ ! -d /run/systemd/system ] || systemctl stop "$(echo "$unit" | sed 's/@/@*/')" || true
done
