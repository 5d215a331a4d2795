import subprocess
import sys
import threading

import pytest

from lastlap.core.decisions import Order
from lastlap.core.errors import LastlapError, UnreachableError
from lastlap.core.wire.hook import (
    AppendDecisions,
    AskForecasts,
    CloseDecisions,
    Lease,
    SnapshotChunk,
)
from lastlap.plugin.scheduler import RejectedError
from tests.plugin.stage import RESTARTS, Crash, failing, needs

GRACE = 'extend.on_unknown = "grace"\n'


def sent(s):
    chunks = [each for each in s.controller.asked if isinstance(each, SnapshotChunk)]
    s.controller.asked.clear()
    return [(j.id, j.state) for c in chunks for j in c.jobs], [a for c in chunks for a in c.gone]


@pytest.mark.parametrize("markers", [True, False])
@pytest.mark.parametrize("error", [Crash, UnreachableError])
@pytest.mark.parametrize("skip", [0, 1])
@pytest.mark.parametrize("point", [AppendDecisions, "set_limit", CloseDecisions])
def test_an_extension_takes_effect_once_wherever_it_is_cut_off(stage, point, skip, error, markers):
    s = stage()
    s.queue.keeps_markers = markers
    s.add("1", 3700)
    s.queue.fault = s.controller.fault = failing(point, error, skip)
    try:
        s.run()
    except Crash:
        s.restart_hook()
    except UnreachableError:
        pass
    s.run(90)
    assert s.queue.changes == [("set_limit", "1", 3780)]
    assert [d.after_s for d in s.decisions() if d.applied] == [3780]
    assert not any(decision.pending for decision in s.decisions())
    assert s.controller.journal.spent("user", 0) == {"ann": 180}


def test_where_reading_back_proves_nothing_the_limit_is_sent_again(stage):
    s = stage()
    s.queue.site["reading_confirms"] = False
    s.add("1", 3700)
    s.queue.fault = failing("set_limit", skip=1)
    s.run(45)
    assert s.queue.changes == [("set_limit", "1", 3780)] * 2
    assert [decision.applied for decision in s.decisions()] == [True]


def test_an_intent_whose_job_has_vanished_stays_charged(stage):
    s = stage()
    s.add("1", 3700)
    s.queue.fault = failing("set_limit", skip=1)
    s.run()
    del s.queue.jobs["1"]
    s.run()
    assert [(d.pending, d.applied) for d in s.decisions()] == [(False, False)]
    assert s.controller.journal.spent("user", 0) == {"ann": 180}


def test_a_hook_that_was_stopped_after_journalling_sends_nothing_when_it_wakes(stage):
    s = stage()
    s.add("1", 3700, elapsed_s=3250)
    s.controller.fault = lambda request: (
        isinstance(request, AppendDecisions) and s.queue.advance(100)
    )
    s.run()
    assert (s.queue.changes, [d.error for d in s.decisions()]) == ([], ["it expired unsent"])


def test_a_change_that_keeps_being_rejected_is_tried_ever_less_often(stage):
    def reject(verb):
        if verb == "set_limit":
            raise RejectedError("no rights")

    s = stage('extend.short_lead = "100%"')
    s.add("1", 3700, elapsed_s=2700)
    s.queue.fault = reject
    s.run(900)
    assert [decision.error for decision in s.decisions()] == ["no rights"] * 7
    assert s.controller.journal.spent("user", 0) == {}


@pytest.mark.parametrize("point", ["snapshot", Lease, SnapshotChunk, AskForecasts])
def test_a_failed_query_causes_no_action_even_with_a_flat_grace(stage, point):
    s = stage(GRACE)
    s.add("1")
    s.queue.fault = s.controller.fault = failing(point)
    with pytest.raises(UnreachableError):
        s.run()
    assert (s.queue.changes, s.decisions()) == ([], [])


def test_the_service_outlives_faults_and_gives_up_its_lease(stage):
    s, stop = stage('hook.cycle = "10ms"'), threading.Event()
    s.add("1", 3700)
    faults = [ZeroDivisionError(), UnreachableError("down")]

    def fault(verb):
        if faults:
            raise faults.pop()
        if s.queue.changes:
            stop.set()

    s.queue.fault = fault
    s.hook.run(stop)
    assert (s.limit("1"), s.controller.status.failed_cycles) == (3780, 2)
    s.new_hook().cycle()


def test_a_reload_brings_the_next_cycle_forward(stage):
    s, stop = stage('hook.cycle = "10m"'), threading.Event()
    reload = threading.Timer(0.05, s.hook.reconfigure, [s.config])
    give_up = threading.Timer(60, stop.set)
    on_each_look = [reload.start, stop.set]
    s.queue.fault = lambda _: on_each_look.pop(0)()
    give_up.start()
    s.hook.run(stop)
    give_up.cancel()
    assert not on_each_look


def test_a_second_hook_stands_by_and_knows_what_the_first_did_when_it_takes_over(stage):
    s = stage(GRACE + 'extend.max_extension = "3m"')
    s.queue.keeps_markers = False
    first, second = s.hook, s.new_hook()
    s.add("1", elapsed_s=3100)
    first.cycle()
    with pytest.raises(LastlapError, match="standing by"):
        second.cycle()
    s.queue.advance(300)
    second.cycle()
    s.queue.advance(300)
    first.cycle()
    assert s.queue.changes == [("set_limit", "1", 3780)]


def test_the_lease_of_a_dead_process_on_this_host_need_not_run_out(stage):
    s = stage()
    code = "import os, socket; print(f'{socket.gethostname()}:{os.getpid()}:0')"
    holder = subprocess.check_output([sys.executable, "-S", "-c", code], text=True).strip()
    s.controller.journal.handle(Lease(holder=holder, for_s=100), s.queue.now)
    s.add("1", 3700)
    s.run()
    assert s.limit("1") == 3780


@pytest.mark.parametrize("restarted", RESTARTS)
def test_writes_are_capped_and_go_by_deadline_then_work_at_risk(stage, restarted):
    s = stage("hook.max_writes = 2")
    s.add("later", 3700, elapsed_s=3300, cores=64)
    for job_id, cores in (("small", 1), ("large", 8), ("medium", 2)):
        s.add(job_id, 3700, elapsed_s=3590, cores=cores)
    s.run()
    assert [job_id for _, job_id, _ in s.queue.changes] == ["large", "medium"]
    s.queue.advance(45)
    s.restart(restarted)
    s.run()
    assert s.said("small") == [("refuse", "missed")]
    assert (s.controller.status.missed_deadlines, s.limit("later")) == (1, 3780)


def test_an_array_that_is_due_all_at_once_is_served_over_several_cycles(stage):
    s = stage("hook.max_writes = 20")
    for task in range(100):
        s.add(str(task), 3700, elapsed_s=3250, array="0")
    s.run(60)
    assert {s.limit(str(task)) for task in range(100)} == {3780}
    assert (len(s.decisions()), s.controller.status.missed_deadlines) == (100, 0)


def test_while_paused_the_hook_only_observes(stage):
    s = stage()
    s.add("1", 3700)
    s.controller.journal.set_paused(True, "root", s.queue.now)
    s.run(30)
    assert s.queue.changes == []
    s.controller.journal.set_paused(False, "root", s.queue.now)
    s.run()
    assert s.limit("1") == 3780


@pytest.mark.parametrize("restarted", RESTARTS)
def test_a_requeue_is_reported_whatever_restarts_around_it(stage, restarted):
    s = stage()
    s.add("1", elapsed_s=100)
    s.run()
    s.restart(restarted)
    s.queue.send_back("1")
    s.run()
    assert ("1", "requeued") in sent(s)[0]


@pytest.mark.parametrize("restarted", RESTARTS)
def test_a_refusal_is_journalled_once_whatever_restarts(stage, restarted):
    s = stage()
    s.add("1")
    for _ in range(3):
        s.run()
        s.restart(restarted)
    assert s.said("1") == [("refuse", "unknown")]


def test_an_order_waits_while_its_job_may_only_be_unreadable(stage):
    s = stage()
    s.add("1", 3700, elapsed_s=100)
    s.run()
    job = s.queue.jobs.pop("1")
    s.queue.site["unreadable"] = 1
    s.controller.journal.order(Order(attempt=job.attempt, action="exempt", by="root"))
    s.run()
    s.queue.jobs["1"] = job
    s.run()
    assert s.said("1") == [("exempt", "manual")]


def test_only_changes_are_sent_to_the_controller(stage):
    s = stage()
    s.add("1", elapsed_s=10)
    s.add("2", state="pending")
    s.run()
    assert len(sent(s)[0]) == 2
    s.queue.edit("2", priority=7)
    s.run(60)
    assert sent(s) == ([], [])
    attempt = s.queue.jobs["1"].attempt
    s.queue.send_back("1")
    s.queue.start("2")
    s.run()
    assert sent(s) == ([("1", "pending"), ("2", "running"), ("1", "requeued")], [attempt, "2@0"])


def test_a_restarted_controller_gets_the_whole_queue_in_bounded_chunks(stage):
    s = stage()
    nodes = tuple(f"node{i:05}" for i in range(10_000))
    for i in range(2100):
        s.add(str(i), elapsed_s=10, nodes=nodes if i < 30 else ("n1",))
    s.run()
    s.controller.restart()
    s.run(15)
    assert len(s.controller.jobs) == 2100


@pytest.mark.parametrize("restarted", RESTARTS)
def test_a_job_that_may_only_be_unreadable_is_not_reported_gone(stage, restarted):
    s = stage()
    s.add("1", elapsed_s=10)
    s.run()
    s.restart(restarted)
    del s.queue.jobs["1"]
    s.queue.site["unreadable"] = 1
    s.run(300)
    assert len(s.controller.jobs) == 1
    s.run(400)
    assert not s.controller.jobs


def test_nodes_are_told_before_the_decision_is_due(stage):
    s = stage()
    s.add("1", needs(400), elapsed_s=3220)
    s.run()
    assert [each.near for each in s.controller.asked if isinstance(each, AskForecasts)] == [True]
    assert s.decisions() == []


def test_a_hook_that_wakes_after_another_has_taken_over_sends_nothing(stage):
    s = stage()
    s.add("1", 3700, elapsed_s=3250)

    def sleep_through_the_lease(request):
        if s.decisions():
            s.controller.fault = lambda request: None
            s.queue.advance(100)
            s.script["1"] = 9000
            s.new_hook().cycle()

    s.controller.fault = sleep_through_the_lease
    with pytest.raises(LastlapError, match="standing by"):
        s.run()
    assert s.queue.changes == []


@pytest.mark.parametrize("by_s", [-86400, 86400])
def test_a_change_decided_before_the_clock_jumped_is_decided_again(stage, by_s):
    s = stage()
    s.add("1", 3700)

    def jump(request):
        if s.decisions():
            s.controller.fault = lambda request: None
            s.queue.now += by_s

    s.controller.fault = jump
    s.run()
    assert s.queue.changes == []
    s.script["1"] = needs(300)
    s.run()
    assert s.queue.changes == [("set_limit", "1", 3780)]
    assert s.controller.journal.spent("user", 0) == {"ann": 180}
