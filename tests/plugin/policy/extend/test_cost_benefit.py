from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.forecasts import LEVELS, Forecast
from lastlap.plugin.policy.end import hopeless
from lastlap.plugin.policy.extend.cost_benefit import expected_gain
from tests.plugin.stage import needs

LIMITS = {"elapsed_s": 980, "limit_s": 1000, "requested_s": 1000, "room_s": 250, "step_s": 50}
forecasts = st.lists(st.floats(0, 1e4), min_size=len(LEVELS), max_size=len(LEVELS)).map(
    lambda seconds: Forecast(quantiles_s=tuple(sorted(seconds)), activity="working")
)


def grant(forecast, waste_cost=1.0, **changes):
    return expected_gain(forecast, waste_cost=waste_cost, **LIMITS | changes).grant_s


def test_a_job_that_needs_a_little_more_gets_a_step():
    assert grant(needs(50)) == 50


def test_a_job_that_surely_needs_several_steps_gets_them_at_once():
    assert 150 < grant(needs(220)) < 200


def test_a_job_far_from_its_end_and_one_that_will_make_it_get_nothing():
    assert grant(needs(1000)) == grant(needs(5)) == 0


def test_the_reason_sets_the_need_against_the_time_left_and_the_offer():
    granted, refused = (expected_gain(needs(s), waste_cost=1, **LIMITS).reason for s in (60, 1200))
    offer = "more and has 20s left. With up to 4m10s extra, its chance of finishing is"
    assert granted == f"It needs about 1m {offer} 99%."
    assert refused == f"It needs about 20m {offer} only 0%."


def test_a_stalled_job_gets_nothing_however_close_it_seems():
    assert grant(needs(50, activity="stalled")) == 0


def test_a_generous_cap_does_not_make_a_likely_rescue_look_costly():
    split = Forecast(quantiles_s=tuple(60.0 if level < 0.6 else 1e7 for level in LEVELS))
    assert grant(split, room_s=1e6) == 50


def test_only_a_forecast_can_call_a_job_hopeless():
    assert hopeless(needs(1000), 250)
    assert hopeless(needs(240), 250) is None
    assert hopeless(Forecast(doubt="no data"), 250) is None
    assert hopeless(needs(1000, last_phase="yes"), 250) is None


@given(forecasts, st.floats(0, 1000), st.floats(0, 100))
def test_a_grant_never_passes_the_room(forecast, room_s, waste_cost):
    assert 0 <= grant(forecast, waste_cost, room_s=room_s) <= room_s


@given(forecasts, st.floats(0, 50), st.floats(0, 50))
def test_a_higher_cost_of_waste_never_extends_more(forecast, cost, more):
    assert grant(forecast, cost + more) <= grant(forecast, cost)
