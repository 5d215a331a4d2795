#!/bin/sh
# What dpkg and rpm run. `make packages` adds the package's $name and $units, and the step to take.
# dpkg passes a word; rpm passes how many versions will be installed afterwards.
set -eu

# An image that is being built has no systemd running. A unit that fails must not fail the package.
if_booted() {
    [ ! -d /run/systemd/system ] || systemctl "$@" || true
}

preinst() {
    # Its command and its units would hide the package's.
    if [ "$(readlink /usr/local/bin/lastlap)" = /opt/lastlap/bin/lastlap ]; then
        echo "$name: this host has lastlap in /opt; first run deploy/systemd/install.sh --remove" >&2
        exit 1
    fi
}

postinst() {
    case $name:$1:${2:-} in
    lastlap-node:configure: | lastlap-node:1:) /usr/share/lastlap/deploy/systemd/install.sh ;;
    *)
        systemd-sysusers lastlap.conf
        if_booted daemon-reload
        if_booted try-restart $units
        ;;
    esac
}

prerm() {
    case $1 in
    remove | 0)
        if_booted stop $units
        systemctl --quiet --no-reload disable $units || true
        ;;
    esac
}

postrm() {
    if_booted daemon-reload
}
