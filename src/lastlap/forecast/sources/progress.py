"""The progress source: how far along does the job say that it is?"""

from lastlap.core.channels import PROGRESS
from lastlap.forecast.evidence import Abstention
from lastlap.forecast.likelihood import Answer
from lastlap.forecast.sources.extrapolation import extrapolate, joined
from lastlap.forecast.sources.inputs import SourceInputs

NAME = "progress"
_LEAST_RISE = 0.0005


def answer(inputs: SourceInputs) -> Answer | Abstention:
    trace, (likelihoods, runs) = inputs.evidence.whole, inputs.comparison
    return joined(
        [one for one in likelihoods if one.family == "progress"],
        f"its printed progress is set against {len(runs)} finished runs'",
        extrapolate(
            trace.ages_s, trace.column(PROGRESS), "progress", "printed progress", _LEAST_RISE
        ),
    )
