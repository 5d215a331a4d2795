#!/bin/sh
# PBS's mom_priv/epilogue, or a part of the site's own: adds lastlap's two lines to a job's output.
# PBS passes the job's id and owner, and has made the job's output our standard output.
PATH=${PATH:+$PATH:}/opt/lastlap/bin:/usr/local/bin:/usr/sbin:/usr/bin:/bin
export PATH

timeout --kill-after=2 "${LASTLAP_EPILOG_TIMEOUT:-10}" \
    setpriv --reuid="$2" --regid="$3" --init-groups lastlap epilog "$1" 2>/dev/null
exit 0
