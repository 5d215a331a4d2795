"""Secures time for a job long before its limit, and gives it back if the evidence turns."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from lastlap.core.durations import format_duration
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.plugin.policy.context import CycleContext, IntentGroup
from lastlap.plugin.policy.end import hopeless
from lastlap.plugin.policy.extend import funding, offer
from lastlap.plugin.policy.extend.cost_benefit import is_worthwhile, rescued_share
from lastlap.plugin.policy.extend.give_back import give_back, lowest_limit_s, safe_limit_s
from lastlap.plugin.policy.extend.grant import Grant, covering_units, least_step_s, whole_units
from lastlap.plugin.policy.extend.near_limit import extensible
from lastlap.plugin.policy.reconcile import limit_before_estimate_s

#: The least chance that a job which overruns is saved by the time on offer. An early forecast is
#: wide, and time that is not taken now is seldom free later, while it can still be given back.
_SAVED = 0.25
#: The least chances to overrun and to be saved, once it is too late to give the time back.
_FINAL_OVERRUN, _FINAL_SAVED = 0.8, 0.5
#: The share of those rescues that a grant covers. Others will be planned right behind the job,
#: so a top-up cannot be counted on.
_COVERED = 0.975
#: A job keeps the time that it needs at this level. The gap to `_COVERED` keeps its limit steady.
_KEPT = 0.99
#: Early grants to one attempt, and returns from it, so that a wavering forecast costs few calls.
_MOST_CHANGES = 3


def candidates(context: CycleContext) -> list[Job]:
    """The running jobs that are far enough into their walltime."""
    settings = context.config.extend
    if not settings.early:
        return []
    return [
        job
        for job in context.running
        if job.requested_s
        and settings.early_from.of(job.requested_s) <= job.elapsed_s < job.requested_s
    ]


def will_overrun(context: CycleContext, job: Job) -> bool:
    """Whether its forecast alone speaks for a grant. This needs no budget and no bound."""
    forecast, left_s = context.forecast(job), offer.left_s(context, job)
    return can_be_saved(forecast, left_s, context.cap(job).room_s, *_least_chances(context, job))


def can_be_saved(
    forecast: Forecast, left_s: float, room_s: float, overrun: float, saved: float = _SAVED
) -> bool:
    """Whether it has at least these chances to overrun, and then to be saved by `room_s`."""
    in_time = forecast.chance_within(left_s)
    if in_time is None or forecast.resting or in_time > 1 - overrun:
        return False
    return rescued_share(forecast, left_s, room_s) >= saved


def _least_chances(context: CycleContext, job: Job) -> tuple[float, float]:
    overrun, saved = context.config.extend.early_confidence, _SAVED
    requested_s = job.requested_s or 0.0
    if lowest_limit_s(context, job) > requested_s:
        overrun, saved = max(overrun, _FINAL_OVERRUN), _FINAL_SAVED
    if (job.limit_s or 0.0) > requested_s:
        # Doubt about whether it needs any time at all was settled at its first grant.
        overrun = min(overrun, 0.5)
    return overrun, saved


def decide(context: CycleContext, jobs: Sequence[Job]) -> Iterator[IntentGroup]:
    """One group at most for each of `jobs`, which are among the `candidates`."""
    overrunning = [job for job in jobs if will_overrun(context, job)]
    wanting = {job.raw_id for job in overrunning}
    rest = [job for job in jobs if job.raw_id in context.records and job.raw_id not in wanting]
    for job in funding.best_first(context, overrunning) + rest:
        if group := decide_on(context, job):
            yield group


def decide_on(context: CycleContext, job: Job) -> IntentGroup:
    """An early grant, a return or nothing. A job that must wait is not refused, but asked again."""
    if (
        job.leader not in (None, job.raw_id)
        or not extensible(context, job)
        or limit_before_estimate_s(context, job)
    ):
        return []
    parts, record = context.parts(job), context.record(job)
    observed = any(context.observed(part, "extend") for part in parts)
    if observed and any(d.observed and d.action == "return" for d in record.decisions):
        return []
    if observed and record.would_have_s:
        parts = [replace(part, limit_s=record.would_have_s) for part in parts]
        return _return(context, replace(job, limit_s=record.would_have_s), parts, observed)
    if not will_overrun(context, job):
        return _return(context, job, parts, observed)
    if record.backing_off("extend", context.now, context.config.hook.cycle):
        return []
    grant = grant_for(context, job, parts, observed)
    return offer.intents(context, grant, parts, observed) if grant else []


def grant_for(
    context: CycleContext, job: Job, parts: Sequence[Job], observed: bool
) -> Grant | None:
    """All that the job needs, if the rules allow that now."""
    if (
        not will_overrun(context, job)
        or sum(d.early for d in context.record(job).in_effect("extend")) >= _MOST_CHANGES
        or offer.barred(context, job, parts)
    ):
        return None
    forecast, unit_s = context.forecast(job), context.snapshot.unit_s
    bounds = tuple(offer.bounds(context, parts, observed))
    room_s = whole_units(min(bound.room_s for bound in bounds), unit_s)
    left_s = offer.left_s(context, job)
    if not can_be_saved(forecast, left_s, room_s, *_least_chances(context, job)):
        return None
    need_s = covering_units(funding.need_s(forecast, left_s, room_s, _COVERED), unit_s)
    step_s = least_step_s(context.config.extend, job.requested_s or 0.0, unit_s)
    grant_s = min(max(need_s, step_s), room_s)
    # Unlike a step near the limit, it is all given at once, so all of it must be worth giving.
    if not _is_worth_holding(context, job, job.limit_s or 0.0, grant_s):
        return None
    # A budget that cannot pay for a whole array goes further on the sharper forecasts to come.
    tasks = context.array_sizes[job.array] if job.array else 1
    if tasks > 1 and any(b.cause == "budget" and b.room_s < grant_s * tasks for b in bounds):
        return None
    chance = forecast.chance_within(left_s + grant_s)
    reason = (
        f"It needs about {format_duration(forecast.remaining_s() or 0.0)} more and has "
        f"{format_duration(left_s)} left, so it is extended early by {format_duration(grant_s)}. "
        f"Its chance of finishing is then {chance:.0%}."
    )
    return Grant("extend", grant_s, "early", reason, chance, bounds)


def _is_worth_holding(context: CycleContext, job: Job, limit_s: float, extra_s: float) -> bool:
    """Whether this much time beyond that limit is expected to save more than it wastes."""
    forecast = context.forecast(job)
    left_s = offer.left_s(context, replace(job, limit_s=limit_s))
    rescued, waste_cost = rescued_share(forecast, left_s, extra_s), context.config.extend.waste_cost
    return is_worthwhile(rescued, forecast.at_risk_s(limit_s), extra_s, waste_cost)


def _return(context: CycleContext, job: Job, parts: Sequence[Job], observed: bool) -> IntentGroup:
    record, forecast = context.record(job), context.forecast(job)
    if (
        not any(d.early and (d.stands or observed) for d in record.decisions)
        or len(record.in_effect("return")) >= _MOST_CHANGES
    ):
        return []
    unit_s, limit_s = context.snapshot.unit_s, job.limit_s or 0.0
    requested_s, left_s = job.requested_s or 0.0, offer.left_s(context, job)
    lowest_s = lowest_limit_s(context, job)
    step_s = least_step_s(context.config.extend, requested_s, unit_s)
    # A pause or a doubt may pass, and the time might not be free again, so they wait until now.
    last_chance = 0 <= requested_s - safe_limit_s(context, job) <= step_s
    # Once it is too late to go back to the request, only `end` may bring the job's end forward.
    if lowest_s <= requested_s:
        if forecast.resting and last_chance:
            reason = f"It is {forecast.activity}, so its early extension is given back."
            return give_back(context, parts, requested_s, "stalled", reason, observed)
        unspent_s = context.cap(job).room_s - (limit_s - requested_s if observed else 0.0)
        if why := hopeless(forecast, left_s + max(unspent_s, 0.0)):
            reason = f"{why} Its early extension would not save it, and is given back."
            return give_back(context, parts, requested_s, "hopeless", reason, observed)
    if (kept_s := forecast.remaining_s(_KEPT)) is None:
        return []
    after_s = max(covering_units(limit_s - left_s + kept_s, unit_s), lowest_s)
    if (
        last_chance
        and after_s >= limit_s
        and not _is_worth_holding(context, job, requested_s, limit_s - requested_s)
    ):
        reason = (
            f"It needs about {format_duration(forecast.remaining_s() or 0.0)} more and has "
            f"{format_duration(left_s)} left. Its early extension is unlikely to save it, "
            "and is given back."
        )
        return give_back(context, parts, requested_s, "unlikely", reason, observed)
    if after_s > requested_s and limit_s - after_s < step_s:
        return []
    reason = (
        f"It now needs only about {format_duration(forecast.remaining_s() or 0.0)} more and has "
        f"{format_duration(left_s)} left, so {format_duration(limit_s - after_s)} is given back."
    )
    return give_back(context, parts, after_s, "forecast", reason, observed)
