#!/bin/sh
# Runs after dpkg or rpm has removed a package's files, so that systemd forgets its units.
set -e

[ ! -d /run/systemd/system ] || systemctl daemon-reload || true
