"""Limits that differ from the request: after a requeue, on a recycled id, or cut by someone."""

import pytest

from tests.plugin.hook.test_cycle import GRACE
from tests.plugin.stage import RESTARTS


def test_a_requeued_job_gets_its_owners_limit_and_what_is_left_of_its_cap(stage):
    s = stage(GRACE + 'extend.max_extension = "5m"')
    s.add("1")
    s.run()
    s.queue.send_back("1")
    s.run()
    assert s.limit("1") == 3600
    s.queue.start("1")
    s.queue.advance(3400)
    s.run(300)
    assert s.limit("1") == 3720


@pytest.mark.parametrize("markers", [True, False])
def test_time_inherited_while_we_were_down_counts_against_the_cap(stage, markers):
    s = stage(GRACE + 'extend.max_extension = "7m"')
    s.queue.keeps_markers = markers
    s.add("1")
    s.run()
    s.queue.send_back("1")
    if not markers:
        s.queue.edit("1", submit=s.decisions()[0].submit)
    s.queue.start("1")
    s.queue.advance(3500)
    s.restart_hook()
    s.run(400)
    assert s.limit("1") == 3840
    assert s.controller.journal.spent("user", 0) == {"ann": 420}


def test_a_recycled_id_never_gets_a_strangers_limit(stage):
    s = stage()
    s.add("1", 3700)
    s.run()
    s.queue.advance(9000)
    s.add("1", state="pending", limit_s=3780, restarts=1)
    s.run(30)
    assert s.limit("1") == 3780


@pytest.mark.parametrize("extended", [True, False])
def test_a_limit_that_someone_has_lowered_is_left_alone(stage, extended):
    s = stage()
    s.add("1", 3700 if extended else 9000)
    s.run()
    s.queue.edit("1", limit_s=3540)
    s.script["1"] = 3700
    s.run()
    s.restart_hook()
    s.run(60)
    assert (s.limit("1"), s.said("1")[-1]) == (3540, ("refuse", "exempt"))


@pytest.mark.parametrize("restarted", RESTARTS)
@pytest.mark.parametrize("meanwhile", ["running", "suspended", "requeued"])
@pytest.mark.parametrize("asked_s", [7200, None])
def test_a_cut_stands_whatever_restarts_around_it(stage, asked_s, meanwhile, restarted):
    s = stage(GRACE)
    s.add("1", limit_s=asked_s, elapsed_s=100)
    s.run()
    if meanwhile == "suspended":
        s.queue.edit("1", state="suspended")
        s.run()
    s.restart(restarted)
    s.queue.edit("1", limit_s=3600, state="running")
    if meanwhile == "requeued":
        s.queue.send_back("1")
        s.queue.start("1")
    s.queue.advance(3400)
    s.run(90)
    assert (s.queue.changes, s.said("1")[0]) == ([], ("exempt", "changed"))


def test_a_standby_goes_by_what_the_other_hook_saw_last(stage):
    s = stage(GRACE)
    s.add("1", elapsed_s=100)
    s.run()
    s.fail_over()
    s.queue.edit("1", limit_s=7200)
    s.run()
    s.fail_over()
    s.queue.edit("1", limit_s=3660)
    s.queue.advance(3400)
    s.run(90)
    assert s.queue.changes == []


def test_a_cut_that_comes_just_before_our_extension_stands(stage):
    s = stage(GRACE)
    s.add("1")
    s.queue.fault = lambda verb: verb == "set_limit" and s.queue.edit("1", limit_s=3540)
    s.run(60)
    assert s.queue.changes == []


def test_a_lower_limit_on_a_recycled_id_is_no_cut(stage):
    s = stage()
    s.add("1", limit_s=7200, elapsed_s=100)
    s.run()
    s.restart_hook()
    s.add("1", 3700)
    s.run()
    assert s.limit("1") == 3780
