import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.jobs import Job
from lastlap.forecast import advice
from lastlap.forecast.advice import Advisor
from lastlap.training.advice import advised_in_order, score_advice

DAY = 86400.0


def run(day, elapsed_s, **fields):
    usual = {"id": str(day), "raw_id": str(day), "state": "completed", "user": "ann"}
    usual |= {"name": f"scan{day}", "requested_s": DAY, "submit": day * DAY, "start": day * DAY}
    return Job(elapsed_s=elapsed_s, **usual | fields)


def advised(*jobs):
    advisor = Advisor()
    for job in jobs:
        advisor.observe(job)
    return list(advisor.for_user("ann"))


@given(st.lists(st.integers(0, 80_000), min_size=5, max_size=60), st.booleans())
def test_the_limit_covers_95_percent_and_is_no_more_than_has_been_enough(runtimes_s, together):
    (found,) = advised(*(run(0 if together else n, s) for n, s in enumerate(runtimes_s)))
    assert sum(s <= found.suggested_limit_s for s in runtimes_s) >= 0.95 * len(runtimes_s)
    assert 60 <= found.suggested_limit_s <= DAY and found.runs == len(runtimes_s)


def test_many_batches_earn_a_tighter_limit_than_one():
    limits_s = [advised(*(run(n * gap, 3000) for n in range(40)))[0] for gap in (1, 0)]
    assert [each.suggested_limit_s for each in limits_s] == [4500, 18900]


def test_series_are_kept_apart_and_failures_count_for_nothing():
    others = [{"user": "bob"}, {"name": "other"}, {"cores": 2}, {"requested_s": 7200.0}]
    others += [{"state": "failed"}, {"state": "cancelled"}]
    assert advised(*(run(n, 3000) for n in range(4)), *(run(5, 9, **o) for o in others)) == []


@pytest.mark.parametrize("short", [{"state": "timeout"}, {"unfinished": True}])
def test_runs_that_were_cut_short_are_never_taken_for_the_time_needed(short):
    (found,) = advised(*(run(n, 3000) for n in range(9)), run(9, 4000, **short))
    assert (found.suggested_limit_s, found.cut_short, found.typical_s) == (None, 1, 3000)


def test_jobs_that_finish_only_when_extended_are_advised_to_ask_for_more():
    (found,) = advised(*(run(n, 1.1 * DAY, limit_s=1.25 * DAY) for n in range(5)))
    assert found.suggested_limit_s == 32 * 3600


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(advice, "MOST_RUNS", 6)
    monkeypatch.setattr(advice, "MAX_USER_SERIES", 2)
    found = advised(*(run(n, 3000, name=name) for name in "abc" for n in range(9)))
    assert [(each.name, each.runs) for each in found] == [("c", 6), ("b", 6)]


def test_a_job_is_scored_on_what_had_ended_when_it_was_submitted():
    early = run(9, 3000, submit=0.0)
    completed = advised_in_order([*(run(n, 3000) for n in range(6)), run(6, 50_000), early])
    assert [job.id for job, limit_s in completed if limit_s] == ["5", "6"]
    score = score_advice(completed)
    assert (score.completed, score.advised, score.exceeded) == (8, 2, 0.5)
