#!/bin/sh
# Runs Python with Debian 13's Slurm (24.11) first on the PATH. Needs root and mmdebstrap.
# usage: in-debian-13.sh FOLDER PYTHON ARGUMENT...
set -eu
root=$(realpath -m "$1")
shift
[ "$(id -u)" = 0 ] || { echo "this needs root, to mount and chroot" >&2; exit 1; }
if [ ! -x "$root/usr/sbin/slurmctld" ]; then
    command -v mmdebstrap >/dev/null || { echo "install mmdebstrap first" >&2; exit 1; }
    mkdir -p "$root"
    mmdebstrap --variant=apt --include=slurm-wlm,libfaketime trixie "$root"
fi

mkdir -p "$root/wrappers"
for program in sbatch scancel scontrol sinfo squeue slurmctld slurmd; do
    printf '#!/bin/sh\nexec env PATH=/usr/sbin:/usr/bin %s "%s" %s "$@"\n' \
        "$(command -v chroot)" "$root" "$program" >"$root/wrappers/$program"
    chmod +x "$root/wrappers/$program"
done

# The mounts exist only in this namespace. The jobs run in the folder, and need our Python there.
exec unshare --mount --propagation private sh -euc '
    root=$1
    shift
    python=$("$1" -c "import sys; print(sys.base_prefix)")
    for path in /dev /proc /sys /tmp "$PWD" "$python"; do
        [ "$path" = /usr ] && continue
        mkdir -p "$root$path"
        mount --rbind "$path" "$root$path"
    done
    cp /etc/hosts "$root/etc/hosts"
    PATH=$root/wrappers:$PATH exec "$@"
' sh "$root" "$@"
