#!/bin/sh
# Installs or removes lastlap's PBS hooks and resources. Run it as root on the PBS server's host.
set -eu

resources="lastlap_tag lastlap_hold lastlap_folder"

usage() {
    cat <<'END'
usage: install.sh [--lastlap COMMAND] FOLDER
       install.sh [--lastlap COMMAND] --remove

FOLDER     an existing local folder that only root and the account of `lastlap hook` can write to
COMMAND    the lastlap command, which PBS will run as root; by default the one on PATH
END
}

fail() {
    echo "install.sh: $*" >&2
    exit 1
}

manage() {
    qmgr -c "$*" >/dev/null || fail "qmgr refused: $*"
}

exists() {
    qmgr -c "list $*" >/dev/null 2>&1
}

# These paths go into qmgr's commands and into JSON, unquoted.
plain_path() {
    case $1 in
    *[!A-Za-z0-9_./+-]*) fail "$1 may hold only letters, digits and _ . / + -" ;;
    /*) ;;
    *) fail "$1 is not an absolute path" ;;
    esac
}

hook() {
    name=$1 file=$2 settings=$3
    exists hook "$name" || manage create hook "$name" enabled=false
    manage import hook "$name" application/x-python default - <"$here/$file"
    manage set hook "$name" "$settings"
}

install() {
    plain_path "$folder"
    [ -d "$folder" ] || fail "$folder is not a folder"
    [ -z "$(find "$folder/." -prune -perm -002)" ] || fail "anyone can write to $folder"
    unsafe=$(find -L "$lastlap" "$(dirname "$lastlap")" -prune \( ! -user 0 -o -perm -002 \))
    [ -z "$unsafe" ] || fail "PBS would run $lastlap as root, but others than root can change it"
    # Flag r: users can read them, and only operators and managers set them.
    for resource in $resources; do
        exists resource "$resource" || manage create resource "$resource" type=string,flag=r
    done
    hook lastlap_expire expire.py event=periodic,freq=60,alarm=55
    printf '{"lastlap": "%s"}\n' "$lastlap" |
        manage import hook lastlap_expire application/x-config default -
    hook lastlap_submit submit.py event=postqueuejob,alarm=2
    manage set hook lastlap_expire enabled=true
    manage set hook lastlap_submit enabled=true
    # The lastlap hook takes this as the sign that all the rest is in place.
    manage set server resources_available.lastlap_folder="$folder"
    echo "Installed. Check with: $lastlap queue --scheduler pbs --features"
}

remove() {
    if exists resource lastlap_folder; then
        manage unset server resources_available.lastlap_folder
    fi
    if exists hook lastlap_submit; then manage delete hook lastlap_submit; fi
    # If this fails, the hook that clears lapsed lists stays.
    "$lastlap" release --scheduler pbs
    if exists hook lastlap_expire; then manage delete hook lastlap_expire; fi
    for resource in $resources; do
        if exists resource "$resource" && ! qmgr -c "delete resource $resource" >/dev/null 2>&1; then
            echo "Jobs still carry the resource $resource. It does no harm; run this again later."
        fi
    done
    echo "Removed."
}

here=$(dirname "$0")
lastlap=$(command -v lastlap || true)
if [ "${1:-}" = --lastlap ] && [ $# -ge 2 ]; then
    lastlap=$2
    shift 2
fi
case $#:${1:-} in
1:-h | 1:--help) usage && exit ;;
1:--remove | 1:[!-]*) folder=$1 ;;
*) usage >&2 && exit 2 ;;
esac
[ -f "$lastlap" ] && [ -x "$lastlap" ] || fail "cannot find lastlap; name it with --lastlap"
plain_path "$lastlap"
command -v qmgr >/dev/null || fail "qmgr is not on PATH"
manage list server
if [ "$folder" = --remove ]; then remove; else install; fi
