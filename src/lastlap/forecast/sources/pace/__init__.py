"""The pace source: how far along were earlier runs of this program at this much work?"""

from typing import TYPE_CHECKING

import numpy as np

from lastlap.core.channels import INPUT_BYTES, INPUT_OFFSET
from lastlap.forecast.evidence import Abstention
from lastlap.forecast.likelihood import Answer
from lastlap.forecast.rereading import reads_again
from lastlap.forecast.sources.extrapolation import extrapolate, joined

if TYPE_CHECKING:
    from lastlap.forecast.sources.inputs import SourceInputs

NAME = "pace"
#: An offset also creeps while a program only reads headers.
_LEAST_RISE = 0.02


def answer(inputs: "SourceInputs") -> Answer | Abstention:
    trace, (likelihoods, runs, outlived) = inputs.evidence.whole, inputs.comparison
    app, size = inputs.evidence.app or "its program", trace.column(INPUT_BYTES)[-1]
    read = trace.column(INPUT_OFFSET) / (size if size > 0 else np.nan)
    offset = extrapolate(trace.ages_s, read, "offset", "position in its input", _LEAST_RISE)
    if isinstance(offset, Answer) and reads_again(trace):
        offset = Abstention("it seems to reread its input, so its position is not its progress")
    if not runs and isinstance(offset, Abstention):
        offset = Abstention(f"fewer than two runs of {app} have finished, and {offset.reason}")
    if any(one.family == "offset" for one in likelihoods):
        offset = Abstention("earlier runs show what its position in its input means")
    says = f"its work is compared with {len(runs)} finished runs of {app}"
    if outlived:
        says += ", but it has outlived them all, and its size does not explain that"
    return joined([one for one in likelihoods if one.family != "progress"], says, offset)
