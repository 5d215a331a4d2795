"""Takes the jobs at or past their walltime in turn: extends, refuses or ends each."""

import math
from collections.abc import Iterable, Iterator, Sequence

from lastlap.core.decisions import Action, Order
from lastlap.core.durations import format_duration
from lastlap.core.jobs import Job
from lastlap.plugin.policy.context import CycleContext, Intent, IntentGroup
from lastlap.plugin.policy.extend.bounds import Bound
from lastlap.plugin.policy.extend.cost_benefit import hopeless
from lastlap.plugin.policy.extend.grant import Grant, cap_bound, extension, lead_s, whole_units
from lastlap.plugin.policy.job_record import same_limit
from lastlap.plugin.policy.reconcile import limit_before_estimate_s

#: Failed trials after which an application gets no more.
_TRIALS = 2
#: A job this many cycles from its limit may not be seen running again.
_LAST_CYCLES = 4


def due_jobs(context: CycleContext) -> list[Job]:
    """The jobs to be decided on now or very soon, by deadline and then by work at risk."""
    cycle_s = context.config.hook.cycle
    # Two cycles early, so that the nodes are sampling continuously by the time that we decide.
    furthest_s = max(context.config.extend.lead, 2 * cycle_s + context.snapshot.notice_s)
    jobs = [
        job
        for job in context.running
        if job.limit_s is not None
        and (job.requested_s or job.limit_s) - job.elapsed_s <= furthest_s + 2 * cycle_s
        and (_overdue(job) or _left_s(job) <= _lead_s(context, job) + 2 * cycle_s)
    ]
    return sorted(
        jobs,
        key=lambda job: (_deadline_s(context, job) // cycle_s, -job.cores * job.elapsed_s),
    )


def chargeable(context: CycleContext, jobs: Sequence[Job], orders: Iterable[Order]) -> list[Job]:
    """Those whose allocations must be read: these jobs, their other parts, and those ordered."""
    if not context.snapshot.has_allocations:
        return []
    ids = {job.raw_id for job in jobs if context.mode(job, "extend") != "off"}
    ids |= {order.attempt.rpartition("@")[0] for order in orders if order.action == "extend"}
    return [job for job in context.running if job.raw_id in ids or job.leader in ids]


def decide(context: CycleContext, jobs: Sequence[Job]) -> Iterator[IntentGroup]:
    """One step at most for each of `jobs`, in their order, but with the endings last.

    An ending takes more calls than an extension, and no work is lost if it waits for a cycle.
    """
    wholes: dict[str, list[Job]] = {}
    for job in context.running:
        if job.leader is not None:
            wholes.setdefault(job.leader, []).append(job)
    settings, changes = context.config.hook, 0
    endings = []
    for job in jobs:
        # The cycle's writes are spoken for. Only those that may miss their turn need a verdict.
        pressing = _deadline_s(context, job) <= _LAST_CYCLES * settings.cycle
        if changes >= settings.max_writes and not pressing:
            break
        if job.leader not in (None, job.raw_id) or limit_before_estimate_s(context, job):
            continue
        extending = _extend(context, job, wholes.get(job.raw_id, [job]))
        extended = any(intent.decision.action == "extend" for intent in extending)
        if not extended and (ending := _end(context, job)):
            endings.append(ending)
        elif extending:
            changes += extending[0].decision.pending
            yield extending
    yield from endings


def manual_order(context: CycleContext, order: Order, job: Job) -> Intent:
    """An administrator's order passes caps and budgets, but not what protects other people."""
    manual = {"cause": "manual", "by": order.by}
    if order.action == "exempt":
        reason = f"It is left alone at the request of {order.by}."
        return Intent(context.decide(job, "exempt", reason, observed=False, **manual), job)
    grant_s = whole_units(order.extra_s, context.snapshot.unit_s)
    if job.state != "running" or job.limit_s is None:
        why = "it is not running under a limit"
    elif not grant_s:
        why = f"that is below the scheduler's unit of {format_duration(context.snapshot.unit_s)}"
    else:
        observed = context.observed(job, "extend")
        bounds = [*context.cluster_bounds.bounds(job), *_allocations(context, [job], observed)]
        why = job.fixed or next((bound.why for bound in bounds if bound.room_s < grant_s), "")
    asked = f"{order.by} asked for {format_duration(order.extra_s)} more"
    if why:
        refusal = f"{asked}, but {why}."
        return Intent(context.decide(job, "refuse", refusal, observed=False, **manual), job)
    decision = context.decide(
        job,
        "extend",
        f"{asked}.",
        observed=context.observed(job, "extend"),
        after_s=(job.limit_s or 0) + grant_s,
        core_s=grant_s * job.cores,
        **manual,
    )
    return Intent(decision, job)


def _left_s(job: Job) -> float:
    return (job.limit_s or 0.0) - job.elapsed_s


def _deadline_s(context: CycleContext, job: Job) -> float:
    """How soon the scheduler may end it. A job with endless grace goes by its limit."""
    grace_s = context.snapshot.partition(job).grace_s
    return _left_s(job) + (0.0 if math.isinf(grace_s) else grace_s)


def _overdue(job: Job) -> bool:
    return job.requested_s is not None and job.elapsed_s > job.requested_s


def _lead_s(context: CycleContext, job: Job) -> float:
    config = context.config
    return lead_s(config.extend, job.requested_s or 0, config.hook.cycle, context.snapshot.notice_s)


def _extend(context: CycleContext, job: Job, parts: Sequence[Job]) -> IntentGroup:
    """The parts of a heterogeneous job go on together or not at all, on the leader's forecast."""
    snapshot, ledger = context.snapshot, context.ledger(job)
    grace_s = snapshot.partition(job).grace_s
    observed = any(context.observed(part, "extend") for part in parts)
    if (
        math.isinf(grace_s)
        or not -grace_s - snapshot.late_s < _left_s(job) <= _lead_s(context, job)
        or context.mode(job, "extend") == "off"
        or ledger.backing_off("extend", context.now, context.config.hook.cycle)
        or ledger.standing("end", "cancel")
        or (observed and any(d.observed and d.action == "extend" for d in ledger.decisions))
    ):
        return []
    grant = next(filter(None, (_barred(context, job, part) for part in parts)), None)
    if grant is None:
        grant = extension(
            context.forecast(job),
            context.config.extend,
            elapsed_s=job.elapsed_s,
            limit_s=job.limit_s or 0.0,
            requested_s=job.requested_s or 0.0,
            unit_s=snapshot.unit_s,
            grace_s=grace_s,
            bounds=list(_bounds(context, parts, observed)),
            on_trial=_on_trial(context, job, observed),
        )
    if grant.action == "leave" and ledger.standing("extend"):
        return []
    return [
        Intent(
            context.decide(
                part,
                grant.action,
                grant.reason,
                observed=observed,
                cause=grant.cause,
                chance=grant.chance,
                after_s=(part.limit_s or 0.0) + grant.grant_s,
                core_s=grant.grant_s * part.cores,
            ),
            part,
        )
        for part in parts
    ]


def _barred(context: CycleContext, leader: Job, job: Job) -> Grant | None:
    terms = context.terms(job)
    for barred, cause, reason in (
        (terms.never, "rule", f"Rule {terms.never} says that it is never extended."),
        (terms.extend == "off", "rule", "Extension is off for one of its parts."),
        (job.firm, "firm", "Its owner said that its limit is firm."),
        (terms.self_timed, "rule", f"Rule {terms.self_timed} says that it stops by its own clock."),
        (job.fixed, "fixed", f"It cannot be extended: {job.fixed}."),
        (context.ledger(job).exempt, "exempt", context.ledger(job).exempt),
        (not same_limit(job.limit_s, leader.limit_s), "fixed", "Its parts have different limits."),
    ):
        if barred:
            return Grant("refuse", 0.0, cause, reason)
    return None


def _cap(context: CycleContext, job: Job) -> Bound:
    ledger = context.ledger(job)
    cap_s = context.terms(job).max_extension.of(ledger.base_s)
    return cap_bound(cap_s, ledger.used_s, context.snapshot.unit_s)


def _bounds(context: CycleContext, parts: Sequence[Job], observed: bool) -> Iterator[Bound]:
    cores = sum(part.cores for part in parts)
    yield from _allocations(context, parts, observed)
    for part in parts:
        yield _cap(context, part)
        yield from context.cluster_bounds.bounds(part)
        yield from context.budget_uses[observed].bounds(part, context.terms(part), cores)


def _allocations(context: CycleContext, parts: Sequence[Job], observed: bool) -> Iterator[Bound]:
    if context.snapshot.has_allocations:
        yield from context.allocations[observed].bounds(parts)


def _on_trial(context: CycleContext, job: Job, observed: bool) -> bool:
    """A trial that succeeds gives the application a completed run, so those counted have failed."""
    forecast = context.forecast(job)
    return (
        context.config.extend.trial
        and forecast.always_times_out
        and context.budget_uses[observed].trials[job.user, forecast.app] < _TRIALS
    )


def _may_end(context: CycleContext, job: Job) -> bool:
    """Whether readings were taken after its owner's walltime, and nobody has promised it more."""
    ran_s, terms = context.forecast(job).ran_s, context.terms(job)
    grants = context.ledger(job).standing("extend", "inherit")
    return (
        _overdue(job)
        # A jump of the time of day ages every job in the scheduler's eyes, but not in its nodes'.
        and (ran_s or 0.0) > (job.requested_s or 0.0)
        and job.leader is None
        # Such a program is far from its natural end while it writes its last checkpoint.
        and not (terms.self_timed or terms.unsure)
        # Time whose origin the journal does not show may be an administrator's gift.
        and not any(grant.by or grant.action == "inherit" for grant in grants)
    )


def _end(context: CycleContext, job: Job) -> IntentGroup:
    if not _may_end(context, job):
        return []
    snapshot, ledger = context.snapshot, context.ledger(job)
    requested_s, limit_s = job.requested_s or 0.0, job.limit_s or 0.0
    grace_s = snapshot.partition(job).grace_s
    observed = context.observed(job, "end")
    # A limit at or below the time run ends the job as TIMEOUT, which workflow managers retry on.
    lowered_s = max(requested_s, whole_units(job.elapsed_s, snapshot.unit_s))
    taking_back = _left_s(job) > 0 and lowered_s < limit_s
    cancelling = (
        context.config.end.cancel
        and "cancel" in snapshot.abilities
        and -grace_s < _left_s(job) <= 0
    )
    action: Action = "end" if taking_back else "cancel"
    if (
        not (taking_back or cancelling)
        or not context.may(job, "end", action)
        or ledger.has(action, observed)
    ):
        return []
    if math.isinf(grace_s):
        within_s = max(_left_s(job), 0.0) + context.config.end.near.of(requested_s)
    else:
        room_s = 0.0 if ledger.standing("end") else max(_cap(context, job).room_s, 0.0)
        within_s = _left_s(job) + grace_s + snapshot.late_s + room_s
    reason = hopeless(context.forecast(job), within_s)
    if reason is None:
        return []
    decision = context.decide(
        job,
        action,
        reason,
        observed=observed,
        cause="forecast",
        chance=context.forecast(job).chance_within(within_s),
        after_s=lowered_s if taking_back else limit_s,
    )
    return [Intent(decision, job)]
