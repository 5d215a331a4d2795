"""Lowers a limit that we raised, while that can neither signal nor end the job."""

from collections.abc import Iterator, Sequence

from lastlap.core.jobs import Job
from lastlap.plugin.policy.context import CycleContext, IntentGroup
from lastlap.plugin.policy.extend import checkpoint
from lastlap.plugin.policy.extend.grant import covering_units
from lastlap.plugin.policy.extend.near_limit import lead_s
from lastlap.plugin.policy.job_record import same_limit


def lowest_limit_s(context: CycleContext, job: Job) -> float:
    """No limit is ever set below the request."""
    return max(safe_limit_s(context, job), job.requested_s or 0.0)


def safe_limit_s(context: CycleContext, job: Job) -> float:
    """The least that leaves it time for its warning signal and for another decision."""
    config, snapshot = context.config, context.snapshot
    warning_s = max(config.extend.longest_signal, lead_s(context, job))
    # The change may be sent late, and a signal comes up to one of the scheduler's sweeps early.
    slack_s = config.hook.stale + config.hook.timeout + snapshot.late_s
    return covering_units(job.elapsed_s + warning_s + slack_s, snapshot.unit_s)


def after_checkpoints(context: CycleContext, jobs: Sequence[Job]) -> Iterator[IntentGroup]:
    """Gives back what is left of the time that these jobs got for a checkpoint."""
    for job in jobs:
        if job.leader in (None, job.raw_id) and (reason := checkpoint.why_spare(context, job)):
            parts, before_s = context.parts(job), checkpoint.grants(context, job)[0].before_s or 0.0
            observed = any(context.observed(part, "extend") for part in parts)
            if not (observed and context.record(job).has("return", observed)):
                yield give_back(context, parts, before_s, checkpoint.CAUSE, reason, observed)


def give_back(
    context: CycleContext,
    parts: Sequence[Job],
    limit_s: float,
    cause: str,
    reason: str,
    observed: bool,
) -> IntentGroup:
    """Lowers their limit towards `limit_s` as far as is safe, and frees what was reserved."""
    after_s = max(limit_s, *(lowest_limit_s(context, part) for part in parts))
    if not all(
        after_s < (part.limit_s or 0.0)
        and same_limit(part.limit_s, parts[0].limit_s)
        and context.may(part, "return")
        and not (context.record(part).gifted or context.rules_for(part).never)
        for part in parts
    ):
        return []
    return [
        context.decide(
            part,
            "return",
            reason,
            observed=observed,
            cause=cause,
            after_s=after_s,
            paid_s=after_s,
            core_s=(after_s - (part.limit_s or 0.0) - context.record(part).reserved_s)
            * context.rate(part),
        )
        for part in parts
    ]
