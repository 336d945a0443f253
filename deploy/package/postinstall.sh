#!/bin/sh
# A first install starts nothing, since the config names no real registry yet.
# An upgrade restarts a running agent, which changes no traffic.
set -e
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart bowout.service
fi
