"""Reconciles our earlier decisions with the queue: open intents, requeues and lapsed holds."""

from collections.abc import Iterable, Iterator, Mapping

from lastlap.core.decisions import ACTIONS, GRANTS, LIMITS, UNCONFIRMED, Decision
from lastlap.core.durations import format_duration
from lastlap.core.jobs import ENDED, Job
from lastlap.core.wire.hook import Outcome
from lastlap.plugin.policy.context import CycleContext, Intent
from lastlap.plugin.policy.job_record import same_limit
from lastlap.plugin.scheduler import Marker, Snapshot

#: How long an intent that could not be confirmed is tried again.
INTENT_LIFE_S = 600.0


def resolve(context: CycleContext, intent: Decision) -> Outcome | Intent | None:
    """What became of an intent left open by a crash or a time-out; `None` if it is too soon to say.

    One that never landed is closed, not repeated: the policy then looks at the job afresh. It is
    sent again only where the scheduler shows a limit that may not be in force.
    """
    job = context.by_raw_id.get(intent.raw_id)
    expired = abs(context.now - intent.time) > INTENT_LIFE_S
    if job is None and context.snapshot.unreadable and not expired:
        return None
    if job is None or job.user != intent.user:
        return Outcome(intent.serial, UNCONFIRMED)
    marker = context.snapshot.markers.get(job.raw_id)
    if _overwritten(intent, job, marker):
        return Outcome(intent.serial)
    if not _landed(intent, job, marker):
        return Outcome(intent.serial, "it did not reach the scheduler")
    if context.snapshot.reading_confirms or intent.action not in LIMITS or job.start is None:
        return Outcome(intent.serial)
    if (
        expired
        or intent.action != "extend"
        or (job.attempt, job.state) != (intent.attempt, "running")
        or context.observed(job, "extend")
        or context.rules_for(job).never
        or context.record(job).exempt
        or any(b.room_s < 0 or b.cause == "draining" for b in context.cluster_bounds.bounds(job))
    ):
        return Outcome(intent.serial, UNCONFIRMED)
    return Intent(intent, job)


def _overwritten(intent: Decision, job: Job, marker: Marker | None) -> bool:
    """Our marker shows that an extension landed, though someone has set another limit since."""
    ours = (
        intent.action == "extend"
        and marker is not None
        and same_limit(marker.limit_s, intent.after_s)
    )
    return ours and not (
        same_limit(job.limit_s, intent.before_s) or same_limit(job.limit_s, intent.after_s)
    )


def _landed(intent: Decision, job: Job, marker: Marker | None) -> bool:
    if intent.action in LIMITS:
        return same_limit(job.limit_s, intent.after_s)
    if intent.action == "cancel":
        return job.state in ("cancelled", "completing")
    if intent.action == "requeue":
        return job.attempt != intent.attempt or job.state != "running"
    return (marker and marker.hold) == (None if intent.action == "release" else intent.action)


def notes(context: CycleContext, lowered: Iterable[Job]) -> Iterator[Intent]:
    """Journals the limits that changed without us, before anything is decided on them."""
    for job in lowered:
        if not context.record(job).exempt and not _has_our_limit(context, job):
            reason = "Someone else has lowered its limit, so it is left alone."
            yield context.decide(job, "exempt", reason, cause="changed")
    for raw_id, record in context.records.items():
        job = context.by_raw_id[raw_id]
        if record.overruled and job.state not in (*ENDED, "completing"):
            # Were this not remembered, a later change back to our value would pass for ours.
            yield context.decide(job, "exempt", record.exempt, cause="changed")
        if job.start is None or job.limit_s is None or job.requested_s is None:
            continue
        grants = [d.after_s or 0 for d in record.in_effect(*GRANTS)]
        charged_s = max([job.requested_s, *grants])
        if job.limit_s > charged_s and not same_limit(job.limit_s, charged_s):
            extra_s = job.limit_s - charged_s
            yield context.decide(
                job,
                "inherit",
                f"It has {format_duration(extra_s)} from an earlier extension, which counts "
                "against its cap.",
                cause="requeue",
                before_s=charged_s,
                after_s=job.limit_s,
                core_s=extra_s * context.rate(job),
            )


def _has_our_limit(context: CycleContext, job: Job) -> bool:
    marker = context.snapshot.markers.get(job.raw_id)
    ours_s = [d.after_s for d in context.record(job).in_effect(*LIMITS)[-1:]]
    ours_s += [marker.limit_s] if marker else []
    return any(same_limit(job.limit_s, each) for each in ours_s) or bool(
        limit_before_estimate_s(context, job)
    )


def missed(context: CycleContext, deferred: Mapping[str, float]) -> Iterator[Decision]:
    """`deferred` has the limits, by raw id, of the jobs whose extension had to wait."""
    for raw_id, limit_s in deferred.items():
        job = context.by_raw_id.get(raw_id)
        if (
            job is not None
            and job.state in ("timeout", "completing")
            and same_limit(job.limit_s, limit_s)
            and job.elapsed_s >= limit_s
            and not any(d.cause == "missed" for d in context.record(job).decisions)
        ):
            reason = "It timed out while the hook was busy with other extensions."
            yield context.decide(job, "refuse", reason, cause="missed").decision


def limit_before_estimate_s(context: CycleContext, job: Job) -> float | None:
    """The owner's limit, if the scheduler has started the job with our estimate in its place."""
    if not context.snapshot.estimates_cut or job.start is None or job.estimate_s is None:
        return None
    ours = context.record(job).in_effect("estimate", *LIMITS)
    whole_s = ours[-1].before_s if ours and ours[-1].action == "estimate" else None
    return whole_s if (job.limit_s or 0) < (whole_s or 0) else None


def repairs(context: CycleContext) -> Iterator[Intent]:
    """Undoes such cuts in any mode, since they are our doing."""
    for raw_id, record in context.records.items():
        job = context.by_raw_id[raw_id]
        if (
            job.state in ("running", "suspended")
            and (whole_s := limit_before_estimate_s(context, job))
            and not record.exempt
            and not record.backing_off("restore", context.now, context.config.hook.cycle)
            and not (context.paused and record.has("restore", observed=True))
        ):
            yield context.decide(
                job,
                "restore",
                "It started with an estimate as its limit, so its walltime is restored.",
                observed=context.paused,
                cause="estimate",
                requested_s=whole_s,
                after_s=whole_s,
            )


def restores(context: CycleContext) -> Iterator[Intent]:
    """Gives requeued jobs their owners' limits again."""
    for raw_id, record in context.records.items():
        job = context.by_raw_id[raw_id]
        observed = context.observed(job, "extend")
        if (
            job.state == "pending"
            and not same_limit(job.limit_s, job.requested_s)
            and context.may(job, "restore")
            and not record.has("restore", observed)
        ):
            reason = "It was requeued, so its owner's walltime is restored."
            yield context.decide(
                job, "restore", reason, observed=observed, cause="requeue", after_s=job.requested_s
            )


def held(snapshot: Snapshot) -> Iterator[tuple[Job, Marker]]:
    """The jobs with a hold of ours that can be undone."""
    for job in snapshot.jobs if snapshot.markers else ():
        marker = snapshot.markers.get(job.raw_id)
        if marker is None or marker.hold is None or job.state in (*ENDED, "completing"):
            continue
        # Slurm ignores a change of TimeMin on a running job. The marker stays, for a requeue.
        if marker.hold != "estimate" or job.state == "pending" or "revise" in snapshot.abilities:
            yield job, marker


def lapsed(marker: Marker, now: float) -> bool:
    return marker.until is None or marker.until <= now


def release(context: CycleContext, job: Job, reason: str) -> Iterator[Intent]:
    """Undoing is allowed in every mode, since it only brings back the scheduler's own behaviour."""
    if not context.record(job).backing_off("release", context.now, context.config.hook.cycle):
        yield context.decide(job, "release", reason, cause="upkeep")


def releases(context: CycleContext) -> Iterator[Intent]:
    config = context.config
    # A hold that lasts longer than any that we give was dated by a clock that has been set back.
    furthest = context.now + max(config.backfill.expiry, config.preempt.max_wait) + INTENT_LIFE_S
    for job, marker in held(context.snapshot):
        hold = marker.hold or "shield"
        if lapsed(marker, context.now) or (marker.until or 0) > furthest:
            why = "has expired"
        elif hold != "estimate" and (hold == "shield") == (job.state == "pending"):
            why = "is no longer needed"
        elif (
            hold not in context.snapshot.abilities
            or context.observed(job, ACTIONS[hold].feature or "extend")
            or context.record(job).exempt
        ):
            why = "is no longer allowed"
        else:
            continue
        yield from release(context, job, f"Its {hold} {why}.")
