#!/bin/sh
# Slurm's Epilog, or a part of the site's own: adds lastlap's two lines to a batch job's output.
# Only the job's owner opens that file. The status is always 0, since any other drains the node.
PATH=${PATH:+$PATH:}/opt/lastlap/bin:/usr/local/bin:/usr/sbin:/usr/bin:/bin
export PATH

if [ "${1:-}" != --as-owner ]; then
    timeout --kill-after=2 "${LASTLAP_EPILOG_TIMEOUT:-10}" \
        setpriv --reuid="$SLURM_JOB_UID" --regid="$SLURM_JOB_GID" --init-groups "$0" --as-owner
    exit 0
fi

# For the last task of an array, the raw id names every task.
job=$(scontrol show job "$SLURM_JOB_ID" |
    awk -v id="JobId=$SLURM_JOB_ID" '/^JobId=/ { ours = $1 == id } ours')
field() { printf '%s\n' "$job" | sed -n "s/^   $1=//p" | tail -n 1; }

[ "$(field BatchHost)" = "$SLURMD_NODENAME" ] || exit 0
output=$(field StdOut)
[ -f "$output" ] && lastlap epilog "$SLURM_JOB_ID" >>"$output"
