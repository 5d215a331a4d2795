"""The last-phase source: do a job's newest samples look like its wrap-up?"""

from typing import TYPE_CHECKING

import numpy as np

from lastlap.forecast.evidence import Abstention
from lastlap.forecast.likelihood import SHARES, WIDTH_LOG_PRIOR, Answer, Likelihood, at_widths
from lastlap.forecast.rereading import reads_again
from lastlap.forecast.sources.lastphase.classify import LastPhaseAnswer, LastPhaseModels
from lastlap.forecast.sources.lastphase.windows import STRATEGIES, Strategy

if TYPE_CHECKING:
    from lastlap.forecast.sources.inputs import SourceInputs

__all__ = ["STRATEGIES", "LastPhaseAnswer", "LastPhaseModels", "Strategy"]

NAME = "last phase"
#: Where the last phase usually begins.
_WRAP_UP = 1 / (1 + np.exp((0.9 - SHARES) / 0.025))


def answer(inputs: "SourceInputs") -> Answer | Abstention:
    phase = inputs.phase
    if isinstance(phase, Abstention):
        return phase
    if phase.model != "own" and reads_again(inputs.evidence.whole):
        return Abstention("it seems to reread its input, which misleads the general model")
    likelihood = Likelihood(
        kind="phase",
        density=at_widths((phase.probability - _WRAP_UP) / 0.5),
        log_prior=WIDTH_LOG_PRIOR,
        weight=0.5,
        features=(phase.probability, abs(2 * phase.probability - 1)),
    )
    # The general classifier is wrong too often to be believed alone.
    suffices = phase.verdict == "yes" and phase.model == "own"
    return Answer((likelihood,), phase.says, suffices, phase.verdict)
