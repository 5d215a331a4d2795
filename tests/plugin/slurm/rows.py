"""Made-up output in Slurm's form."""

from lastlap.plugin.slurm.listing import FIELDS

CONFIG = """\
AccountingStorageType   = accounting_storage/none
KillWait                = 30 sec
OverTimeLimit           = 0 min
PreemptType             = preempt/none
PriorityType            = priority/basic
SchedulerParameters     = (null)
SchedulerType           = sched/backfill
SLURM_VERSION           = 22.05.8
"""

_RUNNING = dict.fromkeys(FIELDS, "(null)") | {
    **dict.fromkeys(("UserID", "RestartCnt", "Nice"), "0"),
    **dict.fromkeys(("NumCPUs", "NumNodes", "Requeue", "PriorityLong"), "1"),
    **dict.fromkeys(("SubmitTime", "StartTime", "EndTime"), "1700000000"),
    "JobID": "5217",
    "State": "RUNNING",
    "TimeUsed": "1:00",
    "TimeLimit": "10:00",
    "NodeList": "n1",
    "Partition": "main",
    "Name": "job",
}


def row(**fields):
    return list((_RUNNING | fields).values())
