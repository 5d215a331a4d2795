import pytest

from lastlap.core.beliefs import Belief
from lastlap.core.jobs import Job
from lastlap.forecast.endings import left_unfinished

HOUR = 3600.0


def at(share, cap=False):
    return Belief(share, 100 * share, 100, "reader", "its deck", cap=cap)


@pytest.mark.parametrize(
    ("ran_s", "requested_s", "limit_s", "signs", "unfinished"),
    [
        (72, 120, 120, {"traps_warning": True}, True),
        (72, 120, 120, {}, False),
        (20, 120, 120, {"traps_warning": True}, False),
        (72, 120, 120, {"traps_warning": True, "belief": at(1.0)}, False),
        (23 * HOUR, 24 * HOUR, 24 * HOUR, {}, True),
        (23 * HOUR, 24 * HOUR, 24 * HOUR, {"belief": at(0.99)}, False),
        (23.9 * HOUR, 24 * HOUR, 26 * HOUR, {}, True),
        (25.9 * HOUR, 24 * HOUR, 26 * HOUR, {}, False),
        (25.9 * HOUR, 24 * HOUR, 26 * HOUR, {"traps_warning": True}, True),
        (20 * HOUR, 24 * HOUR, 24 * HOUR, {"traps_warning": True}, False),
        (20 * HOUR, 24 * HOUR, 24 * HOUR, {"belief": at(0.4)}, True),
        (20 * HOUR, 24 * HOUR, 24 * HOUR, {"belief": at(0.4, cap=True)}, False),
        (12 * HOUR, 24 * HOUR, 24 * HOUR, {"belief": at(0.4)}, False),
        (HOUR, None, None, {"traps_warning": True}, False),
    ],
)
def test_which_runs_left_for_want_of_time(ran_s, requested_s, limit_s, signs, unfinished):
    times = {"elapsed_s": ran_s, "requested_s": requested_s, "limit_s": limit_s}
    assert (
        left_unfinished(Job(id="1", raw_id="1", state="completed", **times), **signs) == unfinished
    )
