import numpy as np
import pytest
from msgspec.structs import replace

from lastlap.core.series import Series
from lastlap.forecast.sources.lastphase.window_stats import WindowStats
from lastlap.training.lastphase.reference_curves import RunCurves
from lastlap.training.lastphase.runs import prepare
from lastlap.training.lastphase.settings import DEFAULTS
from tests.simulated import simulated_run


def reader(size, speed=1.0):
    """Reads `size` megabytes evenly. Its speed varies from run to run, as a machine's does."""
    steady = simulated_run(samples=round(size / speed), wrap_up=None, input=str(size))
    ages_s = steady.series[0].ages_s
    rows = tuple((1000 * age_s, size * 1e6 * age_s / ages_s[-1], size * 1e6) for age_s in ages_s)
    series = Series("node", ("task-clock", "read-bytes", "input-bytes"), ages_s, rows)
    return prepare(replace(steady, series=(series,)), DEFAULTS)


@pytest.mark.parametrize(
    ("known", "size", "speed"),
    [((100, 150), 100, 0.7), ((100, 150), 300, 1.2), ((100,), 200, 1.0)],
    ids=["a known input on a slow day", "a larger input", "from a single input"],
)
def test_work_done_places_a_run_whatever_its_size_and_speed(known, size, speed):
    runs = [reader(one, pace) for one in known for pace in (0.95, 1.05)]
    reference = RunCurves(runs, ("task-clock", "read-bytes")).reference(range(len(runs)))
    run = reader(size, speed)
    error = (
        reference.place(WindowStats.of(run.windows))[:, 0] - run.moments_s / run.profile.duration_s
    )
    assert np.median(np.abs(error)) < 0.04
