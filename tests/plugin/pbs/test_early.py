"""Early extension against the fake, and against a real server where there is one."""

import time

from lastlap.plugin.hook.cycle import Hook
from lastlap.plugin.pbs.adapter import Pbs
from tests.plugin.pbs.fake import CORES, FakePbs
from tests.plugin.stage import ScriptedController, configured, wait_for

EARLY = """
[hook]
cycle = "1s"
[extend]
mode = "act"
max_extension = "5m"
early = true
early_from = "0s"
longest_signal = "0s"
"""


class Hooked:
    """The fake's clock moves only when the test moves it."""

    def __init__(self, pbs):
        self.fake, self.now = isinstance(pbs.programs, FakePbs), float(int(time.time()))
        clock = (lambda: self.now) if self.fake else time.time
        if self.fake:
            pbs.programs.clock = clock
            pbs.adapter = pbs.new_adapter()
        config, controller = configured(pbs.folder, EARLY, "pbs"), ScriptedController(clock)
        self.script, self.decisions = controller.script, controller.decisions
        self.cycle = Hook(config, Pbs(config, pbs.programs, clock), controller, clock).cycle

    def decision(self, job_id, action):
        return wait_for(lambda: self.decisions(job_id, action), each=self.cycle)[-1]


def test_a_job_gets_its_time_early_and_finishes_while_a_later_one_waits_for_its_node(pbs):
    hook, everything = Hooked(pbs), f"ncpus={CORES}"
    job = pbs.start("walltime=120", everything, command=("/bin/sleep", "170"))
    hook.script[job] = 170
    grant = hook.decision(job, "extend")
    assert grant.early and grant.applied
    later = pbs.submit("walltime=600", everything)
    hook.cycle()
    assert pbs.job(later).state == "pending"
    if hook.fake:
        for _ in range(17):
            hook.now += 10
            hook.cycle()
        assert pbs.programs.in_force[job] >= 170
        pbs.programs.finish(job)
        pbs.programs.schedule()
    else:
        assert wait_for(lambda: pbs.job(later).planned_start) > pbs.job(job).start + 170
    wait_for(lambda: pbs.record(job)["job_state"] == "F", 240, hook.cycle, pause_s=5)
    assert pbs.job(job).state == "completed"
    pbs.await_state(later, "R")


def test_time_is_given_back_when_the_job_speeds_up(pbs):
    hook, job = Hooked(pbs), pbs.start("walltime=1200")
    hook.script[job] = 1350
    assert hook.decision(job, "extend").early
    assert pbs.job(job).limit_s > 1350
    hook.script[job] = 600
    assert hook.decision(job, "return").applied
    hook.cycle()
    assert (pbs.job(job).limit_s, pbs.job(job).state) == (1200, "running")
    assert len(hook.decisions(job)) == 2
