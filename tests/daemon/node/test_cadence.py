import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.daemon.node import cadence

CRUISE_S, OLD_S = 30.0, 9000.0
PAUSE_S = cadence.pause_s(OLD_S, CRUISE_S, 0.0)


@pytest.mark.parametrize(
    ("age_s", "cruise_s", "cost_s", "pause_s"),
    [(2, 30, 0, 0), (40, 30, 0, 9), (9000, 30, 0, 29), (9000, 0, 0, 0), (9000, 0, 0.5, 9)],
)
def test_young_jobs_pause_less_and_costly_ones_more(age_s, cruise_s, cost_s, pause_s):
    assert cadence.pause_s(age_s, cruise_s, cost_s) == pytest.approx(pause_s)


def test_the_configured_share_of_jobs_is_sampled_throughout():
    assert 150 < sum(cadence.is_sampled_throughout(str(n), 0.02) for n in range(10_000)) < 250


@pytest.mark.parametrize(
    ("age_s", "cruise_s", "hold_s"), [(50, 30, 0.5), (9000, 30, 5), (9000, 600, 5), (9000, 0, 0)]
)
def test_a_window_waits_little_beside_its_jobs_age_and_the_cruise(age_s, cruise_s, hold_s):
    assert cadence.hold_s(age_s, cruise_s) == pytest.approx(hold_s)


@given(st.lists(st.floats(0, CRUISE_S), min_size=2, max_size=6), st.floats(0, 0.1))
def test_cruising_jobs_fall_into_step_and_none_waits_much_longer_for_it(firsts, late_s):
    common, starts = cadence.CommonStart(CRUISE_S), list(firsts)
    while (start := min(starts)) < 5 * CRUISE_S:
        now = start + cadence.WINDOW_S + late_s
        due = starts[starts.index(start)] = common.due(now, OLD_S, PAUSE_S)
        assert now < due <= now + PAUSE_S + 1.21
    assert max(starts) == pytest.approx(min(starts))


def test_a_job_that_follows_another_keeps_its_own_times():
    common = cadence.CommonStart(CRUISE_S)
    common.due(0.0, OLD_S, PAUSE_S)
    assert common.due(707.0, OLD_S, PAUSE_S) == pytest.approx(707.0 + PAUSE_S)


@pytest.mark.parametrize(("age_s", "pause_s"), [(300.0, PAUSE_S), (OLD_S, 9.0), (OLD_S, 60.0)])
def test_a_young_or_costly_job_keeps_its_own_times(age_s, pause_s):
    common = cadence.CommonStart(CRUISE_S)
    common.due(0.0, OLD_S, PAUSE_S)
    assert common.due(7.0, age_s, pause_s) == 7.0 + pause_s
