import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.forecasts import LEVELS, Forecast
from lastlap.core.jobs import Job
from lastlap.plugin.policy.backfill.estimate import BackfillSettings, estimate, revise, starving

SETTINGS = BackfillSettings()
DAY = 86400


def job(id="1", **fields):
    fields = {"state": "pending", "limit_s": 7200, "eligible": True} | fields
    return Job(id=id, raw_id=id, **fields)


def evenly_up_to(most_s):
    return Forecast(quantiles_s=tuple(level * most_s for level in LEVELS))


def test_a_waiting_job_is_planned_with_its_median():
    answer = estimate(job(), evenly_up_to(1200), SETTINGS)
    assert answer.runtime_s == 600
    assert answer.reason == "It has a 50% chance of ending within 10m; its limit is 2h."


@pytest.mark.parametrize(
    ("waiting", "forecast"),
    [(job(), Forecast()), (job(), evenly_up_to(DAY)), (job(limit_s=None), evenly_up_to(60))],
)
def test_the_limit_stands_where_an_estimate_has_nothing_to_add(waiting, forecast):
    assert estimate(waiting, forecast, SETTINGS).runtime_s is None


def test_no_job_passes_a_starved_one_on_an_estimate():
    queue = [job("7", submit=DAY), job("5", submit=0), job("9", submit=3 * DAY)]
    starved = starving(queue, 4 * DAY, SETTINGS)
    answer = estimate(queue[2], evenly_up_to(60), SETTINGS, starved)
    assert answer.runtime_s is None
    assert answer.reason.startswith("Job 5 has waited over 2d12h")


def test_neither_a_held_job_nor_a_recent_one_raises_the_guard():
    queue = [job(submit=0, eligible=False), job(submit=3 * DAY), job(submit=None)]
    assert starving(queue, 4 * DAY, SETTINGS) is None


def test_an_estimate_is_revised_only_when_it_is_about_to_be_outlived():
    running = job(state="running", elapsed_s=580, estimate_s=600)
    assert revise(running, evenly_up_to(1000), SETTINGS) is None
    assert revise(running, evenly_up_to(1000), SETTINGS, lead_s=30).runtime_s == 580 + 950


def test_a_job_that_started_without_an_estimate_gets_none():
    assert revise(job(state="running", elapsed_s=580), evenly_up_to(10), SETTINGS) is None


@given(st.floats(0, 1e7), st.integers(1, 10**6), st.sampled_from([1, 60]), st.integers(1, 10**6))
def test_estimates_are_whole_units_above_zero_and_below_the_limit(most_s, limit_s, unit_s, age_s):
    settings = BackfillSettings(unit_s=unit_s)
    running = job(state="running", limit_s=limit_s, elapsed_s=age_s, estimate_s=age_s)
    first = estimate(job(limit_s=limit_s), evenly_up_to(most_s), settings)
    later = revise(running, evenly_up_to(most_s), settings)
    for answer, above_s in ((first, 0), (later, age_s + 59)):
        if answer.runtime_s is not None:
            assert above_s < answer.runtime_s < limit_s
            assert answer.runtime_s % unit_s == 0
