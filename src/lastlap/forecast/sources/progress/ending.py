"""Turns the time that a job's steps still need into the chance of each share of its run done."""

import numpy as np

from lastlap.forecast.likelihood import EDGE_RATIOS, SHARES, Likelihood, student
from lastlap.forecast.sources.progress.rate import StepsLeft
from lastlap.forecast.trace import Floats


def _errors(count: int, reach: float) -> tuple[Floats, Floats]:
    """Errors in standard deviations, closest together near zero, and the chance of each."""
    even = np.linspace(-reach, reach, count)
    chances = student(np.square(np.sinh(even)).astype(np.float32)) * np.cosh(even)
    return np.sinh(even), chances / chances.sum()


_STEP_ERRORS, _STEP_CHANCES = _errors(41, 3.0)
_AFTER_ERRORS, _AFTER_CHANCES = _errors(21, 2.2)
_CHANCES = np.outer(_STEP_CHANCES, _AFTER_CHANCES).ravel()
#: The work after the last step, as a share of the run, where no earlier run has shown it.
_AFTER_SHARE, _AFTER_SIGMA = 0.006, 1.2
#: Where one has: the least that is allowed for, and the spread of ln(true / earlier).
_LEAST_AFTER_SHARE, _KNOWN_AFTER_SIGMA = 0.004, 0.9


def ending_chances(steps: StepsLeft, moved_s: float, after_s: float | None, age_s: float) -> Floats:
    """They sum to the chance that such a job would still be running."""
    steps_s = steps.median_s * np.exp(min(steps.log_sigma, 2.0) * _STEP_ERRORS)
    run_s = moved_s + steps.median_s
    if after_s is None:
        afters_s = _AFTER_SHARE * run_s * np.exp(_AFTER_SIGMA * _AFTER_ERRORS)
    else:
        usual_s = after_s + _LEAST_AFTER_SHARE * run_s
        afters_s = usual_s * np.exp(_KNOWN_AFTER_SIGMA * _AFTER_ERRORS)
    ratios = (moved_s + np.add.outer(steps_s, afters_s).ravel()) / age_s - 1
    bins = (EDGE_RATIOS.searchsorted(ratios) - 1).clip(0, len(SHARES) - 1)
    return np.asarray(np.bincount(bins, _CHANCES * (ratios > 0), len(SHARES)), dtype=np.float64)


def upper_bound(chances: Floats) -> Likelihood:
    """That the job ends no later than those chances say."""
    later = chances[::-1].cumsum()[::-1] / chances.sum()
    return Likelihood(kind="bound", family="progress", density=later.astype(np.float32)[None])
