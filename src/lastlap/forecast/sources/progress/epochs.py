"""Sets a training's epochs against the number that earlier runs went on to.

This serves scripts that never print their total, and those that stop early.
"""

from collections.abc import Sequence

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.likelihood import Answer, Outright, total_time_likelihood
from lastlap.forecast.sources.pace.runs import FEWEST_RUNS, STAGES, PaceRun
from lastlap.forecast.sources.progress.ending import ending_chances
from lastlap.forecast.sources.progress.rate import StepsLeft
from lastlap.forecast.trace import Trace

#: The spread of ln(true / estimated) time to the last epoch, if the number of epochs is the same.
_SIGMA = 0.15
#: A run that reached this epoch so much sooner or later, as a log, probably had other settings.
_OTHER_SETTINGS, _LEAST_LIKENESS = 0.3, 0.1
#: Runs whose ends differ by less than this, as a log, agree.
_AGREEMENT = 0.15


def by_epochs(trace: Trace, runs: Sequence[PaceRun]) -> Answer | None:
    """`None` unless earlier runs have come as far."""
    epochs, moved_s = (float(trace.column(name)[-1]) for name in ch.EPOCH_CHANNELS)
    age_s = float(trace.ages_s[-1])
    if not (epochs >= 1 and 0 < moved_s <= age_s):
        return None
    reached = [(run, stage) for run in runs if (stage := _stage(run, epochs))]
    if len(reached) < FEWEST_RUNS:
        return None
    stages = np.array([stage for _, stage in reached])
    lengths_s = np.array([run.length_s for run, _ in reached])
    gaps = np.log(stages * lengths_s / moved_s) / _OTHER_SETTINGS
    likeness = _LEAST_LIKENESS + np.exp(-(gaps**2) / 2)
    each = np.array(
        [
            ending_chances(StepsLeft(moved_s * (1 / stage - 1), _SIGMA, 0.0), moved_s, None, age_s)
            for stage in stages
        ]
    )
    # The chance that a run ends as an earlier one did is the share of them that had a like one.
    agrees = (np.abs(np.log(stages[:, None] / stages)) < _AGREEMENT).sum(axis=1) > 1
    known = float(likeness @ agrees / (likeness.sum() + likeness.mean()))
    chances = likeness @ each / likeness.sum()
    running = float(chances.sum())
    if not (known and running):
        return None
    certainty = known * running / (known * running + (1 - known) * 0.5)
    total_s = max(float(np.exp(np.average(np.log(moved_s / stages), weights=likeness))), age_s)
    return Answer(
        (total_time_likelihood("bound", age_s, total_s, 1.0, "progress"),),
        f"its {epochs:,.0f} epochs are compared with those of {len(reached)} finished runs",
        suffices=certainty > 0.5,
        outright=Outright(chances / running, certainty),
    )


def _stage(run: PaceRun, epochs: float) -> float | None:
    """The share of that run which had passed when it came to this epoch."""
    if ch.EPOCHS not in run.names:
        return None
    curve = run.curves[run.names.index(ch.EPOCHS)]
    # The curve is drawn straight between readings, so a step is halfway up when it happened.
    after = int(curve.searchsorted(epochs - 0.5))
    if not 0 < after < len(curve):
        return None
    between = slice(after - 1, after + 1)
    return float(np.interp(epochs - 0.5, curve[between], STAGES[between]))
