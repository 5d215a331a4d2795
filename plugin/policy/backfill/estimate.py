"""Which runtime the scheduler should plan with. An estimate is never a limit, and kills nothing."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from lastlap.core.durations import format_duration
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.core.rules import JobRules

#: The chance that a running job ends within the estimate that replaces one that it has outlived.
_OUTLIVED_LEVEL = 0.95
# A revision buys at least this much, so that a job is revised only a few times.
_LEAST_STEP_S = 60.0
_LEAST_GROWTH = 1.2


@dataclass(frozen=True, kw_only=True)
class BackfillSettings:
    """How bold the estimates are."""

    #: The chance that a waiting job ends within its estimate; one of a forecast's `LEVELS`.
    level: float = 0.5
    #: Once a job has waited this long, waiting jobs get no estimates until it has started.
    guard_wait_s: float = 60 * 3600.0
    #: Estimates round up to this: a minute under Slurm.
    unit_s: float = 1.0


@dataclass(frozen=True)
class Estimate:
    """A total runtime to plan with. `None` means the job's limit: withdraw any earlier estimate."""

    runtime_s: float | None
    reason: str


def excluded(job: Job, rules: JobRules) -> bool:
    """Slurm tells a program that stops by its own clock that the estimate is its end."""
    return bool(job.firm or rules.self_timed or rules.unsure or rules.backfill == "off")


def starving(waiting: Iterable[Job], now: float, settings: BackfillSettings) -> Job | None:
    """The eligible job that has waited longest, if that is too long. A held one does not count."""
    due = now - settings.guard_wait_s
    overdue = (
        job for job in waiting if job.eligible and job.submit is not None and job.submit < due
    )
    return min(overdue, key=lambda job: job.submit or 0.0, default=None)


def estimate(
    job: Job, forecast: Forecast, settings: BackfillSettings, starved: Job | None = None
) -> Estimate:
    """The estimate for a waiting job, given what `starving` found."""
    if starved is not None:
        return Estimate(
            None,
            f"Job {starved.id} has waited over {format_duration(settings.guard_wait_s)}, "
            "so estimates are suspended until it starts.",
        )
    likely_s = forecast.remaining_s(settings.level)
    if likely_s is None:
        return Estimate(None, f"There is no forecast: {forecast.doubt or 'nothing is known'}.")
    return _within_limit(job, likely_s, settings, f"has a {settings.level:.0%} chance of ending")


def revise(
    job: Job, forecast: Forecast, settings: BackfillSettings, lead_s: float = 0.0
) -> Estimate | None:
    """A longer estimate for a running job that outlives its own within `lead_s`, else `None`.

    A job that started without an estimate stays without. In replays, giving it one undid much
    of the guard's work: the gap before the starved job looked too short to fill.
    """
    planned_s = job.estimate_s
    if planned_s is None or job.elapsed_s + lead_s < planned_s:
        return None
    remaining_s = forecast.remaining_s(_OUTLIVED_LEVEL)
    if remaining_s is None:
        return Estimate(None, "It has outlived its estimate, and there is no newer forecast.")
    age_s = max(job.elapsed_s, planned_s)
    total_s = max(job.elapsed_s + remaining_s, age_s + _LEAST_STEP_S, age_s * _LEAST_GROWTH)
    return _within_limit(job, total_s, settings, "has outlived its estimate and should end")


def _within_limit(job: Job, runtime_s: float, settings: BackfillSettings, claim: str) -> Estimate:
    if job.limit_s is None:
        return Estimate(None, "It has no limit for an estimate to shorten.")
    if runtime_s < job.limit_s:
        # Never zero, which crashes the PBS scheduler.
        runtime_s = max(1, math.ceil(runtime_s / settings.unit_s)) * settings.unit_s
    limit = format_duration(job.limit_s)
    if not runtime_s < job.limit_s:
        return Estimate(None, f"It may need its whole limit of {limit}.")
    within = format_duration(runtime_s)
    return Estimate(runtime_s, f"It {claim} within {within}; its limit is {limit}.")
