import pytest
from msgspec.structs import replace

from lastlap.core.jobs import Job
from lastlap.forecast.chains import LAPSE_S, chained
from lastlap.training.accounting.log import Log

HOUR = 3600.0


def job(hour, state="timeout", **fields):
    """It starts at that hour, having waited for a minute."""
    usual = {"id": "1", "raw_id": "1", "user": "ann", "name": f"md{hour}", "requested_s": HOUR}
    usual |= {"submit": hour * HOUR - 60, "start": hour * HOUR}
    usual |= {"elapsed_s": HOUR if state == "timeout" else HOUR / 2}
    return Job(state=state, **usual | fields)


def test_the_third_job_in_turn_is_the_first_known_to_be_chained():
    assert chained([job(1), job(2), job(3), job(4, "completed")]) == [False, False, True, True]


@pytest.mark.parametrize(
    "other", [{"user": "bob"}, {"name": "other"}, {"cores": 2}, {"requested_s": 2 * HOUR}]
)
def test_another_user_name_size_or_walltime_is_another_series(other):
    assert not chained([job(1), job(2), job(3, **other)])[-1]


def test_jobs_submitted_at_once_are_a_chain_only_if_they_run_one_at_a_time():
    assert chained([job(hour, submit=1.0) for hour in (1, 2, 3)])[-1]
    assert not any(chained([job(hour, submit=1.0) for hour in (1, 1, 2, 2, 3, 3)]))


def test_chains_side_by_side_are_recognised():
    assert chained([job(hour) for hour in (1, 1, 2, 2, 3, 3)]) == [False] * 4 + [True] * 2


def test_jobs_that_leave_just_before_their_limit_form_a_chain():
    assert chained([job(hour, "completed", elapsed_s=HOUR - 20) for hour in (1, 2, 3)])[-1]
    assert chained([job(hour, "completed", unfinished=True) for hour in (1, 2, 3)])[-1]


def test_a_chain_outlasts_failures_and_one_completion_but_not_three():
    ends = ["failed"] * 5 + ["completed"] * 4
    marks = chained([job(1), job(2), *(job(3 + i, state) for i, state in enumerate(ends))])
    assert marks[2:] == [True] * 8 + [False]


def test_a_series_lapses():
    assert not chained([job(1), job(2), job(4 + LAPSE_S / HOUR)])[-1]


def test_a_mark_does_not_depend_on_what_ends_later():
    jobs = [job(1), job(2), job(2.5), job(3), job(4)]
    changed = [*jobs[:2], *(replace(each, state="failed", elapsed_s=9e3) for each in jobs[2:])]
    assert chained(jobs) == chained(changed) == [False, False, False, True, True]


def test_on_graham_the_marked_jobs_mostly_time_out_and_the_others_seldom(public_data):
    jobs = list(Log([public_data / "accounting" / "graham-2021.csv.gz"]).jobs())
    ends = {True: [], False: []}
    for each, mark in zip(jobs, chained(jobs), strict=True):
        ends[mark].append(each.state == "timeout")
    assert sum(ends[True]) > 0.7 * len(ends[True]) > 3000
    assert sum(ends[False]) < 0.07 * len(ends[False])
