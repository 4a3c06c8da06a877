#!/bin/sh
# Runs after dpkg or rpm has installed or upgraded a package. It enables nothing:
# no service can work before it is set up.
set -e

package=@PACKAGE@
services='@SERVICES@'

[ ! -e "/usr/lib/sysusers.d/$package.conf" ] || systemd-sysusers "$package.conf"
[ ! -e "/usr/lib/tmpfiles.d/$package.conf" ] || systemd-tmpfiles --create "$package.conf"

[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload || true
for service in $services; do
	systemctl try-restart "$service" || echo "$service did not start; see journalctl -u $service" >&2
done
