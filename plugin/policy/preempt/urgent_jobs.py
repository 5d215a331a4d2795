"""Applies the choice of victims to a real queue: by shields, by steering, or by requeueing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from lastlap.core.decisions import Action
from lastlap.core.durations import format_duration
from lastlap.core.jobs import Job
from lastlap.plugin.policy import gpus
from lastlap.plugin.policy.context import CycleContext, Intent, IntentGroup
from lastlap.plugin.policy.preempt.victims import (
    FINISH_CHANCE,
    Candidate,
    VictimChoice,
    choose,
    lost_s,
)

#: Nodes weighed for an urgent job, beyond as many as it needs.
_SPARE_NODES = 200
#: Urgent jobs looked at in one cycle, and how many of those get a search of every node.
_DEPTH, _MOST_TRIES = 200, 3
#: How long a job that we made room for gets to start, before we turn to the next.
_ADMISSION_S = 120.0
_STEER_S = 300.0


@dataclass(frozen=True)
class UrgentJob:
    """An urgent job, and the jobs that it may displace on each node that could suit it."""

    job: Job
    nodes: dict[str, list[Job]]

    @property
    def candidates(self) -> list[Job]:
        return list({job.raw_id: job for jobs in self.nodes.values() for job in jobs}.values())


def preemptible(context: CycleContext) -> list[Job]:
    """The running jobs that a shield could keep the scheduler's preemption off."""
    snapshot = context.snapshot
    if "shield" not in snapshot.abilities:
        return []
    return [job for job in context.running if snapshot.partition(job).preemptible]


def shields(context: CycleContext, jobs: Sequence[Job]) -> Iterator[Intent]:
    """Shields each nearly finished job, once. Slurm preempts too fast to wait for a preemptor."""
    for job in jobs:
        observed = context.observed(job, "preempt")
        forecast = context.forecast(job)
        marker = context.snapshot.markers.get(job.raw_id)
        # Nobody waits for longer than the work that the wait saves.
        for_s = min(context.config.preempt.max_wait, job.elapsed_s)
        chance = forecast.chance_within(min(for_s, (job.limit_s or 1e18) - job.elapsed_s))
        if (
            chance is None
            or chance < FINISH_CHANCE
            or forecast.resting
            or job.leader is not None
            or (marker is not None and marker.hold in ("shield", "lift"))
            or not context.may(job, "shield")
            or context.record(job).has("shield", observed)
            or not context.affords(job, "preempt", for_s)
        ):
            continue
        yield context.decide(
            job,
            "shield",
            f"It has a {chance:.0%} chance of finishing within {format_duration(for_s)}, "
            "so it is shielded from preemption until then.",
            observed=observed,
            cause="forecast",
            chance=chance,
            until=context.now + for_s,
            core_s=for_s * context.rate(job),
        )


def urgent_job(context: CycleContext) -> UrgentJob | None:
    """The first waiting job that outranks running ones and needs their cores or GPUs."""
    action = _way_to_preempt(context)
    tiers = [p.tier for p in context.snapshot.partitions.values() if p.preemptible]
    if action is None or not tiers:
        return None
    partitions, tries = set(), 0
    for job in context.waiting[:_DEPTH]:
        if context.snapshot.partition(job).tier <= min(tiers):
            break
        # Cores freed for a job that is not first in its partition would go to the one that is.
        if action == "requeue" and job.partition in partitions:
            continue
        partitions.add(job.partition)
        earlier = [d for d in context.record(job).decisions if d.action == "admit"]
        if earlier and abs(context.now - earlier[-1].time) < _ADMISSION_S:
            break
        # Not every demand can be seen, so a job may still not start. Nobody pays twice.
        if earlier or not context.is_countable(job) or job.leader is not None:
            continue
        marker = context.snapshot.markers.get(job.raw_id)
        if context.mode(job, "preempt") == "off" or (marker is not None and marker.hold):
            continue
        nodes = _suitable(context, job, action)
        if len(nodes) >= job.node_count:
            return UrgentJob(job, nodes)
        if (tries := tries + 1) == _MOST_TRIES:
            break
    return None


def make_room(context: CycleContext, urgent_job: UrgentJob) -> IntentGroup:
    urgent = urgent_job.job
    patience_s = context.config.preempt.max_wait - (context.now - (urgent.submit or 0.0))
    choices = sorted(
        (
            _on_node(context, urgent, node, jobs, patience_s)
            for node, jobs in urgent_job.nodes.items()
        ),
        key=lambda choice: choice.loss_core_s,
    )[: urgent.node_count]
    victims = tuple({job.raw_id: job for each in choices for job in each.victims}.values())
    patient = next((choice for choice in choices if choice.awaited), None)
    observed = any(context.observed(job, "preempt") for job in (urgent, *victims))
    loss = _loss_in_words(context, victims)
    jobs = "1 job" if len(victims) == 1 else f"{len(victims)} jobs"
    reason = f"Preempting {jobs} makes room for it, and loses the least work: {loss}."
    if _way_to_preempt(context) == "steer":
        if (
            not (victims or patient)
            or not context.may(urgent, "steer")
            or (observed and context.record(urgent).has("steer", observed))
        ):
            return []
        return [
            context.decide(
                urgent,
                "steer",
                patient.reason if patient else reason,
                () if patient else victims,
                observed=observed,
                cause="preemption",
                until=context.now + (min(patience_s, _STEER_S) if patient else _STEER_S),
            )
        ]
    if patient or not victims:
        return []
    admit = context.decide(urgent, "admit", reason, observed=observed, cause="preemption")
    reason = f"Job {urgent.id} outranks it, and no other choice of victims loses less work."
    return [admit] + [
        context.decide(job, "requeue", reason, observed=observed, urgent=urgent, cause="preemption")
        for job in victims
    ]


def _way_to_preempt(context: CycleContext) -> Action | None:
    abilities = context.snapshot.abilities
    if "steer" in abilities:
        return "steer"
    return "requeue" if context.config.preempt.requeue and "requeue" in abilities else None


def _share(job: Job) -> int:
    return job.cores // max(len(job.nodes), 1)


def _needs(context: CycleContext, urgent: Job, node: str) -> list[tuple[int, Callable[[Job], int]]]:
    """The GPUs and the cores that it lacks there, each with what a job's end would free of them."""
    nodes = context.snapshot.nodes
    needs: list[tuple[int, Callable[[Job], int]]] = [
        (gpus.lacking(urgent, nodes[node]), lambda j: gpus.freed(j, node, nodes, urgent.gpu_type)),
        (context.cores_wanted(urgent, node) - nodes[node].free, _share),
    ]
    return [(need, frees) for need, frees in needs if need > 0]


def _is_enough(context: CycleContext, urgent: Job, node: str, leaving: Sequence[Job]) -> bool:
    return _lacking_mb(context, urgent, node, leaving) <= 0 and all(
        sum(map(frees, leaving)) >= need for need, frees in _needs(context, urgent, node)
    )


def _memory_mb(job: Job) -> float:
    return job.memory_mb / max(len(job.nodes) or job.node_count, 1)


def _lacking_mb(context: CycleContext, urgent: Job, node: str, leaving: Iterable[Job]) -> float:
    free_mb = context.snapshot.nodes[node].free_mb + sum(map(_memory_mb, leaving))
    return _memory_mb(urgent) - free_mb


def _suitable(context: CycleContext, urgent: Job, action: Action) -> dict[str, list[Job]]:
    """The nodes that preemption could clear for it, with the least work at stake first."""
    snapshot = context.snapshot
    tier = snapshot.partition(urgent).tier
    lower = {name for name, p in snapshot.partitions.items() if p.preemptible and p.tier < tier}

    def may_preempt(job: Job) -> bool:
        # Steering only narrows what the scheduler would do; a requeue is our own act.
        return action == "steer" or (
            job.requeueable and job.leader is None and context.may(job, action)
        )

    stakes = []
    for node in context.usable_nodes(urgent):
        if urgent.gpus and not snapshot.nodes[node].gpus:
            continue
        full = not _is_enough(context, urgent, node, ())
        jobs = [job for job in context.occupants.get(node, ()) if full and job.partition in lower]
        stakes.append((sum(map(context.work_s, jobs)), node, jobs))
    nodes: dict[str, list[Job]] = {}
    for _, node, jobs in sorted(stakes):
        jobs = list(filter(may_preempt, jobs))
        if _is_enough(context, urgent, node, jobs):
            nodes[node] = jobs
            if len(nodes) == urgent.node_count + _SPARE_NODES:
                break
    return nodes


def _on_node(
    context: CycleContext, urgent: Job, node: str, jobs: Sequence[Job], patience_s: float
) -> VictimChoice:
    """Frees the GPUs first, since fewer jobs hold those, then the cores, and then the memory."""
    # A rule on the program can be checked only now that the forecasts have named it.
    steering = _way_to_preempt(context) == "steer"
    others = [
        Candidate(job, context.forecast(job), 0, context.config.gpu_weight)
        for job in jobs
        if steering or not (context.mode(job, "preempt") == "off" or context.rules_for(job).unsure)
    ]
    if not _is_enough(context, urgent, node, [each.job for each in others]):
        reason = "There is no room for it even if every preemptible job goes."
        return VictimChoice(awaited=tuple(jobs), loss_core_s=float("inf"), reason=reason)
    taken: list[Candidate] = []
    for need, frees in _needs(context, urgent, node):
        candidates = [replace(each, frees=frees(each.job)) for each in others]
        choice = choose(candidates, need - sum(frees(each.job) for each in taken), patience_s)
        if choice.awaited:
            return replace(choice, loss_core_s=choice.loss_core_s + _loss_core_s(taken))
        taken += [each for each in others if each.job in choice.victims]
        others = [each for each in others if each.job not in choice.victims]
    # Victims that free the cores but not the memory would be lost for nothing.
    others = [each for each in others if each.job.memory_mb]
    others.sort(key=lambda each: -each.loss_core_s / _memory_mb(each.job))
    while others and _lacking_mb(context, urgent, node, [each.job for each in taken]) > 0:
        taken.append(others.pop())
    # A job that was taken for one resource may free enough of another to spare an earlier choice.
    for spared in sorted(taken, key=lambda each: -each.loss_core_s):
        rest = [each for each in taken if each is not spared]
        if _is_enough(context, urgent, node, [each.job for each in rest]):
            taken = rest
    victims = tuple(each.job for each in taken)
    return VictimChoice(victims=victims, loss_core_s=_loss_core_s(taken), reason="")


def _loss_core_s(candidates: Iterable[Candidate]) -> float:
    return sum(each.loss_core_s for each in candidates)


def _loss_in_words(context: CycleContext, victims: Sequence[Job]) -> str:
    hours = [(job, lost_s(job, context.forecast(job)) / 3600) for job in victims]
    words = f"about {sum(job.cores * each for job, each in hours):.3g} core-hours"
    gpu_hours = sum(job.gpus * each for job, each in hours)
    return f"{words} and {gpu_hours:.3g} GPU-hours" if gpu_hours else words
