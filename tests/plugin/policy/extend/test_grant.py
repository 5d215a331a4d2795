import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.config.hook import ExtendConfig
from lastlap.core.durations import Cap
from lastlap.core.forecasts import Forecast
from lastlap.plugin.policy.extend.grant import extension
from tests.plugin.stage import needs

HOUR = {"elapsed_s": 3500, "limit_s": 3600, "requested_s": 3600, "unit_s": 60}


@pytest.mark.parametrize(
    ("forecast", "action", "cause"),
    [
        (needs(200), "extend", "forecast"),
        (needs(20), "leave", "forecast"),
        (needs(7200), "refuse", "forecast"),
        (needs(200, activity="stalled"), "refuse", "stalled"),
        (Forecast(doubt="it is new"), "refuse", "unknown"),
    ],
)
def test_only_a_job_that_more_time_would_save_gets_it(forecast, action, cause):
    grant = extension(forecast, ExtendConfig(), **HOUR)
    assert (grant.action, grant.cause, grant.grant_s > 0) == (action, cause, action == "extend")


def test_grace_is_for_jobs_with_no_forecast_and_not_for_hopeless_ones():
    settings = ExtendConfig(on_unknown="grace")
    assert extension(Forecast(activity="idle"), settings, **HOUR)[:3] == ("extend", 180, "grace")
    assert extension(needs(7200), settings, **HOUR).action == "refuse"


def test_a_cap_below_one_unit_refuses_and_says_so():
    grant = extension(
        needs(20), ExtendConfig(), elapsed_s=50, limit_s=60, requested_s=60, unit_s=60
    )
    assert (grant.action, grant.cause) == ("refuse", "cap")
    assert "cap is 15s, and the scheduler cannot add less than 1m" in grant.reason


def test_no_extension_is_spent_on_what_the_sites_own_grace_covers():
    assert extension(needs(200), ExtendConfig(), grace_s=600, **HOUR).action == "leave"


@given(
    unit_s=st.sampled_from([0.01, 1, 60]),
    requested=st.integers(1, 10_000),
    had=st.integers(0, 500),
    percent=st.integers(0, 300),
    share=st.floats(0, 2),
    grace=st.booleans(),
)
def test_a_grant_is_whole_units_within_the_cap(unit_s, requested, had, percent, share, grace):
    requested_s, limit_s = requested * unit_s, (requested + had) * unit_s
    settings = ExtendConfig(max_extension=Cap(f"{percent}%"), on_unknown="grace")
    forecast = Forecast() if grace else needs(share * requested_s)
    grant_s = extension(
        forecast,
        settings,
        elapsed_s=limit_s,
        limit_s=limit_s,
        requested_s=requested_s,
        unit_s=unit_s,
    ).grant_s
    assert grant_s / unit_s == pytest.approx(round(grant_s / unit_s))
    assert not grant_s or limit_s + grant_s <= requested_s * (1 + percent / 100) + 1e-6
