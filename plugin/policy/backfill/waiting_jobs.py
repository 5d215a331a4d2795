"""Applies backfill to a real queue: by estimates where the scheduler takes them, else by lifts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lastlap.core.durations import format_duration
from lastlap.core.jobs import Job
from lastlap.plugin.policy import gpus
from lastlap.plugin.policy.backfill.estimate import (
    BackfillSettings,
    Estimate,
    estimate,
    excluded,
    revise,
    starving,
)
from lastlap.plugin.policy.backfill.lift import GAP_LEVEL, LIFT_LEVEL, Fit, job_to_lift
from lastlap.plugin.policy.context import CycleContext, Intent
from lastlap.plugin.policy.reconcile import held, lapsed, release
from lastlap.plugin.scheduler import Marker, Node

#: A lifted job that does not start blocks the queue, so it gets only a few scheduling passes.
_LIFT_S = 120.0
#: Planned jobs looked at for one gap; beyond them the scheduler's plan is too long to trust.
_MOST_PLANS = 50


@dataclass(frozen=True)
class Gap:
    """Cores that stand idle because jobs ahead in the queue are planned on them."""

    #: The jobs that could start there now but for their limits.
    fitting: list[Job]
    #: Each job that is planned there, with the running jobs that it waits for.
    planned: list[tuple[Job, list[Job]]]

    @property
    def blockers(self) -> list[Job]:
        return [job for _, blockers in self.planned for job in blockers]


def queue_head(context: CycleContext) -> list[Job]:
    """The waiting jobs whose forecasts are of use."""
    if context.snapshot.abilities.isdisjoint(("estimate", "lift")):
        return []
    return [
        job
        for job in context.waiting[: context.config.backfill.depth]
        if job.limit_s is not None and job.leader is None and context.mode(job, "backfill") != "off"
    ]


def estimated(context: CycleContext) -> list[Job]:
    """The jobs that carry an estimate of ours that can still be changed."""
    return [
        job
        for job, marker in held(context.snapshot)
        if marker.hold == "estimate" and not lapsed(marker, context.now)
    ]


def proposals(context: CycleContext, jobs: Sequence[Job]) -> Iterator[tuple[Job, Estimate]]:
    """The runtime to plan with for each waiting job."""
    settings = _settings(context)
    starved = _starved(context, jobs)
    for job in jobs:
        if excluded(job, context.rules_for(job)):
            yield job, Estimate(None, "It may stop by its own clock, or a rule excludes it.")
        elif _exceeds_a_maximum(context, job):
            yield job, Estimate(None, "An estimate might let it run past a maximum walltime.")
        elif may_meet_reservation(context, job, context.snapshot.partition(job).nodes):
            yield job, Estimate(None, "An estimate might let it run into a reservation.")
        else:
            yield job, estimate(job, context.forecast(job), settings, starved[job.partition])


def _exceeds_a_maximum(context: CycleContext, job: Job) -> bool:
    """Slurm's backfill checks the estimate against the maxima, then grants the whole limit."""
    snapshot = context.snapshot
    if not snapshot.estimates_overrun:
        return False
    names = job.partition.split(",")
    maxima = [snapshot.partitions[name].max_s for name in names if name in snapshot.partitions]
    for qos in job.qos.split(","):
        if qos in snapshot.qos_max_s:
            maxima.append(snapshot.qos_max_s[qos])
        else:
            maxima += (snapshot.association_max_s.get((job.account, job.user, n)) for n in names)
            maxima.append(snapshot.association_max_s.get((job.account, job.user, "")))
    return any(max_s is not None and max_s < (job.limit_s or math.inf) for max_s in maxima)


def may_meet_reservation(context: CycleContext, job: Job, nodes: frozenset[str] | None) -> bool:
    """Whether, started on an estimate, its limit could reach into one, where it may be killed."""
    snapshot = context.snapshot
    if not snapshot.estimates_overrun:
        return False
    if snapshot.reservations is None or job.reservation:
        return True
    latest_start = context.now + context.config.backfill.expiry
    gone = latest_start + (job.limit_s or 0.0) + snapshot.partition(job).grace_s + snapshot.late_s
    return any(
        # One that is in force may recur, but until it ends no job starts on its nodes.
        (each.start < gone if each.start > context.now else each.end < latest_start)
        and ("," in job.partition or _overlap(each.nodes, nodes))
        for each in snapshot.reservations
    )


def estimates(context: CycleContext, jobs: Sequence[Job]) -> Iterator[Intent]:
    if "estimate" not in context.snapshot.abilities:
        return
    for job, proposal in proposals(context, [job for job in jobs if job.state == "pending"]):
        yield from _estimate(context, job, proposal)
    lead_s = 2 * context.config.hook.cycle
    for job in jobs:
        if job.state == "running" and job.estimate_s is not None:
            forecast = context.forecast(job)
            longer = revise(job, forecast, _settings(context), lead_s)
            yield from _estimate(
                context, job, longer or Estimate(job.estimate_s, "It still holds.")
            )


def gaps(context: CycleContext, jobs: Sequence[Job]) -> list[Gap]:
    """One gap at most for each partition."""
    snapshot = context.snapshot
    if (
        "lift" not in snapshot.abilities
        or "estimate" in snapshot.abilities
        or any(marker.hold == "lift" and job.start is None for job, marker in held(snapshot))
    ):
        return []
    by_partition: dict[str, list[Job]] = {}
    for job in jobs:
        if context.is_countable(job) and "," not in job.partition:
            by_partition.setdefault(job.partition, []).append(job)
    starved = _starved(context, jobs)
    open_ones = (each for name, each in by_partition.items() if starved[name] is None)
    return [gap for each in open_ones if (gap := _gap(context, each))]


def lifts(context: CycleContext, gaps: Sequence[Gap]) -> Iterator[Intent]:
    """Lifts the shortest job that fits. One a cycle, since its start changes every gap."""
    for gap in gaps:
        openings = [(_opening_s(context, job, each), job.id) for job, each in gap.planned]
        # For each job, the soonest that another needs the cores, and which one that is.
        ahead = {job.id: min(o for o in openings if o[1] != job.id) for job in gap.fitting}
        fits = (
            Fit(job, runtime_s, ahead[job.id][0])
            for job in gap.fitting
            if (runtime_s := context.forecast(job).remaining_s(LIFT_LEVEL)) is not None
            and context.may(job, "lift")
        )
        fit = job_to_lift(fits, lambda job, for_s: context.affords(job, "backfill", for_s))
        if fit is None:
            continue
        job, runtime_s, gap_s = fit
        tier = context.snapshot.partition(job).tier
        # A job that has a plan is ahead, whatever reason the scheduler gives for its wait.
        rivals = (*context.waiting, *(each for each, _ in gap.planned))
        top = max(r.priority for r in rivals if context.snapshot.partition(r).tier == tier)
        yield context.decide(
            job,
            "lift",
            f"It should end within {format_duration(runtime_s)}, and job {ahead[job.id][1]} "
            f"cannot use the idle cores for about {format_duration(gap_s)}.",
            top + 1,
            observed=context.observed(job, "backfill"),
            cause="backfill",
            chance=context.forecast(job).chance_within(gap_s),
            until=context.now + _LIFT_S,
            core_s=runtime_s * context.rate(job),
        )
        return


def _settings(context: CycleContext) -> BackfillSettings:
    return BackfillSettings(
        guard_wait_s=context.config.backfill.guard, unit_s=context.snapshot.unit_s
    )


def _overlap(a: frozenset[str] | None, b: frozenset[str] | None) -> bool:
    return a is None or b is None or not a.isdisjoint(b)


def _starved(context: CycleContext, jobs: Sequence[Job]) -> dict[str, Job | None]:
    """For each of these jobs' partitions, the job that has waited too long for its nodes."""
    snapshot, settings = context.snapshot, _settings(context)
    queues: dict[str, list[Job]] = {}
    for job in (*context.waiting, *snapshot.waiting_elsewhere) if jobs else ():
        queues.setdefault(job.partition, []).append(job)
    oldest = [one for each in queues.values() if (one := starving(each, context.now, settings))]
    starved = {}
    for name, job in {job.partition: job for job in jobs}.items():
        nodes = snapshot.partition(job).nodes
        rivals = (each for each in oldest if _overlap(snapshot.partition(each).nodes, nodes))
        starved[name] = starving(rivals, context.now, settings)
    return starved


def _estimate(context: CycleContext, job: Job, proposal: Estimate) -> Iterator[Intent]:
    marker = context.snapshot.markers.get(job.raw_id)
    observed = context.observed(job, "backfill")
    if proposal.runtime_s is None:
        if marker is not None and marker.hold == "estimate":
            yield from release(context, job, proposal.reason)
    elif _is_due(context, job, proposal.runtime_s, observed) and context.may(job, "estimate"):
        yield context.decide(
            job,
            "estimate",
            proposal.reason,
            proposal.runtime_s,
            observed=observed,
            cause="backfill",
            after_s=proposal.runtime_s,
            until=context.now + context.config.backfill.expiry,
        )


def _is_due(context: CycleContext, job: Job, runtime_s: float, observed: bool) -> bool:
    """Whether the job should be given this estimate, as its first or in place of one of ours."""
    marker = context.snapshot.markers.get(job.raw_id) or Marker()
    journalled = context.record(job).has("estimate", observed)
    if marker.hold != "estimate":
        return marker.hold is None and job.estimate_s is None and not (observed and journalled)
    expiring = (marker.until or 0) - context.now < context.config.backfill.expiry / 10
    # One that was given at submission is written again, so that the journal has its limit.
    return expiring or (not journalled if job.state == "pending" else runtime_s != job.estimate_s)


def _gap(context: CycleContext, jobs: Sequence[Job]) -> Gap | None:
    """The scheduler picks the nodes, so every idle node of the partition must be safe to take."""
    snapshot, first = context.snapshot, jobs[0]
    idle = [name for name in context.usable_nodes(first) if snapshot.nodes[name].free]
    plans = {job.raw_id: job for name in idle for job in context.cluster_bounds.plans.get(name, ())}
    planned = sorted(plans.values(), key=lambda job: job.planned_start or 0.0)[:_MOST_PLANS]
    tier = snapshot.partition(first).tier
    if not planned or any(snapshot.partition(job).tier > tier for job in planned):
        return None
    head = max(planned, key=lambda job: job.priority)
    soonest_s = (planned[0].planned_start or 0.0) - context.now
    roomiest = sorted((snapshot.nodes[name] for name in idle), key=lambda node: -node.free)
    empty = [node for node in roomiest if node.free == node.cores]
    fitting = [
        job
        for job in jobs
        if job.priority <= head.priority
        and job.raw_id != head.raw_id
        # The scheduler needs no help with a job whose whole limit fits.
        and (job.limit_s or 0) > soonest_s
        and not context.record(job).has("lift", context.observed(job, "backfill"))
        and _fits(job, roomiest, empty)
    ]
    return Gap(fitting, [(job, _awaited(context, job)) for job in planned]) if fitting else None


def _fits(job: Job, idle: Sequence[Node], empty: Sequence[Node]) -> bool:
    """Both lists have the roomiest node first."""
    nodes = empty if job.exclusive else idle
    if job.gpus:
        nodes = [node for node in nodes if gpus.lacking(job, node) <= 0]
    count = job.node_count
    return len(nodes) >= count and nodes[count - 1].free * count >= job.cores


def _awaited(context: CycleContext, planned: Job) -> list[Job]:
    """The running jobs on its nodes whose limits fall before its planned start."""
    by_s = (planned.planned_start or 0.0) + context.snapshot.plan_error_s - context.now
    running = (job for node in planned.planned_nodes for job in context.occupants.get(node, ()))
    return list(
        {j.raw_id: j for j in running if (j.limit_s or math.inf) - j.elapsed_s <= by_s}.values()
    )


def _opening_s(context: CycleContext, planned: Job, blockers: Sequence[Job]) -> float:
    """How soon the planned job could really start, by the live forecasts of those it waits for."""
    ends_s = []
    for job in blockers:
        left_s = (job.limit_s or 0.0) - job.elapsed_s
        likely_s = context.forecast(job).remaining_s(GAP_LEVEL)
        ends_s.append(left_s if likely_s is None else min(likely_s, left_s))
    by_plan_s = (planned.planned_start or 0.0) - context.now
    return min(max(ends_s, default=by_plan_s), by_plan_s)
