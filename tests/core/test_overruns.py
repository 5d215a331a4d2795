import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lastlap.core.durations import parse_duration
from lastlap.core.forecasts import LEVELS, Forecast
from lastlap.core.overruns import limit_option, overrun, round_limit


def between(low_s, high_s, **more):
    return Forecast(quantiles_s=tuple(low_s + (high_s - low_s) * p for p in LEVELS), **more)


def test_a_job_that_needs_three_times_its_limit_is_told_which_limit_to_ask_for():
    found = overrun(between(9000, 10800), 900, 3600)
    assert (found.runtime_s, found.suggested_limit_s) == (10800, 12300)
    assert found.sentence("slurm").endswith("about 3h in all. Submit it with --time=03:25:00.")
    assert found.sentence("pbs").endswith("-l walltime=03:25:00.")


def test_a_job_that_stops_at_its_warning_signal_must_finish_before_the_signal():
    assert not overrun(between(2300, 2400), 900, 3600)
    found = overrun(between(2300, 2400), 900, 3600, signal_s=600)
    assert found.suggested_limit_s == 4200
    assert "in all, and its warning signal comes 10m before the limit." in found.sentence("slurm")


def test_a_job_that_has_run_on_past_its_signal_has_until_its_limit():
    assert not overrun(between(100, 200), 3100, 3600, signal_s=600)


def test_the_line_is_a_chance_of_one_in_ten():
    assert overrun(between(1000, 2000), 500, 1590)
    assert not overrun(between(1000, 2000), 500, 1610)


@pytest.mark.parametrize(
    ("forecast", "limit_s"),
    [
        (Forecast(doubt="unseen"), 100),
        (between(900, 999, chained=True), 100),
        (between(900, 999, activity="stalled"), 100),
        (between(900, 999), None),
    ],
)
def test_no_warning_without_a_forecast_a_limit_or_a_use_for_time(forecast, limit_s):
    assert overrun(forecast, 50, limit_s) is None


@settings(derandomize=True, max_examples=60)
@given(st.floats(0, 1e8))
def test_a_rounded_limit_is_a_little_longer_and_reads_back(runtime_s):
    limit_s = round_limit(runtime_s)
    assert runtime_s <= limit_s <= max(runtime_s + 60, runtime_s * 1.09)
    assert parse_duration(limit_option(limit_s, "slurm").removeprefix("--time=")) == limit_s
