import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.forecast.likelihood import SHARES
from lastlap.forecast.sources.pace.runs import STAGES
from lastlap.forecast.sources.pace.scaling import Regressors, ScalingModels

SIZE, CLOCK, WORK = range(3)
REGRESSORS = [Regressors(), Regressors(size=SIZE), Regressors(size=SIZE, clock=CLOCK)]


def laws_of(sizes, clocks, totals):
    curves = [
        [np.full(len(STAGES), size), clock * STAGES, total * STAGES]
        for size, clock, total in zip(sizes, clocks, totals, strict=True)
    ]
    return ScalingModels.fit(np.array(curves, dtype=float), tuple(range(len(sizes))), REGRESSORS)


def likelihood(laws, size, clock, work):
    odds = np.exp(laws.log_odds[WORK] - laws.log_odds[WORK].max())
    fit = odds @ laws.fit_of(np.array([size, clock, work], dtype=float)).density[WORK]
    return fit / fit.max()


@pytest.mark.parametrize("power", [0, 1, 2])
def test_a_total_is_carried_over_by_the_power_of_size_that_earlier_runs_followed(power):
    sizes = np.array([10.0, 14, 20, 30])
    laws = laws_of(sizes, [9, 30, 11, 21], sizes**power)
    best = SHARES[likelihood(laws, 40, 15, 0.7 * 40**power).argmax()]
    assert best == pytest.approx(0.7, abs=0.03)


def test_a_counter_that_only_follows_the_clock_places_nothing():
    clocks = np.array([9.0, 30, 11, 21])
    fit = likelihood(laws_of([10, 14, 20, 30], clocks, 5 * clocks), 25, 15, 75)
    assert fit[SHARES > 0.4].min() > 0.5


def test_runs_that_disagree_leave_more_doubt_than_runs_that_agree():
    sizes, clocks = np.array([10.0, 14, 20]), [9, 30, 11]
    exact, loose = (
        (likelihood(laws_of(sizes, clocks, sizes * off), 16, 15, 10) > 0.2).sum()
        for off in (1, np.array([1.3, 0.8, 1]))
    )
    assert 3 * exact < loose


amounts = st.floats(1e-3, 1e15)


@given(
    st.lists(st.tuples(amounts, amounts, amounts), min_size=2, max_size=5),
    st.tuples(amounts, amounts, amounts | st.just(0.0)),
)
def test_any_runs_and_any_job_give_finite_fits(runs, job):
    fits = laws_of(*zip(*runs, strict=True)).fit_of(np.array(job)).density
    assert np.isfinite(fits).all() and (fits >= 0).all()
