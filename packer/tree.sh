#!/bin/sh
# Print the path of a Debian trixie tree that holds the packages of the given
# lists (one a line), bootstrapping it into the cache on first use.
#
#   tree.sh NAME LIST...
#
# A tree is never written to after this, so every build starts from the same
# bytes. Remove it to pick up Debian's updates.
set -eu

name=$1
shift
cache=${XDG_CACHE_HOME:-$HOME/.cache}/fleet-identity
packages=$(sed 's/#.*//' "$@" | xargs -n1 | sort -u | paste -sd,)
tree=$cache/trees/$name-$(echo "$packages ${FLEET_MIRROR-} ${FLEET_SECURITY_MIRROR-}" | cat - "$0" | sha256sum | cut -c1-12)

mkdir -p "$cache/trees" "$cache/debs"
# One lock for all trees, because they share the downloaded packages.
exec 9>"$cache/trees/lock"
[ -d "$tree" ] || flock 9
if [ ! -d "$tree" ]; then
	mirror=$("${0%/*}/mirror.sh" Debian FLEET_MIRROR)
	security=$("${0%/*}/mirror.sh" Debian-Security FLEET_SECURITY_MIRROR)
	rm -rf "$tree.new"
	# Packer leaks descriptors, and mmdebstrap needs the low ones.
	# A fixed date keeps the day of the bootstrap out of /etc/shadow.
	# A dated snapshot's index has expired.
	# shellcheck disable=SC2016 # $1 is the hook's
	SOURCE_DATE_EPOCH=1750000000 INITRD=No mmdebstrap --variant=apt --include="$packages" \
		--dpkgopt=force-unsafe-io \
		--dpkgopt='path-exclude=/usr/share/man/*' \
		--dpkgopt='path-exclude=/usr/share/locale/*' \
		--dpkgopt='path-exclude=/usr/share/doc/*' \
		--dpkgopt='path-include=/usr/share/doc/*/copyright' \
		--aptopt='Acquire::Retries "3"' \
		${FLEET_SECURITY_MIRROR:+--aptopt='Acquire::Check-Valid-Until "false"'} \
		--skip=download/empty --skip=essential/unlink \
		--setup-hook='mkdir -p "$1/var/cache/apt/archives"' \
		--setup-hook="sync-in '$cache/debs' /var/cache/apt/archives" \
		--customize-hook="sync-out /var/cache/apt/archives '$cache/debs'" \
		trixie "$tree.new" "deb $mirror trixie main non-free-firmware" "deb $security trixie-security main non-free-firmware" \
		>&2 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-
	mv "$tree.new" "$tree"
fi
echo "$tree"
