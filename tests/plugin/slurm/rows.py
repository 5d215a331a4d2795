"""Made-up output in Slurm's form."""

from lastlap.plugin.slurm.adapter import Slurm
from lastlap.plugin.slurm.jobs import FIELDS, row_of
from lastlap.plugin.subprocesses import Reply, Subprocesses

CONFIG = """\
Configuration data as of 1700000060
AccountingStorageType   = accounting_storage/none
KillWait                = 30 sec
OverTimeLimit           = 0 min
PreemptType             = preempt/none
PriorityType            = priority/basic
SchedulerParameters     = (null)
SchedulerType           = sched/backfill
SelectTypeParameters    = CR_CORE_MEMORY
SLURM_VERSION           = 22.05.8
"""
PARTITION = (
    "PartitionName=main AllowGroups=ALL MaxTime=1-00:00:00 Nodes=ALL PriorityTier=1 "
    "OverTimeLimit=NONE PreemptMode=OFF QoS=N/A\n"
)

_RUNNING = dict.fromkeys(FIELDS, "(null)") | {
    **dict.fromkeys(("UserID", "RestartCnt", "Nice"), "0"),
    **dict.fromkeys(("NumCPUs", "NumNodes", "Requeue", "BatchFlag", "PriorityLong"), "1"),
    **dict.fromkeys(("SubmitTime", "StartTime"), "1700000000"),
    "EndTime": "1700000600",
    "JobID": "5217",
    "State": "RUNNING",
    "TimeUsed": "1:00",
    "TimeLimit": "10:00",
    "NodeList": "n1",
    "Partition": "main",
    "Name": "job",
    "Exclusive": "",
}


def row(**fields):
    return row_of(list((_RUNNING | fields).values()))


class Canned(Subprocesses):
    """Answers Slurm's queries from `texts` and `rows`, and notes any other command."""

    def __init__(self, rows=()):
        super().__init__(1, {})
        self.rows, self.changes = rows, []
        self.texts = {
            "config": CONFIG,
            "--version": "slurm-wlm 22.05.8\n",
            "partition": PARTITION,
            "reservation": "No reservations in the system\n",
            "flags=qos": "Current Association Manager state\n\nQOS Records\n",
            "flags=assoc": "Current Association Manager state\n\nAssociation Records\n",
            "sinfo": "n1|mixed|1/3/0/4|1000|100|\n",
        }

    def adapter(self, config):
        slurm = Slurm(config)
        slurm._programs = self
        return slurm

    def run(self, program, *arguments):
        if arguments == ("--version",):
            out = self.texts["--version"]
        elif "--format=%A" in arguments:
            out = "".join(f"{each[0]}\n" for each in self.rows)
        elif "job" in arguments:
            out = f"JobId={arguments[-1]} ExcNodeList=(null)\n"
        elif program == "squeue":
            layout = arguments[arguments.index("--Format") + 1].split(",")
            between, after = (layout[i].partition(":")[2] for i in (0, -1))
            out = "".join(between.join(each) + after + "\n" for each in self.rows)
        elif program == "sinfo" or "show" in arguments:
            out = self.texts[program if program == "sinfo" else arguments[-1]]
        else:
            self.changes.append((program, *arguments))
            out = ""
        return Reply(program, 0, out, "")
