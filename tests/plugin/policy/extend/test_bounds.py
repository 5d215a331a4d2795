"""Extensions under the scheduler's accounting limits."""

import pytest

from lastlap.core.decisions import Order
from lastlap.plugin.scheduler import Charge

GRACE = 'extend.on_unknown = "grace"\nextend.step = "10m"'


def limited(s, left, rate=2.0, shared=True):
    s.queue.site["has_allocations"] = True
    charge = Charge(allocation="the GrpWall of account a", left=left, rate=rate, shared=shared)
    s.queue.charged = {raw_id: [charge] for raw_id in s.queue.jobs}


def extra(s):
    return [job.limit_s - 3600 for job in s.queue.jobs.values()]


def order(s, job_id, extra_s):
    attempt = s.queue.jobs[job_id].attempt
    s.controller.journal.order(Order(attempt=attempt, action="extend", by="root", extra_s=extra_s))


@pytest.mark.parametrize(("shared", "extras"), [(True, [600, 120, 0]), (False, [600, 600, 600])])
def test_one_cycles_extensions_share_what_an_allocation_has_left(stage, shared, extras):
    s = stage(GRACE)
    for job_id in "123":
        s.add(job_id)
    limited(s, 2 * 779, shared=shared)
    s.run()
    assert extra(s) == extras
    assert (s.said("3") == [("refuse", "allocation")]) == shared


@pytest.mark.parametrize("left", [0, -5000, float("-inf")])
def test_a_refusal_names_the_allocation(stage, left):
    s = stage()
    s.add("1", 3700)
    limited(s, left)
    s.run()
    (refusal,) = s.decisions("1")
    assert refusal.reason.endswith("as the GrpWall of account a leaves it nothing more.")


def test_the_parts_of_a_heterogeneous_job_are_paid_for_together(stage):
    s = stage(GRACE)
    s.add("1", leader="1")
    s.add("2", leader="1")
    limited(s, 4 * 180)
    s.run()
    assert extra(s) == [180, 180]


def test_an_observed_extension_takes_nothing_from_a_real_one(stage):
    s = stage(GRACE + '\n[[rules]]\nuser = "bob"\nextend = "observe"')
    s.add("1", user="bob")
    s.add("2")
    limited(s, 2 * 600)
    s.run()
    assert (s.said("1"), extra(s)) == ([("extend", "grace")], [0, 600])


def test_orders_are_bound_too_and_count_against_each_other(stage):
    s = stage()
    for job_id in "12":
        s.add(job_id, elapsed_s=100)
        order(s, job_id, 3600)
    limited(s, 2 * 5400)
    s.run()
    assert extra(s) == [3600, 0]
    assert "account a leaves it only 30m more" in s.decisions("2")[0].reason


def test_nothing_is_extended_whose_limits_could_not_be_read(stage):
    s = stage(GRACE)
    s.add("1")
    s.add("2", elapsed_s=100)
    s.add("3")
    order(s, "2", 60)
    s.queue.site["has_allocations"], s.queue.charged = True, {"3": []}
    s.run()
    assert extra(s) == [0, 0, 600]
    assert all("could not be read" in s.decisions(job_id)[0].reason for job_id in "12")
