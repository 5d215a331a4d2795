"""Chooses the jobs that need a forecast in a cycle, and asks each policy in order of urgency."""

import heapq
from collections.abc import Iterator

from lastlap.core.jobs import Job
from lastlap.plugin.policy import reconcile
from lastlap.plugin.policy.backfill import waiting_jobs
from lastlap.plugin.policy.context import CycleContext, IntentGroup
from lastlap.plugin.policy.extend import near_limit
from lastlap.plugin.policy.preempt import urgent_jobs

#: Preemptible jobs looked at in one cycle; the rest take their turn in the next.
_SHIELD_LOOKS = 500


class CyclePlan:
    """One cycle's business. `looked_at` outlives it: when each exposed attempt was last weighed."""

    def __init__(self, situation: CycleContext, looked_at: dict[str, float]) -> None:
        self._situation = situation
        self.near = near_limit.due_jobs(situation)
        self._demand = urgent_jobs.urgent_job(situation)
        self._exposed = _in_turn(urgent_jobs.preemptible(situation), looked_at, situation.now)
        self._front = waiting_jobs.queue_head(situation)
        self._holes = waiting_jobs.holes(situation, self._front)
        self._estimable = _distinct(self._front + waiting_jobs.estimated(situation))

    @property
    def others(self) -> list[Job]:
        """The jobs beyond `near` whose forecasts are needed."""
        jobs = self._exposed + (self._demand.candidates if self._demand else [])
        if "estimate" in self._situation.snapshot.abilities:
            jobs += self._estimable
        for hole in self._holes:
            jobs += hole.fitting + hole.blockers
        near = {job.raw_id for job in self.near}
        return [job for job in _distinct(jobs) if job.raw_id not in near]

    def steps(self) -> Iterator[IntentGroup]:
        situation = self._situation
        yield from reconcile.repairs(situation)
        yield from near_limit.decide(situation, self.near)
        yield from reconcile.restores(situation)
        yield from reconcile.releases(situation)
        if self._demand:
            yield urgent_jobs.make_room(situation, self._demand)
        yield from urgent_jobs.shields(situation, self._exposed)
        yield from waiting_jobs.lifts(situation, self._holes)
        yield from waiting_jobs.estimates(situation, self._estimable)

    def estimates(self) -> list[tuple[Job, float]]:
        """For jobs yet to be submitted that are like those now waiting."""
        situation = self._situation
        if "estimate" not in situation.snapshot.abilities:
            return []
        return [
            (job, proposal.runtime_s)
            for job, proposal in waiting_jobs.proposals(situation, self._front)
            if proposal.runtime_s is not None
            and not situation.observed(job, "backfill")
            # The next such job may be sent to any partition.
            and not waiting_jobs.may_meet_reservation(situation, job, None)
        ]


def _distinct(jobs: list[Job]) -> list[Job]:
    return list({job.raw_id: job for job in jobs}.values())


def _in_turn(jobs: list[Job], looked_at: dict[str, float], now: float) -> list[Job]:
    last = {job.raw_id: looked_at.get(job.raw_id, 0.0) for job in jobs}
    chosen = heapq.nsmallest(_SHIELD_LOOKS, jobs, key=lambda job: last[job.raw_id])
    looked_at.clear()
    looked_at.update(last | {job.raw_id: now for job in chosen})
    return chosen
