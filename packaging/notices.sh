#!/bin/sh
# notices.sh BINARY... prints the licences of the code that is linked into the
# binaries, which their authors ask to travel with every copy.
set -eu

modules=$(go version -m "$@" | awk '$1 == "dep" { print $2 }' | LC_ALL=C sort -u)
# shellcheck disable=SC2086 # a list
folders=${modules:+$(go list -m -f '{{.Path}}@{{.Version}} {{.Dir}}' $modules)}

echo 'These commands hold code from the following projects, under these terms.'
printf '%s\n' "Go $(go env GOROOT)" ${folders:+"$folders"} | while read -r name folder; do
	printf '\n======== %s\n\n' "$name"
	find "$folder/" -maxdepth 1 -type f -iregex '.*/\(licen[cs]e\|copying\|notice\)[^/]*' -print0 | LC_ALL=C sort -z | xargs -0r cat
done
