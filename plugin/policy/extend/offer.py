"""What may be offered to a running job at any moment, and the intents that carry a grant out.

The parts of a heterogeneous job go on together or not at all, on the leader's forecast.
"""

from collections.abc import Iterator, Sequence

from lastlap.core.jobs import Job
from lastlap.plugin.policy.context import CycleContext, IntentGroup
from lastlap.plugin.policy.extend.bounds import Bound
from lastlap.plugin.policy.extend.grant import Grant
from lastlap.plugin.policy.job_record import same_limit


def left_s(context: CycleContext, job: Job) -> float:
    """The time that it has, with the site's own grace or until its warning."""
    return (job.limit_s or 0.0) + context.grace_s(job) - job.elapsed_s


def barred(context: CycleContext, job: Job, parts: Sequence[Job]) -> Grant | None:
    """The refusal of a job that gets nothing, however near its end it may be."""
    by_rule = next(filter(None, (_barred(context, job, part) for part in parts)), None)
    if by_rule is None and (gpus := context.forecast(job).gpus) and gpus.problem:
        cause = "stalled" if gpus.state == "hung" else "idle gpus"
        return Grant("refuse", 0.0, cause, f"It gets no more time, as {gpus.problem}.")
    return by_rule


def bounds(context: CycleContext, parts: Sequence[Job], observed: bool) -> Iterator[Bound]:
    use = context.budget_uses[observed]
    reserved_s = min(context.record(part).reserved_s for part in parts)
    yield from allocations(context, parts, observed)
    for part in parts:
        yield context.cap(part)
        yield from context.cluster_bounds.bounds(part)
        yield from use.bounds(part, context.rules_for(part), parts, reserved_s)


def allocations(context: CycleContext, parts: Sequence[Job], observed: bool) -> Iterator[Bound]:
    if context.snapshot.has_allocations:
        yield from context.budget_uses[observed].allocation_bounds(parts)


def intents(
    context: CycleContext, grant: Grant, parts: Sequence[Job], observed: bool
) -> IntentGroup:
    """Each draws from the budgets only what they have not paid for yet."""
    group = []
    for part in parts:
        limit_s, reserved_s = part.limit_s or 0.0, context.record(part).reserved_s
        held_s = max(grant.grant_s, grant.reserve_s, reserved_s)
        intent = context.decide(
            part,
            grant.action,
            grant.reason,
            observed=observed,
            cause=grant.cause,
            chance=grant.chance,
            after_s=limit_s + grant.grant_s,
            paid_s=limit_s + held_s if grant.grant_s else None,
            core_s=(held_s - reserved_s) * context.rate(part),
        )
        group.append(intent)
    return group


def _barred(context: CycleContext, leader: Job, job: Job) -> Grant | None:
    rules, exempt = context.rules_for(job), context.record(job).exempt
    for holds, cause, reason in (
        (rules.never, "rule", f"Rule {rules.never} says that it is never extended."),
        (rules.extend == "off", "rule", "Extension is off for it, or for a part of it."),
        (job.firm, "firm", "Its owner said that its limit is firm."),
        (rules.self_timed, "rule", f"Rule {rules.self_timed} says that it stops by its own clock."),
        (job.fixed, "fixed", f"It cannot be extended: {job.fixed}."),
        (exempt, "exempt", exempt),
        (
            not same_limit(job.limit_s, leader.limit_s),
            "fixed",
            "The job's parts have different limits.",
        ),
    ):
        if holds:
            return Grant("refuse", 0.0, cause, reason)
    return None
