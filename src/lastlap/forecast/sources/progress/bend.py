"""Corrects a rate for steps that grow dearer or cheaper in the same way in every run."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lastlap.core.channels import PROGRESS
from lastlap.forecast.sources.pace.runs import STAGES, PaceRun
from lastlap.forecast.sources.progress.rate import StepsLeft

#: How far ln(later / earlier time for a step) differs between runs by chance.
_CHANCE = 0.15
#: A rate over a smaller share of the steps is too coarse to be found in an earlier run.
_LEAST_STRETCH = 0.05


def bent(steps: StepsLeft, runs: Sequence[PaceRun]) -> StepsLeft:
    """By the error that the same estimate would have had in those runs, as far as they agree."""
    errors = [error for run in runs if (error := _error(run, *steps.stretch)) is not None]
    if len(errors) < 2:
        return steps
    mean = float(np.mean(errors))
    doubt = (float(np.var(errors, ddof=1)) + _CHANCE**2) / len(errors)
    if mean**2 <= 3 * doubt:
        return steps
    shift = mean - 3 * doubt / mean
    sigma = float(np.hypot(steps.log_sigma, shift / (1 + len(errors))))
    return replace(steps, median_s=steps.median_s * float(np.exp(shift)), log_sigma=sigma)


def _error(run: PaceRun, first: float, last: float) -> float | None:
    """ln(time for a step after `last` / between the two shares), if its count was seen there."""
    if PROGRESS not in run.names or last - first < _LEAST_STRETCH:
        return None
    curve = np.fmax(run.curves[run.names.index(PROGRESS)], 0)
    rose = curve[1:] > curve[:-1]
    shares, stages = curve[1:][rose], STAGES[1:][rose]
    # A count that came in a few blocks shows when it was flushed, not how it rose.
    if 3 * len(shares) < len(STAGES) or shares[-1] < max(0.9, last + _LEAST_STRETCH):
        return None
    first = max(first, shares[0])
    if last - first < _LEAST_STRETCH:
        return None
    began, now, end = np.interp([first, last, shares[-1]], shares, stages).tolist()
    return float(np.log((end - now) / (shares[-1] - last) * (last - first) / (now - began)))
