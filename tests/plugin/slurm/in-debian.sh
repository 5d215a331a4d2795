#!/bin/sh
# Runs Python with the Slurm of a Debian suite first on the PATH. Needs root and Debian's apt.
# usage: in-debian.sh SUITE FOLDER PYTHON ARGUMENT...
set -eu
suite=$1
root=$(realpath -m "$2")
shift 2
[ "$(id -u)" = 0 ] || { echo "this needs root, to mount and chroot" >&2; exit 1; }

# The packages are only unpacked, and apt keeps its lists apart from this host's.
if [ ! -e "$root/unpacked" ]; then
    apt=$root/apt
    mkdir -p "$apt/lists/partial" "$apt/archives/partial" "$apt/sources.list.d" "$root/etc"
    : >"$apt/status"
    keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    echo "deb [signed-by=$keyring] http://deb.debian.org/debian $suite main" >"$apt/sources.list"
    wanted="slurmctld slurmd slurm-client libfaketime bash coreutils dash util-linux mawk sed"
    for verb in update "install $wanted"; do
        apt-get -qq --download-only --no-install-recommends -o APT::Sandbox::User=root \
            -o Dir::State="$apt" -o Dir::State::status="$apt/status" -o Dir::Cache="$apt" \
            -o Dir::Etc::SourceList="$apt/sources.list" \
            -o Dir::Etc::SourceParts="$apt/sources.list.d" $verb
    done
    for package in "$apt"/archives/*.deb; do
        dpkg -x "$package" "$root"
    done
    for folder in bin sbin lib lib64; do
        ln -sfT "usr/$folder" "$root/$folder"
    done
    for program in "$root"/usr/*bin/*-wlm; do
        [ ! -e "$program" ] || ln -sf "${program##*/}" "${program%-wlm}"
    done
    ln -sf mawk "$root/usr/bin/awk"
    rm -r "$apt"
    : >"$root/unpacked"
fi

mkdir -p "$root/wrappers"
for program in sbatch scancel scontrol scrontab sinfo squeue slurmctld slurmd; do
    [ ! -x "$root/wrappers/$program" ] || continue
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
    cp /etc/hosts /etc/passwd /etc/group "$root/etc"
    PATH=$root/wrappers:$PATH exec "$@"
' sh "$root" "$@"
