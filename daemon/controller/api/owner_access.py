"""Decides which jobs an owner may see, and keeps other people's jobs out of what they are told."""

import re

from lastlap.core.decisions import ACTIONS, Decision
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import Job
from lastlap.core.machine import short_name
from lastlap.core.wire.owner import OwnDecision, Vouched
from lastlap.daemon.controller.api.jobs import ids_of, latest
from lastlap.daemon.controller.jobs.attempts import Attempt
from lastlap.daemon.controller.state import ControllerState
from lastlap.daemon.controller.store.archive import ArchivedAttempt

#: The reasons for preemption and backfill are all about other jobs, so an owner gets these instead.
_REASONS = {
    "shield": "It was shielded from preemption, because it is nearly done.",
    "steer": "The scheduler was told where to make room for it.",
    "requeue": "It was preempted and put back in the queue, under the site's rules.",
    "admit": "Room was made for it, under the site's rules.",
    "lift": "It was moved up the queue, as it is expected to fit a gap.",
    "estimate": "The scheduler was told how long it is expected to run.",
}
_PLANNED = re.compile(r"job \S+ is planned to start")
_QUIET = re.compile(r"[0-9]+ jobs are quiet together")


def may_see(asker: Vouched, job: Job) -> bool:
    """The name must match, and so must the uid where the scheduler gives one."""
    if job.user != asker.user or job.uid not in (None, asker.uid):
        return False
    return asker.node is None or short_name(asker.node) in map(short_name, job.nodes)


def find_own(state: ControllerState, asker: Vouched, job_id: str) -> Attempt | ArchivedAttempt:
    """Another user's job gets the same refusal as one that does not exist."""
    present = [a for a in state.attempts.of_user(asker.user) if job_id in ids_of(a.job)]
    for known in (present, state.archive.with_id(job_id)):
        if found := [each for each in known if may_see(asker, each.job)]:
            return latest(found, job_id)
    where = f" on node {asker.node}" if asker.node else ""
    raise LastlapError(
        f"lastlap knows no job {job_id!r} of yours{where}; a new job may take a minute to appear"
    )


def without_others(reason: str) -> str:
    reason = _PLANNED.sub("other work is planned to start", reason)
    return _QUIET.sub("it has gone quiet", reason)


def own_decision(decision: Decision) -> OwnDecision:
    about_others = ACTIONS[decision.action].feature in ("preempt", "backfill")
    return OwnDecision(
        time=decision.time,
        action=decision.action,
        reason=_REASONS[decision.action] if about_others else without_others(decision.reason),
        after_s=decision.after_s,
        applied=decision.applied,
        observed=decision.observed,
        pending=decision.pending,
        waiting=decision.cause == "waiting",
    )
