"""The interface that each scheduler implements, and the snapshot that it reads."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from lastlap.core.decisions import Action
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import Job

#: What a scheduler may offer beyond setting limits.
Ability = Literal["cancel", "requeue", "shield", "steer", "lift", "estimate", "revise"]


class RejectedError(LastlapError):
    """A change was certainly not made. After any other error it may have been."""


@dataclass(frozen=True, kw_only=True)
class Marker:
    """What we leave on a job: enough to tell its owner why, and to undo it with no controller."""

    #: The owner's walltime and the limit that we put in its place.
    requested_s: float | None = None
    limit_s: float | None = None
    #: What else we have done to the job, and when that lapses.
    hold: Action | None = None
    until: float | None = None
    #: The held value (a priority, an estimate) as it was and as we set it; the scheduler's own.
    was: int | None = None
    value: int | None = None
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Reservation:
    name: str
    start: float
    end: float
    #: `None` is the whole cluster.
    nodes: frozenset[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Partition:
    """A Slurm partition or a PBS queue."""

    max_s: float | None = None
    #: The site's own grace past the limit (`OverTimeLimit`); may be infinite.
    grace_s: float = 0.0
    #: Its waiting jobs may preempt the jobs of a `preemptible` partition with a lower tier.
    tier: int = 0
    preemptible: bool = False
    #: `None` is the whole cluster.
    nodes: frozenset[str] | None = None


@dataclass(frozen=True, kw_only=True)
class Node:
    cores: int
    #: Cores that a job could have now.
    free: int
    #: Someone waits for it to empty.
    draining: bool = False
    free_mb: float = math.inf
    #: All its GPUs and the free ones, by type. Those with no type are under "".
    gpus: Mapping[str, int] = field(default_factory=dict)
    free_gpus: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Charge:
    """What more time for a job would take from one allocation, such as an account's CPU minutes."""

    #: Its name, for people and to tell it from others.
    allocation: str
    #: What remains once every running job has had all its time.
    left: float
    #: What this job takes in a second; above zero.
    rate: float
    #: Otherwise each job has an allocation of its own by this name.
    shared: bool = True


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """The queue and what bounds it, at one moment."""

    #: Recently ended jobs too. The hook fills in or corrects `requested_s`.
    jobs: Sequence[Job]
    #: Waiting jobs that are another hook's. They are never changed, and must not be delayed.
    waiting_elsewhere: Sequence[Job] = ()
    #: Records that could not be read, and are not among `jobs`.
    unreadable: int = 0
    #: By raw id.
    markers: Mapping[str, Marker] = field(default_factory=dict)
    #: `None` when they could not be read, which forbids every extension.
    reservations: Sequence[Reservation] | None = ()
    partitions: Mapping[str, Partition] = field(default_factory=dict)
    qos_max_s: Mapping[str, float] = field(default_factory=dict)
    #: By account, user and partition; the last is empty for all of them.
    association_max_s: Mapping[tuple[str, str, str], float] = field(default_factory=dict)
    nodes: Mapping[str, Node] = field(default_factory=dict)
    #: Allocations are enforced, so no job is extended unless `Scheduler.charges` answers for it.
    has_allocations: bool = False

    #: Limits are whole multiples of this.
    unit_s: float = 0.01
    #: How long past its limit and grace a job may still hold its nodes.
    late_s: float = 0.0
    #: How long before the limit a change must be sent.
    notice_s: float = 0.0
    #: How much too early a planned start may be given.
    plan_error_s: float = 0.0
    #: Whether reading a limit back shows that it is in force. On PBS it does not.
    reading_confirms: bool = True
    #: Whether an owner or an administrator can change a limit. On one machine nobody can.
    others_set_limits: bool = True
    #: `estimate` is for waiting jobs; with `revise` it works on running ones too.
    abilities: frozenset[Ability] = frozenset()
    #: On an estimate, a job may be started ahead of a reservation that its limit runs into.
    estimates_overrun: bool = False
    #: An estimate would now become the limit of the job that has it.
    estimates_cut: bool = False
    #: Why this version of the scheduler is not trusted with requeues and priorities, if it is not.
    untested: str = ""

    def partition(self, job: Job) -> Partition:
        """The job's partition; the first, if it waits in several."""
        name = job.partition
        return self.partitions.get(name) or self.partitions.get(name.partition(",")[0], _PLAIN)


_PLAIN = Partition()


def require_unchanged(job: Job, fresh: Job, also_s: float | None, fixed_too: bool = False) -> None:
    """Raises unless a decision on `job` still applies. Its limit may already be `also_s`."""
    attempts = {(each.attempt, each.submit, each.restarts) for each in (job, fresh)}
    for differs, how in (
        (fresh.state != job.state, f"it is {fresh.state} now"),
        (len(attempts) > 1, "it has been requeued"),
        (fresh.limit_s not in (job.limit_s, also_s or job.limit_s), "its limit has changed"),
        (fresh.fixed and not fixed_too, fresh.fixed),
    ):
        if differs:
            raise RejectedError(how)


class Scheduler(ABC):
    """Reads a queue and changes jobs. It holds no policy.

    Every change is absolute, so that repeating it is harmless. It is given the job as last read,
    and raises `RejectedError` if the job is now another attempt or someone has changed its limit.
    """

    #: How often the scheduler has been called.
    calls = 0

    @abstractmethod
    def snapshot(self) -> Snapshot:
        """Reads the whole queue, or raises: a failed query is never an empty queue."""

    @abstractmethod
    def set_limit(self, job: Job, limit_s: float, marker: Marker) -> None:
        """Sets the limit, and leaves the marker where the owner can read it."""

    def charges(self, jobs: Sequence[Job]) -> Mapping[str, Sequence[Charge]]:
        """By raw id, for those of these running jobs whose allocations could all be read."""
        return {}

    def confirm(self, job: Job) -> None:  # noqa: B027
        """Raises `RejectedError` unless a job that others are to be requeued for still waits."""

    def cancel(self, job: Job, marker: Marker) -> None:
        """Ends this job alone, never the rest of its array."""
        raise RejectedError("this scheduler cannot cancel a job")

    def requeue(self, job: Job, marker: Marker) -> None:
        """Stops a running job and has it wait again."""
        raise RejectedError("this scheduler cannot requeue a job")

    def shield(self, job: Job, marker: Marker) -> None:
        """Keeps the scheduler's preemption off a running job."""
        raise RejectedError("this scheduler cannot shield a job")

    def steer(self, job: Job, victims: Sequence[Job], marker: Marker) -> None:
        """Lets a waiting job preempt only these."""
        raise RejectedError("this scheduler cannot steer preemption")

    def lift(self, job: Job, priority: int, marker: Marker) -> None:
        """Gives a waiting job this priority."""
        raise RejectedError("this scheduler cannot lift a job")

    def estimate(self, job: Job, runtime_s: float, marker: Marker) -> None:
        """Has the scheduler plan with this whole runtime, which must never end the job."""
        raise RejectedError("this scheduler cannot take an estimate")

    def release(self, job: Job, marker: Marker) -> None:
        """Undoes the marker's hold, unless someone has changed that value since, and unmarks it."""
        raise RejectedError("this scheduler has nothing to release")

    def leave_notice(self, job: Job, text: str) -> None:
        """Puts the text where the owner can read it, and changes nothing else."""
        raise RejectedError("this scheduler keeps no comments")

    def features(self) -> Mapping[str, str]:
        """For people: the version, and what its settings allow or why not, by feature."""
        return {}

    def flush(self) -> None:  # noqa: B027
        """Called at the end of each cycle, for a scheduler that must be told to look again."""

    def close(self) -> None:  # noqa: B027
        """Frees what the scheduler holds."""
