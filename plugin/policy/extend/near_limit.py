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


def due_jobs(situation: CycleContext) -> list[Job]:
    """The jobs to be decided on now or very soon, by deadline and then by work at risk."""
    cycle_s = situation.config.hook.cycle
    # Two cycles early, so that the nodes are sampling continuously by the time that we decide.
    furthest_s = max(situation.config.extend.lead, 2 * cycle_s + situation.snapshot.notice_s)
    jobs = [
        job
        for job in situation.running
        if job.limit_s is not None
        and (job.requested_s or job.limit_s) - job.elapsed_s <= furthest_s + 2 * cycle_s
        and (_overdue(job) or _left_s(job) <= _lead_s(situation, job) + 2 * cycle_s)
    ]
    return sorted(
        jobs,
        key=lambda job: (_deadline_s(situation, job) // cycle_s, -job.cores * job.elapsed_s),
    )


def chargeable(situation: CycleContext, jobs: Sequence[Job], orders: Iterable[Order]) -> list[Job]:
    """Those whose allocations must be read: these jobs, their other parts, and those ordered."""
    if not situation.snapshot.has_allocations:
        return []
    ids = {job.raw_id for job in jobs if situation.mode(job, "extend") != "off"}
    ids |= {order.attempt.rpartition("@")[0] for order in orders if order.action == "extend"}
    return [job for job in situation.running if job.raw_id in ids or job.leader in ids]


def decide(situation: CycleContext, jobs: Sequence[Job]) -> Iterator[IntentGroup]:
    """One step at most for each of `jobs`, in their order, but with the endings last.

    An ending takes more calls than an extension, and no work is lost if it waits for a cycle.
    """
    wholes: dict[str, list[Job]] = {}
    for job in situation.running:
        if job.leader is not None:
            wholes.setdefault(job.leader, []).append(job)
    settings, changes = situation.config.hook, 0
    endings = []
    for job in jobs:
        # The cycle's writes are spoken for. Only those that may miss their turn need a verdict.
        pressing = _deadline_s(situation, job) <= _LAST_CYCLES * settings.cycle
        if changes >= settings.max_writes and not pressing:
            break
        if job.leader not in (None, job.raw_id) or limit_before_estimate_s(situation, job):
            continue
        extending = _extend(situation, job, wholes.get(job.raw_id, [job]))
        extended = any(intent.decision.action == "extend" for intent in extending)
        if not extended and (ending := _end(situation, job)):
            endings.append(ending)
        elif extending:
            changes += extending[0].decision.pending
            yield extending
    yield from endings


def manual_order(situation: CycleContext, order: Order, job: Job) -> Intent:
    """An administrator's order passes caps and budgets, but not what protects other people."""
    manual = {"cause": "manual", "by": order.by}
    if order.action == "exempt":
        reason = f"It is left alone at the request of {order.by}."
        return Intent(situation.decide(job, "exempt", reason, observed=False, **manual), job)
    grant_s = whole_units(order.extra_s, situation.snapshot.unit_s)
    if job.state != "running" or job.limit_s is None:
        why = "it is not running under a limit"
    elif not grant_s:
        why = f"that is below the scheduler's unit of {format_duration(situation.snapshot.unit_s)}"
    else:
        observed = situation.observed(job, "extend")
        bounds = [*situation.surroundings.bounds(job), *_allocations(situation, [job], observed)]
        why = job.fixed or next((bound.why for bound in bounds if bound.room_s < grant_s), "")
    asked = f"{order.by} asked for {format_duration(order.extra_s)} more"
    if why:
        refusal = f"{asked}, but {why}."
        return Intent(situation.decide(job, "refuse", refusal, observed=False, **manual), job)
    decision = situation.decide(
        job,
        "extend",
        f"{asked}.",
        observed=situation.observed(job, "extend"),
        after_s=(job.limit_s or 0) + grant_s,
        core_s=grant_s * job.cores,
        **manual,
    )
    return Intent(decision, job)


def _left_s(job: Job) -> float:
    return (job.limit_s or 0.0) - job.elapsed_s


def _deadline_s(situation: CycleContext, job: Job) -> float:
    """How soon the scheduler may end it. A job with endless grace goes by its limit."""
    grace_s = situation.snapshot.partition(job).grace_s
    return _left_s(job) + (0.0 if math.isinf(grace_s) else grace_s)


def _overdue(job: Job) -> bool:
    return job.requested_s is not None and job.elapsed_s > job.requested_s


def _lead_s(situation: CycleContext, job: Job) -> float:
    config = situation.config
    return lead_s(
        config.extend, job.requested_s or 0, config.hook.cycle, situation.snapshot.notice_s
    )


def _extend(situation: CycleContext, job: Job, parts: Sequence[Job]) -> IntentGroup:
    """The parts of a heterogeneous job go on together or not at all, on the leader's forecast."""
    snapshot, ledger = situation.snapshot, situation.ledger(job)
    grace_s = snapshot.partition(job).grace_s
    observed = any(situation.observed(part, "extend") for part in parts)
    if (
        math.isinf(grace_s)
        or not -grace_s - snapshot.late_s < _left_s(job) <= _lead_s(situation, job)
        or situation.mode(job, "extend") == "off"
        or ledger.backing_off("extend", situation.now, situation.config.hook.cycle)
        or ledger.standing("end", "cancel")
        or (observed and any(d.observed and d.action == "extend" for d in ledger.decisions))
    ):
        return []
    grant = next(filter(None, (_barred(situation, job, part) for part in parts)), None)
    if grant is None:
        grant = extension(
            situation.forecast(job),
            situation.config.extend,
            elapsed_s=job.elapsed_s,
            limit_s=job.limit_s or 0.0,
            requested_s=job.requested_s or 0.0,
            unit_s=snapshot.unit_s,
            grace_s=grace_s,
            bounds=list(_bounds(situation, parts, observed)),
            on_trial=_on_trial(situation, job, observed),
        )
    if grant.action == "leave" and ledger.standing("extend"):
        return []
    return [
        Intent(
            situation.decide(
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


def _barred(situation: CycleContext, leader: Job, job: Job) -> Grant | None:
    terms = situation.terms(job)
    for barred, cause, reason in (
        (terms.never, "rule", f"Rule {terms.never} says that it is never extended."),
        (terms.extend == "off", "rule", "Extension is off for one of its parts."),
        (job.firm, "firm", "Its owner said that its limit is firm."),
        (terms.self_timed, "rule", f"Rule {terms.self_timed} says that it stops by its own clock."),
        (job.fixed, "fixed", f"It cannot be extended: {job.fixed}."),
        (situation.ledger(job).exempt, "exempt", situation.ledger(job).exempt),
        (not same_limit(job.limit_s, leader.limit_s), "fixed", "Its parts have different limits."),
    ):
        if barred:
            return Grant("refuse", 0.0, cause, reason)
    return None


def _cap(situation: CycleContext, job: Job) -> Bound:
    ledger = situation.ledger(job)
    cap_s = situation.terms(job).max_extension.of(ledger.base_s)
    return cap_bound(cap_s, ledger.used_s, situation.snapshot.unit_s)


def _bounds(situation: CycleContext, parts: Sequence[Job], observed: bool) -> Iterator[Bound]:
    cores = sum(part.cores for part in parts)
    yield from _allocations(situation, parts, observed)
    for part in parts:
        yield _cap(situation, part)
        yield from situation.surroundings.bounds(part)
        yield from situation.purses[observed].bounds(part, situation.terms(part), cores)


def _allocations(situation: CycleContext, parts: Sequence[Job], observed: bool) -> Iterator[Bound]:
    if situation.snapshot.has_allocations:
        yield from situation.allocations[observed].bounds(parts)


def _on_trial(situation: CycleContext, job: Job, observed: bool) -> bool:
    """A trial that succeeds gives the application a completed run, so those counted have failed."""
    forecast = situation.forecast(job)
    return (
        situation.config.extend.trial
        and forecast.always_times_out
        and situation.purses[observed].trials[job.user, forecast.app] < _TRIALS
    )


def _may_end(situation: CycleContext, job: Job) -> bool:
    """Whether readings were taken after its owner's walltime, and nobody has promised it more."""
    ran_s, terms = situation.forecast(job).ran_s, situation.terms(job)
    grants = situation.ledger(job).standing("extend", "inherit")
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


def _end(situation: CycleContext, job: Job) -> IntentGroup:
    if not _may_end(situation, job):
        return []
    snapshot, ledger = situation.snapshot, situation.ledger(job)
    requested_s, limit_s = job.requested_s or 0.0, job.limit_s or 0.0
    grace_s = snapshot.partition(job).grace_s
    observed = situation.observed(job, "end")
    # A limit at or below the time run ends the job as TIMEOUT, which workflow managers retry on.
    lowered_s = max(requested_s, whole_units(job.elapsed_s, snapshot.unit_s))
    taking_back = _left_s(job) > 0 and lowered_s < limit_s
    cancelling = (
        situation.config.end.cancel
        and "cancel" in snapshot.abilities
        and -grace_s < _left_s(job) <= 0
    )
    action: Action = "end" if taking_back else "cancel"
    if (
        not (taking_back or cancelling)
        or not situation.may(job, "end", action)
        or ledger.has(action, observed)
    ):
        return []
    if math.isinf(grace_s):
        within_s = max(_left_s(job), 0.0) + situation.config.end.near.of(requested_s)
    else:
        room_s = 0.0 if ledger.standing("end") else max(_cap(situation, job).room_s, 0.0)
        within_s = _left_s(job) + grace_s + snapshot.late_s + room_s
    reason = hopeless(situation.forecast(job), within_s)
    if reason is None:
        return []
    decision = situation.decide(
        job,
        action,
        reason,
        observed=observed,
        cause="forecast",
        chance=situation.forecast(job).chance_within(within_s),
        after_s=lowered_s if taking_back else limit_s,
    )
    return [Intent(decision, job)]
