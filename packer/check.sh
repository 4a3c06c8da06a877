#!/bin/bash
# Refuses, before anything is built, the variables that would give an image that
# cannot boot. Sourced by build.sh.

# must NAME PATTERN DESCRIPTION
must() {
	[[ ${!1} =~ ^($2)$ ]] || refuse "${1,,} is '${!1}'; it must be $3"
}

# No IPv6 address: a host has only IPv4.
host='([A-Za-z0-9.-]+)'
must BROKER_URL "https://$host(:[0-9]+)?(/[A-Za-z0-9._~/-]*)?" 'like https://broker.example.org'
TARGET=${TARGET:-${BASH_REMATCH[2]}:4420}
must TARGET "$host:[0-9]+" HOST:PORT
must MANAGER "($host:[0-9]+)?" 'HOST:PORT, or empty'
must ENROL_MODE 'single|pair' 'single or pair'
must RADIUS_NAME '[A-Za-z0-9.-]+' 'a DNS name'
must NQN_PREFIX 'nqn\.[0-9]{4}-[0-9]{2}\.[A-Za-z0-9.:-]{1,140}' 'like nqn.2026-01.org.example'
must IMAGE_VERSION '[A-Za-z0-9][A-Za-z0-9._-]{0,63}' 'up to 64 letters, digits, dots, dashes and underscores'
must NIC_FIRMWARE '[a-z0-9.+ -]*' "Debian's package names, with spaces between them"
must SOURCE_DATE_EPOCH '[0-9]{1,10}' 'a time in Unix seconds (build_time)'
((SOURCE_DATE_EPOCH <= $(date +%s))) || refuse 'build_time is in the future, and hosts would set their clocks to it'

openssl x509 -noout -in "$CA_CHAIN" 2>/dev/null || refuse "ca_chain: $CA_CHAIN is not a PEM file of certificates"
public=$(openssl pkey -pubout -passin pass: -in "$SIGNING_KEY" 2>/dev/null) ||
	refuse "signing_key: $SIGNING_KEY is not a PEM private key without a passphrase"
[[ $public == "$(openssl x509 -noout -pubkey -in "$SIGNING_CERT" 2>/dev/null)" ]] ||
	refuse "signing_cert: $SIGNING_CERT is not the PEM certificate of $SIGNING_KEY"
openssl rsa -noout -in "$SIGNING_KEY" 2>/dev/null || refuse 'signing_key must be RSA, the only kind that firmware checks'

debs=("$DEBS"/fleet-{host,dracut}_*_amd64.deb)
[[ ${#debs[@]} == 2 && -f ${debs[0]} && -f ${debs[1]} ]] || refuse "debs: $DEBS must hold one version of fleet-host and of fleet-dracut, for amd64"

[[ -z $ROOT_TREE || -x $ROOT_TREE/usr/lib/systemd/systemd ]] || refuse "root_tree: $ROOT_TREE has no usr/lib/systemd/systemd"
[[ -z $ROOT_EXTRA || -d $ROOT_EXTRA ]] || refuse "root_extra: $ROOT_EXTRA is not a folder"
