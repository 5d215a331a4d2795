import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lastlap.core.profiles import Profile
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.combiner import combiner_of
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.sources.pace.compare import compare
from lastlap.forecast.sources.pace.fixed_input import fixed_input
from lastlap.forecast.trace import Trace
from tests.paced import forecast_at, run_of


@pytest.fixture(params=["uncorrected", "shipped"])
def combiner(request):
    return combiner_of(load_bundle(shipped_bundle_path())) if request.param == "shipped" else None


def computing(length_s, size=2000, cores=1, logs=False):
    """It may write a line for each step, and nothing but `size` can show how many there are."""
    ages_s = np.linspace(0, length_s, 101)
    columns = {"task-clock": 1000 * cores * ages_s, "rss-bytes": 5e7, "input-bytes": size}
    if logs:
        columns |= {"write-bytes": 800 * ages_s, "write-calls": 10 * ages_s, "read-bytes": 1e6}
    trace = Trace(tuple(columns), ages_s, np.column_stack(np.broadcast_arrays(*columns.values())))
    series = (trace.series("job"),)
    return Profile(app="solve", duration_s=length_s, period_s=length_s / 100, series=series)


def compared(profile, share, earlier):
    trace = Evidence.of(profile).until(share * profile.duration_s).whole
    return compare([(trace, [*map(run_of, earlier)])])[0]


@pytest.mark.parametrize("lengths_s", [(20, 20.2, 19.9), (16, 20, 18), (8, 13, 20)])
@pytest.mark.parametrize("age_s", [26, 40, 100])
def test_a_job_that_has_outlived_its_earlier_runs_gets_a_wide_forecast_or_none(
    combiner, lengths_s, age_s
):
    earlier = [computing(length_s, logs=True) for length_s in lengths_s]
    forecast = forecast_at(computing(200, logs=True), age_s / 200, earlier, combiner)
    assert "outlived them all" in next(one.says for one in forecast.sources if one.answered)
    if forecast.quantiles_s:
        assert forecast.chance_within(0.25 * age_s) < 0.6 and forecast.remaining_s(0.9) > age_s


def test_a_job_whose_input_explains_its_length_keeps_its_forecast(combiner):
    earlier = [computing(length_s, 1e6 * length_s) for length_s in (8, 11, 13, 16, 20)]
    assert forecast_at(computing(60, 60e6), 0.9, earlier, combiner).chance_within(15) > 0.75
    assert compared(computing(200, 60e6), 0.5, earlier).outlived


@pytest.mark.parametrize("order", [1, -1])
def test_of_many_earlier_runs_the_nearest_in_size_are_used(order):
    earlier = [computing(n, 1e6 * n) for n in range(10, 34)][::order]
    runs = compared(computing(40, 40e6), 0.5, earlier).runs
    assert sorted(run.length_s for run in runs) == list(range(22, 34))


def test_a_reference_that_every_run_reads_does_not_hide_the_size_of_the_rest(combiner):
    earlier = [computing(n, 9e9 + 1e7 * n) for n in (5, 9, 14, 20, 27, 35)]
    forecast = forecast_at(computing(70, 9e9 + 70e7), 0.5, earlier, combiner)
    assert forecast.remaining_s() == pytest.approx(35, rel=0.2)


def test_no_part_of_an_input_is_taken_as_fixed_without_good_reason():
    sizes = np.array([10.0, 12, 15, 20, 30])
    assert fixed_input(sizes, sizes - 8, 5) == pytest.approx(8, rel=0.05)
    assert fixed_input(sizes, sizes - 8, 4) == fixed_input(sizes, 3 * sizes, 5) == 0


@pytest.mark.parametrize(("cores", "used"), [(4, True), (2, False), (8, False)])
def test_elapsed_time_is_compared_only_on_as_many_cores(cores, used):
    earlier = [computing(length_s, cores=4) for length_s in (10, 11)]
    likelihoods = compared(computing(10, cores=cores), 0.5, earlier).likelihoods
    assert any(one.family == "age" for one in likelihoods) == used


runs = st.tuples(st.floats(1, 1e6), st.sampled_from([0, 1, 2e3, 1e9, 1.001e9, 1e12]))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(runs, min_size=2, max_size=7), runs)
def test_any_lengths_and_sizes_give_weights_that_are_numbers(earlier, job):
    earlier = [computing(*run, logs=True) for run in earlier]
    for one in compared(computing(*job, logs=True), 0.5, earlier).likelihoods:
        assert np.isfinite([one.weight, *one.features, one.density.sum()]).all()
