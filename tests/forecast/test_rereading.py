from lastlap.forecast.evidence import Evidence
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.sources.inputs import SourceInputs
from lastlap.forecast.sources.lastphase import LastPhaseAnswer
from tests.paced import SILENT, paced

WRAPPING_UP = Forecaster(classify=lambda jobs: [LastPhaseAnswer.of(None, 0.9)] * len(jobs))


def forecast(epochs, age_s):
    """Of a first run that takes 25 s to go through its input."""
    evidence = Evidence.of(paced(100, reads_until=0.25))
    (trace,) = evidence.parts
    read = trace.values[:, trace.channels.index("read-bytes")]
    read[:] = read[-1] * (trace.ages_s / 25).clip(max=epochs)
    inputs = SourceInputs(evidence=evidence.until(age_s), runs=[], history=SILENT)
    return WRAPPING_UP.assess([inputs])[0].forecast()


def test_input_that_is_read_again_each_epoch_is_not_progress():
    again, once = forecast(epochs=4, age_s=29), forecast(epochs=1, age_s=26)
    assert (again.quantiles_s, again.last_phase) == ((), "cannot say")
    assert "reads on past its furthest position" in again.doubt
    assert once.quantiles_s and once.last_phase == "yes"
