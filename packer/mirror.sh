#!/bin/sh
# mirror.sh LABEL VARIABLE prints the address of one of Debian's archives: the
# variable's value if it is set, or else the one that this machine's apt uses.
set -eu

# shellcheck disable=SC2016 # apt expands this one
if ! printenv "$2" && ! apt-get indextargets --format '$(REPO_URI)' "Label: $1" | grep -m1 .; then
	echo "error: apt knows no archive labelled $1: run apt-get update, or set $2" >&2
	exit 2
fi
