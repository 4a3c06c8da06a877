#!/bin/sh
# shellcheck disable=SC2154 # dhclient sets these
[ "$reason" = BOUND ] || exit 0
ip address add "$new_ip_address/$new_subnet_mask" dev "$interface"
ip route add default via "$new_routers"
