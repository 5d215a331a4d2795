"""Answers accounting queries with what Slurm 22.05.8 and its slurmdbd printed.

Account science (GrpTRESMins cpu=1000,billing=5000) holds physics (mem=1000000,node=600) and biology
(GrpWall=300); art has no limits. Partition paid has QOS paid. Jobs 5 to 10 had run for 47 or 48 s.
"""

import re
from pathlib import Path

from lastlap.core.errors import UnreachableError

CAPTURED = Path(__file__).parent / "captured" / "accounting-22.05"


def captured(name):
    return (CAPTURED / f"{name}.txt").read_text()


class AccountingPrograms:
    """A program whose text is `None` fails."""

    def __init__(self, **texts):
        files = {"scontrol": "assoc_mgr", "squeue": "squeue", "sacctmgr": "qos"}
        self.texts = {program: captured(name) for program, name in files.items()} | texts
        self.called = []

    def edit(self, program, old, new):
        assert old in self.texts[program]
        self.texts[program] = self.texts[program].replace(old, new)

    def output(self, program, *arguments):
        self.called.append(program)
        if (text := self.texts[program]) is None:
            raise UnreachableError(f"{program} failed")
        if arguments[-1].startswith("accounts="):
            asked = arguments[-1].removeprefix("accounts=").replace(",", "|")
            return re.sub(rf"(?m)^ClusterName=\S+ Account=(?!(?:{asked}) ).*\n", "", text)
        return text
