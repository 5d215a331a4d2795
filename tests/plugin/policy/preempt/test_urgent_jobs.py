import pytest

from lastlap.core.wire.hook import AppendDecisions
from lastlap.plugin.scheduler import Node, Partition
from tests.plugin.stage import needs


@pytest.fixture
def full(stage):
    """Two full nodes of four cores, with an old, a young and a nearly finished job."""

    def build(ability, text=""):
        s = stage(f'preempt.mode = "act"\n{text}', mode="off")
        s.queue.site |= {
            "abilities": {ability},
            "partitions": {"main": Partition(preemptible=True), "top": Partition(tier=5)},
            "nodes": {name: Node(cores=4, free=0) for name in ("n1", "n2")},
        }
        s.add("old", 30000, limit_s=40000, elapsed_s=9000, cores=2)
        s.add("young", 30000, limit_s=40000, elapsed_s=60, cores=2)
        s.add("nearly", 9100, limit_s=40000, elapsed_s=9000, cores=4, nodes=("n2",))
        return s

    return build


def urgent(s, **fields):
    s.add("urgent", **{"state": "pending", "partition": "top", "cores": 2, "submit": 0.0} | fields)


def test_we_requeue_only_if_the_site_opts_in(full):
    s = full("requeue")
    urgent(s)
    s.run(30)
    assert s.queue.changes == []


def test_the_cheapest_victim_is_requeued_and_nobody_pays_twice(full):
    s = full("requeue", "preempt.requeue = true")
    urgent(s)
    s.run()
    s.restart_hook()
    s.run(600)
    assert s.queue.changes == [("requeue", "young", None)]


@pytest.mark.parametrize(
    "fields", [{"partition": "main"}, {"eligible": False}, {"particular": True}, {"cores": 5}]
)
def test_nobody_is_requeued_for_a_job_that_might_not_start(full, fields):
    s = full("requeue", "preempt.requeue = true")
    urgent(s, **fields)
    s.run(30)
    assert s.queue.changes == []


def test_nobody_is_requeued_for_a_job_that_is_stuck_behind_another(full):
    s = full("requeue", "preempt.requeue = true")
    urgent(s)
    s.add("ahead", state="pending", partition="top", priority=9, gpus=1)
    s.run(30)
    assert s.queue.changes == []


def test_a_job_that_may_not_be_requeued_is_passed_over(full):
    s = full("requeue", 'preempt.requeue = true\n[[rules]]\nuser = "vip"\nnever = true')
    s.queue.edit("young", requeueable=False)
    s.queue.edit("old", user="vip")
    urgent(s)
    s.run()
    assert s.queue.changes == [("requeue", "nearly", None)]


def test_an_urgent_job_waits_a_bounded_time_for_a_nearly_finished_one(full):
    s = full("requeue", "preempt.requeue = true")
    s.script["nearly"] = needs(100)
    urgent(s, cores=4, submit=s.queue.now)
    s.run(480)
    assert s.queue.changes == []
    s.run(120)
    assert sorted(job_id for _, job_id, _ in s.queue.changes) == ["old", "young"]


def test_steering_names_the_victims(full):
    s = full("steer")
    urgent(s)
    s.run(60)
    assert s.queue.changes == [("steer", "urgent", ["young"])]


def test_a_shield_is_given_once_and_lapses(full):
    s = full("shield")
    s.script["nearly"] = needs(100)
    s.run(1800)
    assert s.queue.changes == [("shield", "nearly", None), ("release", "nearly", None)]
    shield, release = s.decisions("nearly")
    assert (shield.core_s, release.time - shield.time) == (2400, 600)


def test_a_shield_needs_a_budget(full):
    s = full("shield", "budgets.user = 0.5")
    s.run(30)
    assert s.queue.changes == []


def test_pausing_takes_shields_down(full):
    s = full("shield")
    s.run()
    s.controller.journal.set_paused(True, "root", s.queue.now)
    s.run(15)
    assert [verb for verb, _, _ in s.queue.changes] == ["shield", "release"]


def test_a_shield_that_was_dated_by_a_wrong_clock_does_not_stay(full):
    s = full("shield")
    s.run()
    s.queue.now -= 86400
    s.run()
    assert [verb for verb, _, _ in s.queue.changes] == ["shield", "release"]


@pytest.mark.parametrize(
    ("memory_mb", "victims"),
    [(100, ["young"]), (600, ["old"]), (950, ["old", "young"]), (2000, [])],
)
def test_victims_must_free_the_memory_too(full, memory_mb, victims):
    s = full("requeue", "preempt.requeue = true")
    s.queue.site["nodes"] = {"n1": Node(cores=4, free=0, free_mb=0)}
    s.queue.edit("young", memory_mb=100)
    s.queue.edit("old", memory_mb=900)
    urgent(s, memory_mb=memory_mb)
    s.run(30)
    assert sorted(job_id for _, job_id, _ in s.queue.changes) == victims


def test_nobody_is_requeued_for_a_job_that_has_started_meanwhile(full):
    s = full("requeue", "preempt.requeue = true")
    urgent(s)
    s.controller.fault = lambda request: (
        isinstance(request, AppendDecisions) and s.queue.start("urgent")
    )
    s.run(30)
    assert (s.queue.changes, s.decisions("young")[0].error) == ([], "it no longer waits")


def test_a_job_that_a_rule_on_its_program_might_protect_is_not_requeued(full):
    s = full("requeue", 'preempt.requeue = true\n[[rules]]\napp = "db"\npreempt = "off"')
    del s.script["young"]
    s.script["old"] = needs(20000, app="xz")
    urgent(s)
    s.run()
    assert s.queue.changes == [("requeue", "old", None)]
