import pytest
from msgspec.structs import replace

from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.combiner import combiner_of
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.sources.inputs import SourceInputs
from lastlap.forecast.sources.lastphase import LastPhaseAnswer
from tests.paced import SILENT, forecast_at, paced

WRAPPING_UP = Forecaster(classify=lambda jobs: [LastPhaseAnswer.of(None, 0.9)] * len(jobs))


def forecast(epochs, age_s):
    """Of a first run that takes 25 s to go through its input."""
    evidence = Evidence.of(paced(100, reads_until=0.25))
    (trace,) = evidence.parts
    read = trace.values[:, trace.channels.index("read-bytes")]
    read[:] = read[-1] * (trace.ages_s / 25).clip(max=epochs)
    inputs = SourceInputs(evidence=evidence.until(age_s), runs=[], history=SILENT)
    return WRAPPING_UP.assess([inputs])[0].forecast()


def training(epochs):
    profile = paced(25 * epochs, speed=1e6 / epochs, reads_until=1 / epochs)
    (trace,) = Evidence.of(profile).parts
    trace.values[:, trace.channels.index("read-bytes")] = 1e6 * trace.ages_s
    trace.values[:, trace.channels.index("write-bytes")] = 100 * trace.ages_s
    return replace(profile, series=(trace.series("job"),))


@pytest.mark.parametrize("age_s", [135, 160, 220])
def test_input_that_was_all_read_long_ago_does_not_end_a_job_with_more_epochs(age_s):
    combiner = combiner_of(load_bundle(shipped_bundle_path()))
    made = forecast_at(training(12), age_s / 300, [training(4)] * 3, combiner)
    assert (made.chance_within(age_s / 4) or 0) < 0.6


def test_input_that_is_read_again_each_epoch_is_not_progress():
    again, once = forecast(epochs=4, age_s=29), forecast(epochs=1, age_s=26)
    assert (again.quantiles_s, again.last_phase) == ((), "cannot say")
    assert "seems to reread its input" in again.doubt
    assert once.quantiles_s and once.last_phase == "yes"
