"""The real hook and policy over the fake, by a clock that the test moves."""

import time

import pytest

from lastlap.plugin.hook.cycle import Hook
from lastlap.plugin.pbs.adapter import Pbs
from tests.plugin.pbs.fake import FakePbs
from tests.plugin.pbs.server import TOO_MANY, Server
from tests.plugin.stage import ScriptedController, configured

FEATURES = ("extend", "end", "preempt", "backfill")


class Hooked(Server):
    def __init__(self, folder, mode):
        self.now = float(int(time.time()))
        super().__init__(FakePbs(folder, lambda: self.now), folder)
        config = configured(
            folder, "".join(f'{name}.mode = "{mode}"\n' for name in FEATURES), "pbs"
        )
        self.controller = ScriptedController(self.programs.clock)
        self.script = self.controller.script
        adapter = Pbs(config, self.programs, self.programs.clock)
        self.hook = Hook(config, adapter, self.controller, self.programs.clock)

    def cycle(self, after_s=15):
        self.now += after_s
        self.hook.cycle()

    def said(self, job_id, action):
        return self.controller.decisions(job_id, action)


@pytest.fixture
def hooked(tmp_path):
    return Hooked(tmp_path, "act")


def test_an_extension_is_sent_until_qalter_exits_0_and_is_granted_once(hooked):
    fake, job_id = hooked.programs, hooked.start("walltime=3600")
    hooked.script[job_id] = 3700
    fake.mom_up, fake.node["state"] = False, "down"
    hooked.cycle(3300)
    hooked.cycle()
    (decision,) = hooked.said(job_id, "extend")
    assert decision.pending and hooked.job(job_id).limit_s == decision.after_s > 3700
    assert job_id not in fake.in_force
    fake.mom_up, fake.node["state"] = True, "free"
    hooked.cycle()
    (decision,) = hooked.said(job_id, "extend")
    assert decision.applied and fake.in_force[job_id] == decision.after_s


def test_a_subjob_is_refused_with_the_reason(hooked):
    subjob = hooked.submit("walltime=3600", options=("-J", "1-2")).replace("[]", "[1]")
    hooked.script[subjob] = 3700
    hooked.cycle(3300)
    assert "PBS cannot alter an array subjob" in hooked.said(subjob, "refuse")[0].reason
    assert not [call for call in hooked.programs.log if call[0] == "qalter"]


def test_an_overdue_job_far_from_done_loses_the_rest_of_its_extension(hooked):
    job_id = hooked.start("walltime=3600")
    hooked.script[job_id] = 3700
    hooked.cycle(3300)
    hooked.script[job_id] = 30_000
    hooked.cycle(290)
    assert hooked.programs.in_force[job_id] > 3700
    hooked.cycle(20)
    assert hooked.programs.in_force[job_id] == 3610


def test_a_requeued_job_has_its_owners_limit_again_though_the_comment_is_gone(hooked):
    job_id = hooked.start("walltime=3600")
    hooked.script[job_id] = 3700
    hooked.cycle(3300)
    hooked.qmgr("set server scheduling=false")
    hooked.run("qrerun", job_id)
    hooked.cycle()
    assert hooked.said(job_id, "restore")[0].applied and hooked.job(job_id).limit_s == 3600


def test_an_estimate_is_revised_when_the_running_job_outlives_it(hooked):
    hooked.qmgr("set server scheduling=false")
    job_id = hooked.submit("walltime=36000")
    hooked.script[job_id] = 1000
    hooked.cycle()
    assert hooked.job(job_id).estimate_s == 1000
    hooked.qmgr("set server scheduling=true")
    hooked.script[job_id] = 5000
    hooked.cycle(990)
    assert 5000 < hooked.job(job_id).estimate_s < 6000


def test_a_waiting_urgent_job_is_steered_to_the_victim_that_loses_least(hooked):
    old = hooked.start("walltime=36000", "ncpus=32")
    hooked.now += 5000
    new = hooked.start("walltime=36000", "ncpus=32")
    hooked.script |= {old: 30_000, new: 30_000}
    urgent = hooked.submit("walltime=600", "ncpus=16", options=("-q", "urgent"))
    hooked.cycle()
    assert hooked.record(urgent)["Resource_List.preempt_targets"] == "Resource_List.lastlap_tag=j1"


def test_observing_changes_nothing(tmp_path):
    hooked = Hooked(tmp_path, "observe")
    running, waiting = hooked.start("walltime=3600"), hooked.submit("walltime=3600", TOO_MANY)
    hooked.script |= {running: 3700, waiting: 100}
    hooked.cycle(3300)
    assert hooked.said(running, "extend") and hooked.said(waiting, "estimate")
    changes = [c for c in hooked.programs.log if c[0] == "qalter" or c[-1].startswith("set ")]
    assert not changes and not (tmp_path / "targets").exists()
