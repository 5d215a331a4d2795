"""Whether to end a job that is past its owner's walltime and clearly not near its end."""

import math

from lastlap.core.durations import format_duration
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.plugin.policy.context import CycleContext, IntentGroup
from lastlap.plugin.policy.extend import checkpoint
from lastlap.plugin.policy.extend.grant import whole_units

#: A job is clearly not near its end if its chance is at most this.
_HOPELESS = 0.05


def hopeless(forecast: Forecast, within_s: float) -> str | None:
    """Why the job is clearly not going to end within that time, or `None` if it might."""
    chance = forecast.chance_within(within_s)
    if chance is None or forecast.last_phase == "yes" or chance > _HOPELESS:
        return None
    return (
        f"It needs about {format_duration(forecast.remaining_s() or 0.0)} more, with a "
        f"{chance:.0%} chance of finishing within {format_duration(max(within_s, 0.0))}."
    )


def overdue(job: Job) -> bool:
    return job.requested_s is not None and job.elapsed_s > job.requested_s


def _may_end(context: CycleContext, job: Job) -> bool:
    """Whether readings were taken after its owner's walltime, and nobody has promised it more."""
    ran_s, rules = context.forecast(job).ran_s, context.rules_for(job)
    return (
        overdue(job)
        # A jump of the time of day ages every job in the scheduler's eyes, but not in its nodes'.
        and (ran_s or 0.0) > (job.requested_s or 0.0)
        and job.leader is None
        # Such a program is far from its natural end while it writes its last checkpoint.
        and not (rules.self_timed or rules.unsure)
        and not context.record(job).gifted
        and not checkpoint.is_awaited(context, job)
    )


def ending(context: CycleContext, job: Job) -> IntentGroup:
    if not _may_end(context, job):
        return []
    snapshot, record = context.snapshot, context.record(job)
    requested_s, limit_s = job.requested_s or 0.0, job.limit_s or 0.0
    left_s, grace_s = limit_s - job.elapsed_s, snapshot.partition(job).grace_s
    observed = context.observed(job, "end")
    # A limit at or below the time run ends the job as TIMEOUT, which workflow managers retry on.
    lowered_s = max(requested_s, whole_units(job.elapsed_s, snapshot.unit_s))
    forecast = context.forecast(job)
    # The warning signal has moved with the limit, and would now come together with the kill.
    awaits_warning = job.signal_s or forecast.chained or forecast.traps_warning
    taking_back = left_s > 0 and lowered_s < limit_s and not awaits_warning
    cancelling = (
        context.config.end.cancel and "cancel" in snapshot.abilities and -grace_s < left_s <= 0
    )
    action = "end" if taking_back else "cancel"
    if (
        not (taking_back or cancelling)
        or not context.may(job, action)
        or record.has(action, observed)
    ):
        return []
    if math.isinf(grace_s):
        within_s = max(left_s, 0.0) + context.config.end.near.of(requested_s)
    else:
        room_s = 0.0 if record.in_effect("end") else max(context.cap(job).room_s, 0.0)
        within_s = left_s + grace_s + snapshot.late_s + room_s
    cause, reason = "forecast", hopeless(forecast, within_s)
    # A checkpoint is a reason to take back our own time, but not the site's grace.
    if taking_back and checkpoint.grants(context, job):
        cause, reason = checkpoint.CAUSE, checkpoint.why_spare(context, job)
    if reason is None:
        return []
    intent = context.decide(
        job,
        action,
        reason,
        observed=observed,
        cause=cause,
        chance=forecast.chance_within(within_s),
        after_s=lowered_s if taking_back else limit_s,
    )
    return [intent]
