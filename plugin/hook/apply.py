"""Carries one journalled decision out on the scheduler, with the marker that goes with it."""

from dataclasses import replace

from lastlap.core.decisions import LIMITS, Decision
from lastlap.plugin.policy.context import Intent
from lastlap.plugin.policy.job_record import same_limit
from lastlap.plugin.scheduler import Marker, Scheduler


def carry_out(scheduler: Scheduler, intent: Intent, marker: Marker | None) -> None:
    """`marker` is the one that the job has now."""
    job, decision = intent.job, intent.decision
    marker = marker or Marker()
    if decision.action == "release":
        scheduler.release(job, marker)
        return
    marker = replace(marker, reason=decision.reason)
    if decision.action in LIMITS and decision.after_s is not None:
        scheduler.set_limit(job, decision.after_s, _with_limit(marker, decision))
        return
    until = decision.until
    match decision.action:
        case "cancel":
            scheduler.cancel(job, marker)
        case "requeue":
            if intent.urgent is not None:
                scheduler.confirm(intent.urgent)
            scheduler.requeue(job, marker)
        case "shield":
            scheduler.shield(job, replace(marker, hold="shield", until=until))
        case "steer":
            scheduler.steer(job, intent.victims, replace(marker, hold="steer", until=until))
        case "lift":
            scheduler.lift(job, intent.priority, replace(marker, hold="lift", until=until))
        case "estimate" if decision.after_s:
            scheduler.estimate(job, decision.after_s, replace(marker, hold="estimate", until=until))
        case _:
            raise ValueError(f"{decision.action} is not a change")


def _with_limit(marker: Marker, decision: Decision) -> Marker:
    if decision.action == "restore" and same_limit(decision.after_s, decision.requested_s):
        return replace(marker, requested_s=None, limit_s=None)
    return replace(marker, requested_s=decision.requested_s, limit_s=decision.after_s)
