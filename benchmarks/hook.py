"""CPU time of one hook cycle over a large Slurm queue, beyond Slurm's own reply.

The listing is made up, and is parsed by the real adapter. The controller's stand-in runs in this
process with the real codec and journal, and its time is left out.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from lastlap.plugin.hook import Hook
from lastlap.plugin.programs import Programs, Reply
from lastlap.plugin.slurm.adapter import Slurm
from tests.plugin.slurm.rows import CONFIG, row
from tests.plugin.stage import ScriptedController, configured, needs

PARTITION = (
    "PartitionName=main AllowGroups=ALL MaxTime=UNLIMITED Nodes=ALL PriorityTier=1 "
    "OverTimeLimit=NONE PreemptMode=OFF\n"
)


class Canned(Programs):
    """As many running jobs as waiting ones, five to a node, evenly spread through 12 hours."""

    def __init__(self, running):
        super().__init__(1, {})
        self.running, self.now, self.cpu_s = running, 1_700_000_000, 0.0

    def run(self, program, *arguments):
        began = time.process_time()
        if program == "squeue":
            layout = arguments[arguments.index("--Format") + 1].split(",")
            between, after = (layout[i].partition(":")[2] for i in (0, -1))
            out = "".join(
                between.join(self._row(i)) + after + "\n" for i in range(2 * self.running)
            )
        elif program == "sinfo":
            out = "".join(f"n{i}|mixed|40/8/0/48|\n" for i in range(self.running // 5))
        else:
            answers = {"config": CONFIG, "partition": PARTITION}
            out = answers.get(arguments[-1], "No reservations in the system")
        self.cpu_s += time.process_time() - began
        return Reply(program, 0, out, "")

    def _row(self, i):
        common = {"JobID": str(i + 1), "UserName": f"user{i % 500}", "TimeLimit": "12:00:00"}
        common |= {"Account": f"project{i % 100}", "Name": f"case-{i}", "NumCPUs": "8"}
        if i >= self.running:
            waiting = {"State": "PENDING", "Reason": "Priority", "TimeUsed": "0:00"}
            return row(**common, **waiting, PriorityLong=str(self.now % 1000 + i))
        start = 1_700_000_000 - i * 43_000 // self.running
        node = i // 5
        return row(
            **common,
            StartTime=str(start),
            TimeUsed="{}:{:02}".format(*divmod(self.now - start, 60)),
            NodeList=f"n[{node}-{node + 3}]" if i % 10 == 0 else f"n{node}",
        )


class Timed(ScriptedController):
    cpu_s = 0.0

    def _serve(self, request):
        began = time.process_time()
        answer = super()._serve(request)
        self.asked.clear()
        self.cpu_s += time.process_time() - began
        return answer


def cycles(running):
    """The first cycle's CPU seconds, and the median of the next three."""
    with tempfile.TemporaryDirectory() as folder:
        config = configured(Path(folder), 'slurm.client = "commands"')
    slurm, canned = Slurm(config), Canned(running)
    slurm._programs = canned
    controller = Timed(lambda: canned.now)
    controller.script.update(dict.fromkeys(map(str, range(running + 1)), needs(1000)))
    hook, spent = Hook(config, slurm, controller, lambda: canned.now), []
    for _ in range(4):
        began = time.process_time() - canned.cpu_s - controller.cpu_s
        hook.cycle()
        spent.append(time.process_time() - canned.cpu_s - controller.cpu_s - began)
        canned.now += 15
    return spent[0], sorted(spent[1:])[1]


def main():
    print("running + waiting   first cycle   later cycles   peak memory")
    for running in map(int, sys.argv[1:] or (5000, 50_000)):
        first_s, later_s = cycles(running)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{running:>7} + {running:<7} {first_s:>11.2f} s {later_s:>12.2f} s {peak_mb:>10.0f} MB"
        )


if __name__ == "__main__":
    main()
