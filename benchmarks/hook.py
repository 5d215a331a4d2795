"""CPU time of one hook cycle over a large Slurm queue, beyond Slurm's own reply.

The listing is made up, and is parsed by the real adapter. The controller's stand-in runs in this
process with the real codec and journal, and its time is left out. All four features act,
and jobs are extended early.
"""

import resource
import tempfile
import time
from pathlib import Path

from lastlap.cli.services.process import collect_garbage_rarely
from lastlap.plugin.hook.cycle import Hook
from tests.plugin.slurm.rows import PARTITION, Canned, row
from tests.plugin.stage import ScriptedController, configured

SETTINGS = """
slurm.client = "commands"
extend = { mode = "act", early = true }
budgets = { user = "15%", account = "10%", billing = true }
end.mode = "act"
preempt = { mode = "act", requeue = true }
backfill.mode = "act"
"""
BEGAN, LIMIT_S, CYCLE_S = 1_700_000_000, 43_200, 15


class Busy(Canned):
    """As many running jobs as waiting ones, five to a node, evenly spread through 12 hours.

    The first `burst` of them reach their limit together.
    """

    def __init__(self, running, burst):
        super().__init__()
        self.burst = burst
        self.running, self.now, self.cpu_s = running, BEGAN, 0.0
        #: By job: the fields that the hook has changed.
        self.updated = {}
        nodes = (f"n{i}|mixed|40/8/0/48|192000|160000|\n" for i in range(running // 5 + 3))
        urgent = PARTITION.replace("main", "urgent").replace("Tier=1", "Tier=2")
        self.texts |= {"sinfo": "".join(nodes), "partition": PARTITION + urgent}

    def run(self, program, *arguments):
        began = time.process_time()
        ids = [int(arguments[-1])] if "--jobs" in arguments else range(2 * self.running)
        self.rows = map(self._row, ids)
        if arguments[0] == "update":
            values = dict(argument.split("=", 1) for argument in arguments[1:])
            values["admin_comment"] = values.pop("AdminComment")
            if "Priority" in values:
                values["PriorityLong"] = values.pop("Priority")
            self.updated[int(values.pop("JobId"))] = values
        reply = super().run(program, *arguments)
        self.cpu_s += time.process_time() - began
        return reply

    def started(self, i):
        if i < self.burst:
            return BEGAN - LIMIT_S + 600
        return BEGAN - i * (LIMIT_S - 200) // self.running

    def _row(self, i):
        fields = {"JobID": str(i), "UserName": f"user{i % 500}", "UserID": str(1000 + i % 500)}
        fields |= {"Account": f"project{i % 100}", "Name": f"case-{i}", "NumCPUs": "8"}
        fields |= {"TimeLimit": "12:00:00", "SubmitTime": str(BEGAN - 50_000 + i % 5000)}
        fields["tres-alloc"] = f"cpu=8,mem={1 + i % 32}G,node=1,billing=8"
        node = i % self.running // 5
        if i < self.running:
            fields["StartTime"] = str(self.started(i))
            fields["TimeUsed"] = "{}:{:02}".format(*divmod(self.now - self.started(i), 60))
            fields["NodeList"] = f"n[{node}-{node + 3}]" if i % 10 == 0 else f"n{node}"
        else:
            fields |= {"State": "PENDING", "Reason": "Priority", "TimeUsed": "0:00"}
            fields["PriorityLong"] = str(self.now % 1000 + 2 * self.running - i)
            if i < self.running + 500:
                fields |= {"SchedNodes": f"n{node}", "StartTime": str(BEGAN + LIMIT_S)}
            elif i < self.running + 510:
                fields |= {"Partition": "urgent", "NumCPUs": "48"}
        return row(**fields | self.updated.get(i, {}))


class Timed(ScriptedController):
    cpu_s = 0.0

    def _serve(self, request):
        began = time.process_time()
        answer = super()._serve(request)
        self.asked.clear()
        self.cpu_s += time.process_time() - began
        return answer


def cycles(running, burst):
    """The first cycle's CPU seconds, the median of the next three, and the changes made."""
    with tempfile.TemporaryDirectory() as folder:
        config = configured(Path(folder), SETTINGS)
    slurm = Busy(running, burst)
    controller = Timed(lambda: slurm.now)
    controller.script.update(dict.fromkeys(map(str, range(2 * running)), LIMIT_S + 1000))
    hook, spent = Hook(config, slurm.adapter(config), controller, controller.clock), []
    for _ in range(4):
        began = time.process_time() - slurm.cpu_s - controller.cpu_s
        hook.cycle()
        spent.append(time.process_time() - slurm.cpu_s - controller.cpu_s - began)
        slurm.now += CYCLE_S
    return spent[0], sorted(spent[1:])[1], len(slurm.changes)


def main():
    collect_garbage_rarely()
    print("running   waiting   due together   first cycle   later cycles   changes   peak memory")
    for running, burst in ((5000, 0), (50_000, 0), (50_000, 10_000)):
        first_s, later_s, changes = cycles(running, burst)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{running:>7} {running:>9} {burst:>14} {first_s:>11.2f} s {later_s:>12.2f} s "
            f"{changes:>9} {peak_mb:>10.0f} MB"
        )


if __name__ == "__main__":
    main()
