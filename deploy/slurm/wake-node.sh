#!/bin/sh
# Slurm's Prolog and Epilog: has the node daemon look for jobs now, and not at its next scan.
# A prolog that fails drains the node, and one that hangs holds the job, so this always succeeds
# within two seconds. It cannot leave the call in the background, where Slurm would kill it.
PATH=${PATH:+$PATH:}/usr/bin:/bin
timeout -s KILL 2 systemctl kill --kill-who=main --signal=USR1 lastlap-node.service \
    </dev/null >/dev/null 2>&1
exit 0
