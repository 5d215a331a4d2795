"""Takes the jobs at or past their walltime in turn: extends, refuses or ends each."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from lastlap.core.config import Config
from lastlap.core.decisions import Order
from lastlap.core.durations import format_duration
from lastlap.core.jobs import Job
from lastlap.plugin.policy.context import CycleContext, Intent, IntentGroup
from lastlap.plugin.policy.end import ending, overdue
from lastlap.plugin.policy.extend import checkpoint, funding, offer
from lastlap.plugin.policy.extend.grant import Grant, extension, whole_units
from lastlap.plugin.policy.reconcile import limit_before_estimate_s

#: Failed trials after which a program gets no more.
_TRIALS = 2
#: A job this many cycles from its limit may not be seen running again.
_LAST_CYCLES = 4


def due_jobs(context: CycleContext) -> list[Job]:
    """The jobs to be decided on now or very soon, by deadline and then by work at risk."""
    cycle_s = context.config.hook.cycle
    furthest_s = max(context.config.extend.lead, 2 * cycle_s + context.snapshot.notice_s)
    jobs = [
        job
        for job in context.running
        if job.limit_s is not None
        and (
            (job.requested_s or job.limit_s) - job.elapsed_s <= furthest_s + 2 * cycle_s
            or job.signal_s
        )
        and is_due(context, job)
    ]
    return sorted(
        jobs,
        key=lambda job: (_deadline_s(context, job) // cycle_s, -context.work_s(job)),
    )


def is_due(context: CycleContext, job: Job) -> bool:
    """From two cycles before its lead, so that its nodes sample continuously by the decision."""
    return overdue(job) or _left_s(job) <= lead_s(context, job) + 2 * context.config.hook.cycle


def chargeable(context: CycleContext, jobs: Sequence[Job], orders: Iterable[Order]) -> list[Job]:
    """Those whose allocations must be read: these jobs, their other parts, and those ordered."""
    if not context.snapshot.has_allocations:
        return []
    ids = {job.raw_id for job in jobs if context.mode(job, "extend") != "off"}
    ids |= {order.attempt.rpartition("@")[0] for order in orders if order.action == "extend"}
    return [job for job in context.running if job.raw_id in ids or job.leader in ids]


def decide(
    context: CycleContext, jobs: Sequence[Job], answers: Iterable[IntentGroup]
) -> Iterator[IntentGroup]:
    """One group at most for each of `jobs`, in the order of funding; endings follow `answers`.

    An ending takes more calls than an extension, and no work is lost if it waits for a cycle.
    """
    settings, changes = context.config.hook, 0
    endings = []
    for job in funding.best_first(context, jobs):
        # The cycle's writes are spoken for. Only those that may miss their turn need a verdict.
        pressing = _deadline_s(context, job) <= _LAST_CYCLES * settings.cycle
        if changes >= settings.max_writes and not pressing:
            continue
        if job.leader not in (None, job.raw_id) or limit_before_estimate_s(context, job):
            continue
        extending = _extend(context, job, context.parts(job))
        extended = any(intent.decision.action == "extend" for intent in extending)
        if not extended and (group := ending(context, job)):
            endings.append(group)
        elif extending:
            changes += extending[0].decision.pending
            yield extending
    yield from answers
    yield from endings


def manual_order(context: CycleContext, order: Order, job: Job) -> Intent:
    """An administrator's order passes caps and budgets, but not what protects other people."""
    manual: dict[str, Any] = {"cause": "manual", "by": order.by, "order": order.serial}
    if order.action == "exempt":
        reason = f"It is left alone at the request of {order.by}."
        return context.decide(job, "exempt", reason, **manual)
    grant_s = whole_units(order.extra_s, context.snapshot.unit_s)
    if job.state != "running" or job.limit_s is None:
        why = "it is not running under a limit"
    elif not grant_s:
        why = f"the scheduler cannot add less than {format_duration(context.snapshot.unit_s)}"
    else:
        observed = context.observed(job, "extend")
        bounds = [*context.cluster_bounds.bounds(job), *offer.allocations(context, [job], observed)]
        why = job.fixed or next((bound.why for bound in bounds if bound.room_s < grant_s), "")
    asked = f"{order.by} asked for {format_duration(order.extra_s)} more"
    if why:
        refusal = f"{asked}, but {why}."
        return context.decide(job, "refuse", refusal, **manual)
    return context.decide(
        job,
        "extend",
        f"{asked}.",
        observed=context.observed(job, "extend"),
        after_s=(job.limit_s or 0) + grant_s,
        paid_s=(job.limit_s or 0) + context.record(job).reserved_s + grant_s,
        core_s=grant_s * context.rate(job),
        **manual,
    )


def _left_s(job: Job) -> float:
    return (job.limit_s or 0.0) - job.elapsed_s


def _deadline_s(context: CycleContext, job: Job) -> float:
    """How soon the scheduler may end it. A job with endless grace goes by its limit."""
    grace_s = context.grace_s(job)
    return _left_s(job) + (0.0 if math.isinf(grace_s) else grace_s)


def lead_s(context: CycleContext, job: Job) -> float:
    """How long before its limit a job is first decided on. That is always two looks or more."""
    usual_s = walltime_lead_s(context.config, job.requested_s or 0.0, context.snapshot.notice_s)
    return usual_s + context.warning_s(job)


def walltime_lead_s(config: Config, requested_s: float, notice_s: float = 0.0) -> float:
    wanted_s = min(config.extend.lead, config.extend.short_lead.of(requested_s))
    return max(wanted_s, 2 * config.hook.cycle + notice_s)


def within_lead(context: CycleContext, job: Job) -> bool:
    return _left_s(job) <= lead_s(context, job)


def extensible(context: CycleContext, job: Job) -> bool:
    """Whether the hook weighs more time for the job, once its limit is near."""
    grace_s = context.grace_s(job)
    return not (
        math.isinf(grace_s)
        # A signal may have been sent by then, and is not sent again.
        or _left_s(job) <= -grace_s - (0.0 if grace_s < 0 else context.snapshot.late_s)
        or context.mode(job, "extend") == "off"
        or context.record(job).in_effect("end", "cancel")
    )


def grant_for(context: CycleContext, job: Job, parts: Sequence[Job], observed: bool) -> Grant:
    """The one decision on more time, for the hook, `lastlap jobs` and the replay alike."""
    if refusal := offer.barred(context, job, parts):
        return refusal
    bounds = tuple(offer.bounds(context, parts, observed))
    grant = extension(
        context.forecast(job),
        context.config.extend,
        elapsed_s=job.elapsed_s,
        limit_s=job.limit_s or 0.0,
        requested_s=job.requested_s or 0.0,
        unit_s=context.snapshot.unit_s,
        grace_s=context.grace_s(job),
        bounds=bounds,
        on_trial=_on_trial(context, job, observed),
    )
    grant = funding.whole(context, job, grant._replace(bounds=bounds))
    return checkpoint.instead_of(context, job, grant)


def _extend(context: CycleContext, job: Job, parts: Sequence[Job]) -> IntentGroup:
    record = context.record(job)
    observed = any(context.observed(part, "extend") for part in parts)
    if (
        not within_lead(context, job)
        or not extensible(context, job)
        or record.backing_off("extend", context.now, context.config.hook.cycle)
        or (observed and (record.would_have_s or 0.0) > (job.limit_s or 0.0))
    ):
        return []
    grant = grant_for(context, job, parts, observed)
    if grant.action == "leave" and record.in_effect("extend"):
        return []
    return offer.intents(context, grant, parts, observed)


def _on_trial(context: CycleContext, job: Job, observed: bool) -> bool:
    """A trial that succeeds gives the program a completed run, so those counted have failed."""
    forecast = context.forecast(job)
    return (
        context.config.extend.trial
        and forecast.always_times_out
        and context.budget_uses[observed].trials[job.user, forecast.app] < _TRIALS
    )
