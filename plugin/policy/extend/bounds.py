"""How far the rest of the cluster lets a limit be raised. No scheduler checks this for us."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from lastlap.core.config.hook import ExtendConfig
from lastlap.core.durations import format_duration
from lastlap.core.jobs import Job
from lastlap.plugin.scheduler import Snapshot


class Bound(NamedTuple):
    """The most that may be added to a limit, on one account."""

    room_s: float
    cause: str
    #: A clause, to follow "because".
    why: str


class ClusterBounds:
    """Reservations, maxima, draining nodes and planned starts, as one snapshot has them."""

    def __init__(self, snapshot: Snapshot, settings: ExtendConfig, now: float) -> None:
        self._snapshot = snapshot
        self._settings = settings
        self._now = now

    @cached_property
    def plans(self) -> dict[str, list[Job]]:
        """The waiting jobs that the scheduler means to start on each node."""
        plans = defaultdict(list)
        for job in (*self._snapshot.jobs, *self._snapshot.waiting_elsewhere):
            if job.planned_start is not None and job.state == "pending":
                for node in job.planned_nodes:
                    plans[node].append(job)
        return dict(plans)

    def bounds(self, job: Job) -> Iterator[Bound]:
        """The bounds on a running job that has a limit."""
        limit_s = job.limit_s or 0.0
        end = self._now + limit_s - job.elapsed_s
        yield from self._maxima(job, limit_s)
        yield from self._reservations(job, end)
        yield from self._planned_starts(job, end, limit_s - (job.requested_s or limit_s))
        for name in job.nodes:
            node = self._snapshot.nodes.get(name)
            if node is not None and node.draining:
                yield Bound(0.0, "draining", f"node {name} is draining")
                break

    def _maxima(self, job: Job, limit_s: float) -> Iterator[Bound]:
        for name, max_s in (
            (f"partition {job.partition}", self._snapshot.partition(job).max_s),
            (f"QOS {job.qos}", self._snapshot.qos_max_s.get(job.qos)),
            (f"{job.user} in account {job.account}", self._association_max_s(job)),
        ):
            if max_s is not None:
                room_s = max_s + self._settings.past_maximum - limit_s
                yield Bound(room_s, "maximum", f"{name} allows at most {format_duration(max_s)}")

    def _association_max_s(self, job: Job) -> float | None:
        """The maximum of a QOS takes its place, as one must have for a job that asked for more."""
        maxima, who = self._snapshot.association_max_s, (job.account, job.user)
        max_s = maxima.get((*who, job.partition)) or maxima.get((*who, ""))
        if job.qos in self._snapshot.qos_max_s or (max_s or 0) < (job.requested_s or 0):
            return None
        return max_s

    def _reservations(self, job: Job, end: float) -> Iterator[Bound]:
        snapshot = self._snapshot
        if snapshot.reservations is None:
            yield Bound(0.0, "reservation", "the reservations could not be read")
            return
        gone = end + snapshot.partition(job).grace_s + snapshot.late_s
        for each in snapshot.reservations:
            if job.reservation and each.name == job.reservation:
                why = f"its reservation {each.name} ends {self._when(each.end)}"
                yield Bound(each.end - gone, "reservation", why)
            elif each.end > self._now and (
                each.nodes is None or not each.nodes.isdisjoint(job.nodes)
            ):
                why = f"reservation {each.name} takes its nodes {self._when(each.start)}"
                yield Bound(each.start - gone, "reservation", why)

    def _planned_starts(self, job: Job, end: float, granted_s: float) -> Iterator[Bound]:
        # Each extension moves the plan, so the delay that is allowed is for all of them together.
        delay_s = max(self._settings.max_delay - granted_s, 0.0)
        # A job planned well before this one was ever due to end does not need its cores.
        earliest = end - granted_s - self._snapshot.plan_error_s
        start, waiting = min(
            (
                (other.planned_start, other.id)
                for node in job.nodes
                for other in self.plans.get(node, ())
                if other.planned_start is not None and other.planned_start >= earliest
            ),
            default=(None, ""),
        )
        if start is not None:
            slack_s = max(start - end - self._snapshot.partition(job).grace_s, 0.0)
            why = f"job {waiting} is planned to start on its nodes {self._when(start)}"
            yield Bound(slack_s + delay_s, "planned start", why)

    def _when(self, instant: float) -> str:
        return f"in {format_duration(instant - self._now)}" if instant > self._now else "now"
