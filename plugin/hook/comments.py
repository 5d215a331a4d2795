"""Leaves the controller's notices in the comments of jobs, once the cycle's decisions are made."""

import logging
import time
from collections.abc import Sequence

from lastlap.core.decisions import Decision
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import ENDED, Job
from lastlap.core.wire.client import Client
from lastlap.core.wire.codec import Done
from lastlap.core.wire.hook import CloseComments, JobComment
from lastlap.plugin.hook.journal_client import PATIENCE_S
from lastlap.plugin.policy.context import CycleContext
from lastlap.plugin.scheduler import RejectedError, Scheduler

log = logging.getLogger(__name__)

#: Comments may take this share of a cycle, so that they delay no decision.
_CYCLE_SHARE = 0.25


def commented_jobs(context: CycleContext, comments: Sequence[JobComment]) -> dict[str, Job]:
    """By attempt. Neither scheduler changes a job that has ended."""
    attempts = {comment.attempt for comment in comments}
    found = (context.by_raw_id.get(attempt.rpartition("@")[0]) for attempt in attempts)
    return {j.attempt: j for j in found if j and j.attempt in attempts and j.state not in ENDED}


def leave_notices(
    scheduler: Scheduler,
    client: Client,
    context: CycleContext,
    comments: Sequence[JobComment],
    made: Sequence[Decision],
) -> None:
    """The controller offers again each comment that is not closed here."""
    until = time.monotonic() + _CYCLE_SHARE * context.config.hook.cycle
    # The snapshot is out of date for these, and an unsettled change is known by its marker.
    changed = {decision.attempt for decision in made if decision.applied or decision.pending}
    jobs, closed = commented_jobs(context, comments), []
    for comment in comments:
        if comment.attempt in changed:
            continue
        try:
            if (job := jobs.get(comment.attempt)) and _is_allowed(context, job):
                scheduler.leave_notice(job, comment.text)
        except RejectedError as error:
            log.info("no notice was left on %s: %s", comment.attempt, error)
        except LastlapError as error:
            log.warning("notices are delayed until the scheduler answers: %s", error)
            break
        closed.append(comment.serial)
        if time.monotonic() > until:
            break
    if closed:
        client.ask(CloseComments(tuple(closed)), Done, PATIENCE_S)


def _is_allowed(context: CycleContext, job: Job) -> bool:
    """The notice may be older than these settings, and the controller may have others."""
    settings = context.config.notices
    told = settings.in_observe or not context.observed(job, "extend")
    return settings.comment and told and not context.rules_for(job).never
