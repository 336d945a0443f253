#!/bin/sh
# dpkg says "remove", and rpm "0", when this is not an upgrade.
set -e
if [ -d /run/systemd/system ] && { [ "$1" = remove ] || [ "$1" = 0 ]; }; then
	systemctl disable --now bowout.service
fi
