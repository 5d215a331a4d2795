import pytest

from lastlap.core.errors import LastlapError
from lastlap.core.forecasts import LEVELS, Forecast
from lastlap.training.held_out import held_out_runs, runs_in_order
from lastlap.training.rescue.benchmark import BenchmarkTerms, oracle
from lastlap.training.rescue.calibration import calibration, grant_bands, is_longest, warning_rates
from tests.paced import paced

RUNS = held_out_runs([paced(length_s) for length_s in (10, 15, 22)], "input")


def blind(run, moment_s):
    return Forecast(doubt="blind")


def needing(share_of_age):
    return lambda run, moment_s: Forecast(quantiles_s=(share_of_age * moment_s,) * len(LEVELS))


@pytest.mark.parametrize(
    ("forecast_at", "rates"), [(oracle, (1, 0)), (blind, (0, 0)), (needing(10), (1, 1))]
)
def test_warnings_are_counted_on_short_and_on_sufficient_limits(forecast_at, rates):
    def with_slack(run, moment_s):
        return forecast_at(run, moment_s + 1e-6)

    assert warning_rates(RUNS, with_slack) == rates


def test_grants_that_promise_too_much_show_in_their_band():
    *lower, sure = grant_bands(RUNS, oracle, BenchmarkTerms())
    assert (sure.finished, sum(band.grants for band in lower)) == (1, 0)
    sure = grant_bands(RUNS, needing(0.03), BenchmarkTerms())[-1]
    assert sure.stated > 0.95 and 0.1 < sure.finished < 0.4


def test_coverage_is_of_the_moments_that_had_a_forecast():
    seen, unseen = calibration(RUNS, oracle), calibration(RUNS, blind)
    assert (seen.answered, seen.coverage, unseen.answered, unseen.coverage) == (1, 1, 0, None)
    assert calibration(RUNS, needing(100)).coverage == 0
    assert calibration([], oracle).answered is None
    assert [is_longest(run) for run in RUNS] == [False, False, True]


def test_a_forecast_that_fails_only_past_the_earlier_runs_shows_among_the_outlived():
    def failing(run, moment_s):
        return (needing(100) if moment_s > 15 else oracle)(run, moment_s)

    assert calibration(RUNS[2:], failing).coverage == 0.7
    assert calibration(RUNS[2:], failing, once_outlived=True).coverage == 0


def test_in_order_of_time_a_run_knows_only_those_that_had_ended_when_it_began():
    starts = {22: 100, 10: 0, 15: 5, 12: 18}
    runs = runs_in_order([paced(length_s, recorded_at=at) for length_s, at in starts.items()])
    known = [[one.length_s for one in run.earlier] for run in runs]
    assert known == [[10, 15, 12], [], [], [10]]
    with pytest.raises(LastlapError, match="does not say when it was recorded"):
        runs_in_order([paced(10)])
