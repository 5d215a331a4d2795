"""Chooses the jobs that need a forecast in a cycle, and asks each policy in order of urgency."""

from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import repeat
from typing import Any

from lastlap.core.decisions import VERDICTS, Decision, Order
from lastlap.core.jobs import Job
from lastlap.plugin.policy import reconcile
from lastlap.plugin.policy.backfill import waiting_jobs
from lastlap.plugin.policy.context import CycleContext, Intent, IntentGroup
from lastlap.plugin.policy.extend import early, give_back, near_limit, owner_requests
from lastlap.plugin.policy.preempt import urgent_jobs

#: Preemptible jobs looked at in one cycle; the rest take their turn in the next.
_SHIELD_LOOKS = 500
#: Likewise the jobs that may get time early. Each look costs the controller a forecast.
EARLY_LOOKS = 250
#: Refusals journalled for one limit of one attempt, so that a wavering forecast fills no disk.
_MOST_REFUSALS = 6


class CyclePlan:
    """`looked_at` outlives the cycle: for each purpose, when each job was last considered.

    The `overrunning` jobs do not wait for their turn at an early grant.
    """

    def __init__(
        self, context: CycleContext, looked_at: dict[str, dict[str, float]], overrunning: Set[str]
    ) -> None:
        self._context = context
        self.near = near_limit.due_jobs(context)
        self._urgent = urgent_jobs.urgent_job(context)
        self._preemptible = _in_turn(
            urgent_jobs.preemptible(context), _SHIELD_LOOKS, looked_at.setdefault("shield", {})
        )
        near = {job.raw_id for job in self.near}
        far = [job for job in early.candidates(context) if job.raw_id not in near]
        turns = looked_at.setdefault("early", {})
        turns.update(dict.fromkeys(overrunning, -1.0))
        self.early = _in_turn(far, EARLY_LOOKS, turns)
        self._head = waiting_jobs.queue_head(context)
        self._gaps = waiting_jobs.gaps(context, self._head)
        self._estimable = _distinct(self._head + waiting_jobs.estimated(context))

    @property
    def others(self) -> list[Job]:
        """The jobs beyond `near` and `early` whose forecasts are needed."""
        jobs = self._preemptible + (self._urgent.candidates if self._urgent else [])
        if "estimate" in self._context.snapshot.abilities:
            jobs += self._estimable
        for gap in self._gaps:
            jobs += gap.fitting + gap.blockers
        near = {job.raw_id for job in self.near}
        return [job for job in _distinct(jobs) if job.raw_id not in near]

    def groups(
        self, orders: Iterable[Order], requests: Sequence[Order] = ()
    ) -> Iterator[IntentGroup]:
        """What to do, less repeated refusals and second changes to one job.

        Each group is decided only when it is asked for, and so sees what the hook has spent.
        """
        changed: set[str] = set()
        for group in self._proposals(orders, requests):
            if group and all(
                intent.job.raw_id not in changed and _is_news(self._context, intent)
                for intent in group
            ):
                changed.update(i.job.raw_id for i in group if _takes_turn(i.decision))
                yield group

    def _proposals(
        self, orders: Iterable[Order], requests: Sequence[Order]
    ) -> Iterator[IntentGroup]:
        context = self._context
        yield from (_answer(context, order) for order in orders)
        yield from _singly(reconcile.repairs(context))
        # An owner who has asked for time is answered before the job can be ended.
        yield from near_limit.decide(context, self.near, owner_requests.decide(context, requests))
        yield from _singly(reconcile.restores(context))
        yield from _singly(reconcile.releases(context))
        if self._urgent:
            yield urgent_jobs.make_room(context, self._urgent)
        yield from _singly(urgent_jobs.shields(context, self._preemptible))
        yield from early.decide(context, self.early)
        yield from give_back.after_checkpoints(context, self.near)
        yield from _singly(waiting_jobs.lifts(context, self._gaps))
        yield from _singly(waiting_jobs.estimates(context, self._estimable))

    def estimates(self) -> list[tuple[Job, float]]:
        """For jobs yet to be submitted that are like those now waiting."""
        context = self._context
        if "estimate" not in context.snapshot.abilities:
            return []
        return [
            (job, proposal.runtime_s)
            for job, proposal in waiting_jobs.proposals(context, self._head)
            if proposal.runtime_s is not None
            and not context.observed(job, "backfill")
            # The next such job may be sent to any partition.
            and not waiting_jobs.may_meet_reservation(context, job, None)
        ]


def _singly(intents: Iterable[Intent]) -> Iterator[IntentGroup]:
    return ([intent] for intent in intents)


def _answer(context: CycleContext, order: Order) -> IntentGroup:
    job = context.by_raw_id.get(order.raw_id)
    if job is None or order.attempt not in (job.attempt, f"{job.raw_id}@0"):
        reason = f"{order.by} asked to {order.action} it, but it has left the queue."
        job = Job(id=order.raw_id, raw_id=order.raw_id, state="unknown")
        manual: dict[str, Any] = {"cause": "manual", "by": order.by, "order": order.serial}
        return [context.decide(job, "refuse", reason, attempt=order.attempt, **manual)]
    if any(decision.pending for decision in context.record(job).decisions):
        return []
    return [near_limit.manual_order(context, order, job)]


def _takes_turn(decision: Decision) -> bool:
    """A job gets one change, or one administrator's order, in a cycle."""
    return decision.pending or decision.cause == "manual"


def _is_news(context: CycleContext, intent: Intent) -> bool:
    decision = intent.decision
    if decision.action not in VERDICTS or decision.by:
        return True
    earlier = [
        (each.action, each.cause)
        for each in context.record(intent.job).decisions
        if each.action in VERDICTS and each.before_s == decision.before_s and not each.by
    ]
    return len(earlier) < _MOST_REFUSALS and earlier[-1:] != [(decision.action, decision.cause)]


def _distinct(jobs: list[Job]) -> list[Job]:
    return list({job.raw_id: job for job in jobs}.values())


def _in_turn(jobs: list[Job], most: int, looked_at: dict[str, float]) -> list[Job]:
    """Turns are counted, not timed, so that a clock that is set back starves no job."""
    raw_ids = [job.raw_id for job in jobs]
    last = [*map(looked_at.get, raw_ids, repeat(0.0))]
    chosen = [jobs[at] for at in sorted(range(len(jobs)), key=last.__getitem__)[:most]]
    looked_at.clear()
    looked_at.update(zip(raw_ids, last, strict=True))
    looked_at.update(dict.fromkeys((job.raw_id for job in chosen), max(last, default=0.0) + 1))
    return chosen
