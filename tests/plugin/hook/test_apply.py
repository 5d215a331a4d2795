import pytest

from lastlap.core.decisions import ACTIONS, Order
from lastlap.plugin.scheduler import Charge, Scheduler


@pytest.mark.parametrize("action", [a for a, k in ACTIONS.items() if k.effect in ("hold", "call")])
def test_the_scheduler_has_a_method_for_each_change(action):
    assert callable(getattr(Scheduler, action))


def with_time_for(s, seconds, limit, *ids):
    """All the jobs together can have so much more, by their user's budget or by an allocation."""
    s = s(f"budgets.user = {seconds / 3600}\n" * (limit == "budget") + "hook.max_writes = 1")
    s.queue.site["has_allocations"] = limit == "allocation"
    for job_id in ids:
        s.add(job_id, 3700, elapsed_s=3560)
        s.queue.charged[job_id] = [Charge(allocation="minutes", left=seconds, rate=1)]
    return s


@pytest.mark.parametrize("limit", ["budget", "allocation"])
def test_an_extension_that_must_wait_spends_nothing(stage, limit):
    s = with_time_for(stage, 370, limit, "1", "2", "3", "4")
    s.run()
    assert [(d.job, d.action) for d in s.decisions()] == [("1", "extend")]


@pytest.mark.parametrize("limit", ["budget", "allocation"])
def test_an_extension_that_is_made_counts_at_once(stage, limit):
    s = with_time_for(stage, 200, limit, "1", "2")
    s.run()
    assert (s.said("1"), s.said("2")) == ([("extend", "forecast")], [("refuse", limit)])


def test_a_second_change_to_one_job_spends_nothing(stage):
    s = stage("budgets.user = 0.07")
    for job_id in "12":
        s.add(job_id, 3700, elapsed_s=3560)
    order = Order(attempt=s.queue.jobs["1"].attempt, action="extend", by="root", extra_s=60)
    s.controller.journal.order(order)
    s.run()
    assert (s.said("1"), s.said("2")) == ([("extend", "manual")], [("extend", "forecast")])
