#!/bin/sh
# Holds dracut's queue until fleet-enrol has let the host through and fleet-link
# has opened the root. It blocks, because a hook that returns unfinished is
# timed out.
root_device=$(getarg root=)
udevadm wait "$root_device"
