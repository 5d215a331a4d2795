#!/bin/bash
# Two throw-away hosts, head and cn1, each with its own systemd, on a link of their own, running
# Slurm with accounting. They are overlays of this Debian machine, and write only to memory.
#   hosts.sh up DIR | on DIR HOST COMMAND | online DIR HOST COMMAND | down DIR
# `online` lends the command this machine's network, for a package index.
set -eu
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
self=$(realpath "$0") dir=$(realpath -m "$2")
group=$(findmnt -nft cgroup2 -o TARGET || true)/lastlap-test-$(stat -c %i "$dir")
packages="ansible-core dbus iproute2 mariadb-server munge openssh-server python3-venv slurm-client
    slurmctld slurmd slurmdbd systemd"
# No process on a host may stop this machine, or change its clock, kernel or console.
confined="/usr/bin/setpriv
    --bounding-set=-sys_boot,-sys_time,-sys_module,-sys_rawio,-sys_tty_config,-syslog"

# The kernel's settings are read-only inside, so nothing there can change this machine.
overlay() {
    root=$dir/layers/$1/root
    mkdir -p "$dir/layers/$1"/{upper,work,root}
    mount -t overlay -o "lowerdir=$2,upperdir=$root/../upper,workdir=$root/../work" none "$root"
    mount -t proc proc "$root/proc"
    mount --bind -o ro "$root/proc/sys" "$root/proc/sys"
    [ ! -e /proc/sysrq-trigger ] || mount --bind -o ro /dev/null "$root/proc/sysrq-trigger"
    mount -t tmpfs -o mode=755 none "$root/dev"
    cp -a /dev/{null,zero,full,random,urandom,tty} "$root/dev"
    ln -s /proc/self/fd "$root/dev/fd"
    mkdir "$root/dev/pts"
    mount -t devpts -o newinstance,ptmxmode=666 none "$root/dev/pts"
    ln -s pts/ptmx "$root/dev/ptmx"
    mount -t tmpfs none "$root/tmp"
    mount -t tmpfs -o mode=755 none "$root/run"
}

image() {
    export DEBIAN_FRONTEND=noninteractive
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    apt-get update -qq
    apt-get install -qq --yes --no-install-recommends $packages >/dev/null
    rm -rf /{etc,lib}/systemd/system/*.wants /lib/systemd/system-generators/* /root/.ssh
    printf '198.51.100.1 head\n198.51.100.2 cn1\n' >>/etc/hosts
    useradd --create-home ann
    ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
    cp /root/.ssh/id_ed25519.pub /root/.ssh/authorized_keys
    echo "head,cn1 $(cat /etc/ssh/ssh_host_ed25519_key.pub)" >/root/.ssh/known_hosts
    echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
    printf '%s\n' DbdHost=head SlurmUser=slurm StorageType=accounting_storage/mysql \
        StorageUser=slurm StoragePass=test PidFile=/run/slurmdbd/pid |
        install -o slurm -m 600 /dev/fd/0 /etc/slurm/slurmdbd.conf
    printf '%s\n' ClusterName=lab SlurmctldHost=head SlurmUser=slurm KillWait=5 \
        AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=head \
        StateSaveLocation=/var/lib/slurm/slurmctld SlurmdSpoolDir=/var/lib/slurm/slurmd \
        ProctrackType=proctrack/linuxproc SelectType=select/cons_tres SelectTypeParameters=CR_CPU \
        SlurmdParameters=config_overrides ReturnToService=2 MailProg=/bin/true \
        'NodeName=cn1 CPUs=8' 'PartitionName=main Nodes=ALL Default=YES MaxTime=60' \
        >/etc/slurm/slurm.conf
}

build() {
    overlay image /
    cp "$self" "$root/tmp/hosts.sh"
    exec $confined chroot "$root" bash /tmp/hosts.sh _image /tmp
}

boot() {
    hostname "$1"
    overlay "$1" "$dir/layers/image/upper:/"
    echo "$1" >"$root/etc/hostname"
    : >"$root/etc/machine-id"
    mount -t sysfs -o ro none "$root/sys"
    mount -t cgroup2 none "$root/sys/fs/cgroup"
    cd "$root"
    pivot_root . mnt
    umount --lazy /mnt
    exec env -i container=test $confined /lib/systemd/systemd --unit=basic.target
}

# Checked against the host's cgroup: a dead host's pid may have gone to a process of this machine.
init_of() { grep -Fx "$(pgrep --parent "$(cat "$dir/$1.pid")")" "$group/$1/init.scope/cgroup.procs"; }

enter() {
    local init
    init=$(init_of "$2") || return
    (
        mkdir -p "$group/$2/shell"
        echo $BASHPID >"$group/$2/shell/cgroup.procs"
        exec nsenter --target "$init" --mount --uts --ipc --pid --cgroup $1 \
            $confined bash -euo pipefail -c "cd; umask 022; $3"
    )
}

# Variables such as PYTHONPATH and SLURM_CONF stay outside.
on() { enter "--net /usr/bin/env -i PATH=$PATH HOME=/root LC_ALL=C.UTF-8" "$@"; }

within_a_minute() {
    for _ in $(seq 120); do "$@" >/dev/null 2>&1 && return || sleep 0.5; done
    "$@"
}

up() {
    findmnt -t cgroup2 >/dev/null
    mkdir -p "$dir/layers"
    mount -t tmpfs none "$dir/layers"
    unshare --mount --uts --ipc --pid --fork "$self" _build "$dir"
    for host in head cn1; do
        mkdir -p "$group/$host"
        (
            echo $BASHPID >"$group/$host/cgroup.procs"
            echo $BASHPID >"$dir/$host.pid"
            exec unshare --mount --uts --ipc --net --cgroup --pid --fork "$self" _boot "$dir" $host
        ) </dev/null >"$dir/$host.log" 2>&1 &
        within_a_minute on $host 'systemctl is-active basic.target'
    done
    ip link add eth0 netns "$(init_of head)" type veth peer eth0 netns "$(init_of cn1)"
    local start='ip link set eth0 up; systemd-tmpfiles --create --prefix=/run
        systemctl start systemd-journald dbus.socket munge ssh'
    on head "ip address add 198.51.100.1/24 dev eth0; $start mariadb
        mariadb -e \"grant all on slurm_acct_db.* to slurm@localhost identified by 'test'\"
        systemctl start slurmdbd"
    within_a_minute on head 'sacctmgr show cluster'
    on head 'systemctl start slurmctld'
    on cn1 "ip address add 198.51.100.2/24 dev eth0; $start slurmd"
    within_a_minute on head 'sinfo -ho %t | grep -x idle'
}

down() {
    [ -d "$group" ] || return 0
    echo 1 >"$group/cgroup.kill"
    within_a_minute find "$group" -depth -type d -delete
}

# These steps would change this machine if they ran outside their own namespaces.
case $1 in _build | _image | _boot) [ $$ = 1 ] ;; esac

case $1 in
up) unshare --mount --fork "$self" _up "$dir" ;;
_up) up ;;
_build) build ;;
_image) image ;;
_boot) boot "$3" ;;
on) on "$3" "$4" ;;
online) enter "" "$3" "$4" ;;
down) down ;;
esac
