#!/bin/sh
# Slurm's TaskProlog: has Python and GNU Fortran write each line at once, so that a job's progress
# shows while it runs. Slurm sets the variables that are printed here. An owner's own value stays.
case $LASTLAP_READ:$LASTLAP_WATCH in off:* | *:off) exit 0 ;; esac
[ -n "${PYTHONUNBUFFERED+set}" ] || echo "export PYTHONUNBUFFERED=1"
[ -n "${GFORTRAN_UNBUFFERED_PRECONNECTED+set}" ] || echo "export GFORTRAN_UNBUFFERED_PRECONNECTED=y"
exit 0
