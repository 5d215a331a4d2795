"""Which waiting job to put first, so that it starts on cores that stand idle for another."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from lastlap.core.jobs import Job

#: The levels for a lifted job's runtime, and for the time left to the jobs that keep the gap open.
LIFT_LEVEL = 0.65
GAP_LEVEL = 0.5


class Fit(NamedTuple):
    job: Job
    runtime_s: float
    #: How long the cores should stay idle.
    gap_s: float


def job_to_lift(fits: Iterable[Fit], affords: Callable[[Job, float], bool]) -> Fit | None:
    """The shortest that fits by its forecast but not by its limit, and whose budgets can pay."""
    short = (fit for fit in fits if fit.runtime_s <= fit.gap_s < (fit.job.limit_s or 0))
    ordered = sorted(short, key=lambda fit: fit.runtime_s)
    return next((fit for fit in ordered if affords(fit.job, fit.runtime_s)), None)
