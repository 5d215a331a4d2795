#!/bin/sh
# Sets this host up around /opt/lastlap: command, manuals, accounts, units and the keys' owners.
# Where the packages are installed, they bring the command, the manuals and the units.
# It starts nothing, and is safe to run again. Each argument names a file of drop-ins/ to add.
# It adds node-sys-admin unasked where the running kernel may refuse perf without it,
# and node-gpus where NVIDIA's driver is loaded.
# With --remove it undoes all that, and leaves /opt/lastlap, /etc/lastlap and the state folders.
set -eu
umask 022
here=$(dirname "$0")
lastlap=/opt/lastlap/bin/lastlap
share=/usr/local/share
units=/etc/systemd/system

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

# An image that is being built has no systemd running.
if_booted() {
    [ ! -d /run/systemd/system ] || systemctl "$@"
}

copy_files() {
    [ -x $lastlap ] || fail "$lastlap is missing; see docs/install.md"
    # The units hide the home folders, and run under accounts with no rights.
    case $(realpath /opt/lastlap/bin/python) in
    /root/* | /home/*) fail "/opt/lastlap uses a Python in a home folder; make it again with another" ;;
    esac
    (cd / && runuser -u nobody -- $lastlap --version >/dev/null 2>&1) ||
        fail "other accounts cannot run $lastlap; make /opt/lastlap again under umask 022"
    ln -sf $lastlap /usr/local/bin/lastlap
    $lastlap manuals $share
    install -D -m 644 "$here/sysusers.conf" /etc/sysusers.d/lastlap.conf
    install -D -m 644 "$here/tmpfiles.conf" /etc/tmpfiles.d/lastlap.conf
    install -D -m 644 -t $units "$here"/lastlap-*.service "$here"/../slurm/lastlap-release.*
}

set_up() {
    [ -f /usr/lib/lastlap/pyvenv.cfg ] || copy_files
    if [ "$(cat /proc/sys/kernel/perf_event_paranoid 2>/dev/null || echo 0)" -gt 2 ]; then
        echo "kernel.perf_event_paranoid is above 2, so lastlap-node gets CAP_SYS_ADMIN; see docs/security.md"
        set -- "$@" node-sys-admin
    fi
    if [ -d /proc/driver/nvidia ]; then
        echo "NVIDIA's driver is loaded, so lastlap-node may open the GPUs; see docs/gpus.md"
        set -- "$@" node-gpus
    fi
    for name; do
        for unit in $(sed -n 's/^# For: //p' "$here/drop-ins/$name.conf"); do
            install -D -m 644 -t "$units/$unit.d" "$here/drop-ins/$name.conf"
        done
    done
    systemd-sysusers lastlap.conf
    systemd-tmpfiles --create lastlap.conf
    if_booted daemon-reload
}

remove() {
    for unit in login.service node.service hook.service controller.service release.timer release.service; do
        unit=lastlap-$unit
        if [ -e $units/$unit ] || [ -e /usr/lib/systemd/system/$unit ]; then
            if_booted disable --now $unit
        fi
        rm -rf "${units:?}/$unit" "${units:?}/$unit.d"
    done
    if_booted daemon-reload
    rm -f /etc/sysusers.d/lastlap.conf /etc/tmpfiles.d/lastlap.conf /usr/local/bin/lastlap \
        $share/man/man1/lastlap.1 $share/man/man1/lastlap-*.1 \
        $share/bash-completion/completions/lastlap $share/zsh/site-functions/_lastlap \
        $share/fish/vendor_completions.d/lastlap.fish
    for name in lastlap lastlap-hook lastlap-node lastlap-login lastlap-admin; do
        ! getent passwd $name >/dev/null || userdel $name
        ! getent group $name >/dev/null || groupdel $name
    done
}

action=remove
if [ "$*" != --remove ]; then
    action=set_up
    for name; do
        [ -f "$here/drop-ins/$name.conf" ] ||
            fail "usage: install.sh --remove | [hook-as-slurm] [hook-for-pbs] [node-as-root] [node-gpus] [node-sys-admin]"
    done
fi
[ "$(id -u)" = 0 ] || fail "run this as root"
$action "$@"
