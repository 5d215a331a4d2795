"""Carries a job that will not finish to its next checkpoint, and tells when it has got there."""

from lastlap.core.checkpoints import GUESS_CHANCE
from lastlap.core.decisions import Decision
from lastlap.core.durations import format_duration
from lastlap.core.jobs import Job
from lastlap.plugin.policy.context import CycleContext
from lastlap.plugin.policy.extend.cost_benefit import SAFE
from lastlap.plugin.policy.extend.grant import Grant, covering_units, whole_units

CAUSE = "checkpoint"
#: A job with more of a chance than this to finish in the time that it has keeps all of it.
_MAY_FINISH = 0.05


def instead_of(context: CycleContext, job: Job, verdict: Grant) -> Grant:
    """For a job that gets no time to finish: all that its next checkpoint takes, or nothing."""
    forecast, unit_s = context.forecast(job), context.snapshot.unit_s
    found, deadline_s = forecast.checkpoints, _deadline_s(context, job, job.limit_s)
    if (
        verdict.action == "extend"
        or found is None
        or found.next_s is None
        or found.next_s <= deadline_s
        or (forecast.resting and not found.writing)
        or (forecast.chance_within(deadline_s - job.elapsed_s) or 0.0) >= SAFE
        or _has_arrived(context, job)
        or not _is_worth_waiting(context, job, deadline_s)
    ):
        return verdict
    grant_s = covering_units(found.next_s - deadline_s, unit_s)
    bound = min(verdict.bounds, key=lambda each: each.room_s)
    due = f"Its next checkpoint should be complete {format_duration(found.next_s - deadline_s)}"
    if whole_units(bound.room_s, unit_s) < grant_s:
        reason = f"{due} after its time is up, but {bound.why}."
        refusal = verdict._replace(cause=bound.cause, reason=reason)
        return verdict if verdict.action == "leave" else refusal
    saved = format_duration(deadline_s - found.last_s)
    reason = f"{due} after its time is up. Waiting for it saves {saved} of work."
    return Grant("extend", grant_s, CAUSE, reason, bounds=verdict.bounds)


def is_awaited(context: CycleContext, job: Job) -> bool:
    """Whether ending the job now could cost a checkpoint that is promised, near or under way."""
    if grants(context, job) and not _has_arrived(context, job):
        return True
    found = context.forecast(job).checkpoints
    if found is None:
        return False
    in_time = found.next_s is not None and found.next_s <= _deadline_s(context, job, job.limit_s)
    return found.writing or (in_time and _is_worth_waiting(context, job, job.elapsed_s))


def why_spare(context: CycleContext, job: Job) -> str | None:
    """Why the rest of the time that it got for a checkpoint is of no use, if it is not."""
    forecast = context.forecast(job)
    chance = forecast.chance_within(_deadline_s(context, job, job.limit_s) - job.elapsed_s)
    if (
        not _has_arrived(context, job)
        or is_awaited(context, job)
        or (chance or 0.0) > _MAY_FINISH
        or forecast.last_phase == "yes"
    ):
        return None
    return "It has written the checkpoint that it was extended for, so the rest is taken back."


def grants(context: CycleContext, job: Job) -> list[Decision]:
    """Those for a checkpoint, unless it has been given time for another reason since."""
    standing = context.record(job).in_effect("extend")
    others = [at + 1 for at, grant in enumerate(standing) if grant.cause != CAUSE]
    return standing[max(others, default=0) :]


def _has_arrived(context: CycleContext, job: Job) -> bool:
    """Time is given only over half a period after a checkpoint, so a later one is the next."""
    found, given = context.forecast(job).checkpoints, grants(context, job)
    if found is None or not given:
        return False
    return found.last_s > _deadline_s(context, job, given[0].before_s) - found.period_s / 2


def _is_worth_waiting(context: CycleContext, job: Job, from_s: float) -> bool:
    """Whether the next checkpoint saves more than it costs to keep the job on from that age."""
    forecast = context.forecast(job)
    if (found := forecast.checkpoints) is None or found.next_s is None:
        return False
    restarts = 1.0 if forecast.restart_point else GUESS_CHANCE
    cost_s = max(context.config.extend.waste_cost, 1.0) * (found.next_s - from_s)
    return restarts * (from_s - found.last_s) > cost_s


def _deadline_s(context: CycleContext, job: Job, limit_s: float | None) -> float:
    """The age at which the scheduler may end it under that limit."""
    return (limit_s or 0.0) + context.grace_s(job)
