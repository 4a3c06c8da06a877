#!/bin/bash
# refuse MESSAGE ends the build over something that the user must change.
refuse() {
	echo "error: $*" >&2
	exit 2
}
