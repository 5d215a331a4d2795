"""Takes an owner's request for time, and tells what came of it. The hook alone decides."""

from lastlap.core.decisions import Decision, Order
from lastlap.core.durations import format_duration
from lastlap.core.errors import LastlapError
from lastlap.core.wire import owner
from lastlap.daemon.controller.api.owner_access import find_own, without_others
from lastlap.daemon.controller.api.owner_jobs import decisions_on, hook_is_silent
from lastlap.daemon.controller.jobs.attempts import Attempt
from lastlap.daemon.controller.state import ControllerState

#: Open requests of one user, and requests of all users that may wait for a gap.
MOST_OPEN, MOST_WAITING = 20, 250
#: The hook reads all of a job's decisions in every cycle.
MOST_FOR_A_JOB = 50


def place(
    state: ControllerState, asker: owner.Vouched, ask: owner.AskTime, now: float
) -> owner.TimeAnswer:
    found = find_own(state, asker, ask.id)
    job, requests = found.job, state.journal.requests()
    if not state.config.takes_requests:
        raise LastlapError("this site does not let owners ask for time")
    if not isinstance(found, Attempt) or found in state.queue.leaving:
        raise LastlapError(f"job {job.id} has ended")
    if job.state != "running":
        raise LastlapError(f"job {job.id} is {job.state}; only a running job can get more time")
    if hook_is_silent(state, now):
        raise LastlapError("lastlap has not heard from the scheduler lately; try again later")
    made = decisions_on(state, job)
    earlier = [each for each in requests if each.attempt == job.attempt]
    if any(not each.deferral(made) for each in earlier) or any(d.pending and d.by for d in made):
        raise LastlapError(f"an earlier request for job {job.id} has not been answered yet")
    if sum(each.cause == "request" for each in made) >= MOST_FOR_A_JOB:
        raise LastlapError(f"job {job.id} has had {MOST_FOR_A_JOB} requests, the most for one job")
    if sum(each.by == asker.user for each in requests) - len(earlier) >= MOST_OPEN:
        raise LastlapError(f"you may have {MOST_OPEN} requests for time open at once")
    if ask.waits and sum(each.waits for each in requests) >= MOST_WAITING:
        raise LastlapError("no more requests can wait for a gap; ask without --wait")
    if not state.time_request_rate.allows(asker.user, now):
        raise LastlapError(f"you may ask for time {owner.TIME_REQUESTS_PER_HOUR} times an hour")
    request = Order(
        attempt=job.attempt,
        action="ask",
        by=asker.user,
        extra_s=ask.extra_s,
        waits=ask.waits,
        placed=now - found.skew_s,
        after=made[-1].serial if made else 0,
    )
    settings = state.config.hook
    return owner.TimeAnswer(
        outcome="open",
        serial=state.journal.order(request).serial,
        within_s=3 * settings.cycle + settings.timeout,
    )


def outcome(
    state: ControllerState, asker: owner.Vouched, ask: owner.AskTimeOutcome, _: float
) -> owner.TimeAnswer:
    found = find_own(state, asker, ask.id)
    made = decisions_on(state, found.job)
    if isinstance(found, Attempt):
        state.owner_listings.outdate(found)
    for decision in made:
        if decision.order == ask.serial and decision.by == asker.user and not decision.pending:
            return _closed(state, decision)
    for request in state.journal.orders(found.job.raw_id):
        if request.serial == ask.serial and (note := request.deferral(made)):
            return owner.TimeAnswer(outcome="waiting", says=without_others(note.reason))
    return owner.TimeAnswer(outcome="open", serial=ask.serial)


def _closed(state: ControllerState, decision: Decision) -> owner.TimeAnswer:
    if decision.applied:
        extra_s = (decision.after_s or 0.0) - (decision.before_s or 0.0)
        says = (
            f"It has {format_duration(extra_s)} more, "
            f"so its limit is now {format_duration(decision.after_s or 0.0)}."
        )
        return owner.TimeAnswer(outcome="granted", says=says, limit_s=decision.after_s)
    says = without_others(decision.reason)
    if decision.observed:
        why = "is paused" if state.journal.paused else "only observes at this site"
        says += f" It would have been granted, but lastlap {why}."
    elif decision.stands:
        says += " The scheduler did not confirm the change; check the job's limit."
    elif decision.error:
        says += " The scheduler did not take the change; you may ask again."
    return owner.TimeAnswer(outcome="refused", says=says)
