import numpy as np
import pytest

from lastlap.core.jobs import Job
from lastlap.daemon.controller.ingest.readings import NodeReadings
from lastlap.forecast.thinning import NEWEST, PAST, ThinnedTrace
from lastlap.forecast.trace import Trace
from tests.daemon.controller.site import windows_of
from tests.shipped import shipped_profile


@pytest.mark.parametrize("app", ["xz", "gromacs"])
def test_a_recording_is_thinned_as_the_controller_thins_its_windows(app):
    profile = shipped_profile(app)
    recorded, live = ThinnedTrace(Trace.of(profile.series[0])), NodeReadings("n1", "1", 0.0, 0.0)
    for window in windows_of(profile, Job(id="1", raw_id="1", state="running", uid=0), 0.0):
        live.add(window, window.ages_s[0], window.ages_s[-1], 0.0)
        held = recorded.until(window.ages_s[-1])
        np.testing.assert_equal(held.ages_s, live.trace().ages_s)
        np.testing.assert_equal(held.values, live.trace().values)
    assert len(held) == PAST + NEWEST < len(profile.series[0].ages_s)


def test_between_windows_it_ends_with_the_newest_readings_and_nothing_later():
    trace = Trace.of(shipped_profile("xz").series[0])
    recorded = ThinnedTrace(trace)
    for age_s in trace.ages_s:
        newest_s = trace.until(age_s).ages_s[-NEWEST:]
        np.testing.assert_equal(recorded.until(age_s).ages_s[-NEWEST:], newest_s)
