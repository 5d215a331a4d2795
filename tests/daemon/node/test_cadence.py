import math
import subprocess
import sys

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


@given(st.floats(0, 1e7), st.floats(0, 1))
def test_cruising_jobs_fall_into_step_and_none_waits_much_longer_for_it(now, phase):
    due = cadence.common_start(now, PAUSE_S, CRUISE_S, phase)
    assert now < due <= now + PAUSE_S + 1.21
    assert math.remainder(due / CRUISE_S - phase, 1) == pytest.approx(0, abs=1e-6)
    after = cadence.common_start(due + cadence.WINDOW_S, PAUSE_S, CRUISE_S, phase)
    assert after - due == pytest.approx(CRUISE_S)


@pytest.mark.parametrize("pause_s", [9.0, 60.0])
def test_a_young_or_costly_job_keeps_its_own_times(pause_s):
    assert cadence.common_start(7.0, pause_s, CRUISE_S) == 7.0 + pause_s


def test_daemons_that_start_together_do_not_report_together():
    start = "from lastlap.daemon.node.cadence import *; print(common_start(0, 29, 30))"
    assert len({subprocess.check_output([sys.executable, "-c", start]) for _ in range(2)}) == 2
