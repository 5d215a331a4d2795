"""Answers owners who ask for time. A request needs no forecast, and keeps to every other bound."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from lastlap.core.decisions import Order
from lastlap.core.durations import format_duration
from lastlap.core.jobs import Job
from lastlap.plugin.policy.context import CycleContext, IntentGroup
from lastlap.plugin.policy.extend import offer
from lastlap.plugin.policy.extend.bounds import Bound
from lastlap.plugin.policy.extend.grant import Grant, whole_units
from lastlap.plugin.policy.extend.near_limit import extensible
from lastlap.plugin.policy.reconcile import INTENT_LIFE_S, limit_before_estimate_s

#: The bounds that may give way while a job runs, as the scheduler's plans change.
_PASSING = ("planned start", "reservation", "draining")


def jobs_of(context: CycleContext, requests: Sequence[Order]) -> list[Job]:
    """The running jobs that these are for, with their other parts."""
    asked = (context.by_raw_id.get(request.raw_id) for request in requests)
    return [
        part for job in asked if job and job.state == "running" for part in _parts(context, job)
    ]


def decide(context: CycleContext, requests: Sequence[Order]) -> Iterator[IntentGroup]:
    """Oldest first. A decision that carries a request's serial closes the request."""
    newest = {request.attempt: request for request in requests}
    for request in requests:
        job = context.by_raw_id.get(request.raw_id)
        if job is None or (job.attempt, job.user) != (request.attempt, request.by):
            gone = Job(id=request.raw_id, raw_id=request.raw_id, state="unknown", user=request.by)
            yield _refusal(context, request, gone, ", but that attempt of the job has ended.")
        elif request is not newest[request.attempt] or _is_overtaken(context, request, job):
            yield _refusal(context, request, job, ", and then made another request.")
        elif not request.waits and abs(context.now - request.placed) > INTENT_LIFE_S:
            yield _refusal(context, request, job, ", but the hook did not see the request in time.")
        else:
            yield _answer(context, request, job)


def _answer(context: CycleContext, request: Order, job: Job) -> IntentGroup:
    parts, unit_s = _parts(context, job), context.snapshot.unit_s
    if any(_is_changing(context, part) for part in parts):
        return []
    grant_s = whole_units(request.extra_s, unit_s)
    if why := _barred(context, job, parts, grant_s):
        return _refusal(context, request, job, why)
    observed = any(context.observed(part, "extend") for part in parts)
    bounds = [bound for bound in offer.bounds(context, parts, observed) if bound.cause != "cap"]
    bounds += (_allowance(context, part) for part in parts)
    short = [bound for bound in bounds if whole_units(bound.room_s, unit_s) < grant_s]
    if not short:
        grant = Grant("extend", grant_s, "request", f"{_asked(request)}.")
        return [
            replace(each, decision=structs.replace(each.decision, **_closing(request)))
            for each in offer.intents(context, grant, parts, observed)
        ]
    lasting = [bound for bound in short if bound.cause not in _PASSING]
    why = min(lasting or short, key=lambda bound: bound.room_s).why
    room_s = whole_units(min(bound.room_s for bound in short), unit_s)
    could = f"It could get {format_duration(room_s) if room_s else 'no extra time'} now."
    if lasting or not request.waits:
        return _refusal(context, request, job, f", but {why}. {could}")
    if request.deferral(context.record(job).decisions):
        return []
    reason = f"{_asked(request)}. The request waits for a gap, as {why}. {could}"
    return [context.decide(job, "refuse", reason, cause="waiting", by=request.by)]


def _barred(context: CycleContext, job: Job, parts: Sequence[Job], grant_s: float) -> str:
    """Why it gets nothing, however much room there is. It follows the words of the request."""
    if job.state != "running" or job.limit_s is None:
        return ", but it is not running under a limit."
    if refusal := offer.barred(context, job, parts):
        return f". {refusal.reason}"
    rules, unit = [context.rules_for(part) for part in parts], context.snapshot.unit_s
    for holds, why in (
        (not all(each.max_request.of(1.0) for each in rules), "the site's rules do not allow that"),
        (any(each.unsure for each in rules), "a rule depends on its program, which is not known"),
        (not extensible(context, job), "a higher limit would not change when it is ended"),
        (not grant_s, f"the scheduler cannot add less than {format_duration(unit)}"),
    ):
        if holds:
            return f", but {why}."
    return ""


def _allowance(context: CycleContext, job: Job) -> Bound:
    """It takes the place of the cap, and counts automatic extensions too."""
    record = context.record(job)
    most_s = context.rules_for(job).max_request.of(record.base_s)
    why = f"the site's rules allow it {format_duration(most_s)} of extra time in all"
    had = f", of which it has had {format_duration(record.used_s)}" if record.used_s > 0 else ""
    return Bound(most_s - record.used_s, "cap", why + had)


def _is_overtaken(context: CycleContext, request: Order, job: Job) -> bool:
    """A later request was answered, and the hook died before it could close this one."""
    made = context.record(job).decisions
    return any(each.cause == "request" and (each.order or 0) > request.serial for each in made)


def _is_changing(context: CycleContext, job: Job) -> bool:
    """Its limit is in doubt, so the request is left for a later cycle."""
    pending = any(decision.pending for decision in context.record(job).decisions)
    return pending or limit_before_estimate_s(context, job) is not None


def _parts(context: CycleContext, job: Job) -> list[Job]:
    return context.parts(context.by_raw_id.get(job.leader or "", job))


def _refusal(context: CycleContext, request: Order, job: Job, why: str) -> IntentGroup:
    details: dict[str, Any] = _closing(request) | {"attempt": request.attempt}
    return [context.decide(job, "refuse", _asked(request) + why, **details)]


def _closing(request: Order) -> dict[str, Any]:
    return {"cause": "request", "by": request.by, "order": request.serial}


def _asked(request: Order) -> str:
    return f"Its owner asked for {format_duration(request.extra_s)} more"
