"""What bounds the jobs: the server's settings, its queues, its nodes and its reservations."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from lastlap.plugin.pbs import gpus
from lastlap.plugin.pbs.fields import count, duration_s, instant, is_true, label, places, size_mb
from lastlap.plugin.pbs.formats import Record
from lastlap.plugin.scheduler import Node, Partition, Reservation

#: At its slowest, pbs_mom checks limits and reports usage this often.
POLL_S = 120.0
#: The signal that cannot be caught comes at the first poll after `kill_delay`.
_KILL_POLL_S = 30.0
_MAXIMUM = "resources_max.walltime"
_ASSIGNED = "resources_assigned.ncpus"
_DRAINING = frozenset({"offline", "maintenance"})
_EMPTY = Node(cores=0, free=0, free_mb=0)
_GONE = frozenset({"down", "state-unknown", "stale", "unresolvable"})


@dataclass(kw_only=True)
class PbsSite:
    """Whatever could not be read is empty, and named in `gaps`."""

    server: Record = field(default_factory=dict)
    queues: Mapping[str, Record] = field(default_factory=dict)
    vnodes: Mapping[str, Record] = field(default_factory=dict)
    schedulers: Mapping[str, Record] = field(default_factory=dict)
    #: From the default scheduler's `sched_config`; `None` when that cannot be read.
    policy: Mapping[str, bool] | None = None
    reservations: list[Reservation] = field(default_factory=list)
    reserved_queues: frozenset[str] = frozenset()
    #: Queues whose jobs cannot start.
    stopped: frozenset[str] = frozenset()
    gaps: list[str] = field(default_factory=list)

    @cached_property
    def host_of(self) -> dict[str, str]:
        """By vnode."""
        return {
            name: _host(name, vnode.get("resources_available.host"))
            for name, vnode in self.vnodes.items()
        }

    def hosts(self, chunks: str) -> tuple[str, ...]:
        """The hosts that these vnodes are on. A node daemon goes by its host's name."""
        return tuple(
            dict.fromkeys([self.host_of.get(name) or _host(name) for name in places(chunks)])
        )

    @cached_property
    def nodes(self) -> dict[str, Node]:
        nodes: dict[str, Node] = {}
        for name, vnode in self.vnodes.items():
            states = {state.strip() for state in vnode.get("state", "").split(",")}
            draining = not states.isdisjoint(_DRAINING)
            # Nobody waits for a node that is merely out of reach, and its jobs may still run.
            if not draining and not states.isdisjoint(_GONE):
                continue
            # A vnode that borrows another's cores shows `@other`.
            available = vnode.get("resources_available.ncpus", "0")
            cores = 0 if available.startswith("@") else max(count(available), 0)
            free = cores and cores - min(max(count(vnode.get(_ASSIGNED)), 0), cores)
            host = self.host_of[name]
            rest = nodes.get(host, _EMPTY)
            all_gpus, free_gpus = gpus.of_vnode(vnode)
            nodes[host] = Node(
                cores=rest.cores + cores,
                free=rest.free + (free if states == {"free"} else 0),
                draining=rest.draining or draining,
                free_mb=rest.free_mb + _free_mb(vnode),
                gpus=_added(rest.gpus, all_gpus),
                free_gpus=_added(rest.free_gpus, free_gpus),
            )
        return nodes

    def open_queues(self) -> list[str]:
        """All but those of reservations, which come and go, and whose jobs are never preempted."""
        return [name for name in self.queues if name not in self.reserved_queues]

    def express(self) -> list[str]:
        """The queues whose jobs preempt the others."""
        default = self.schedulers.get("default", {})
        by_queue = "express_queue" in default.get("preempt_prio", "")
        if not (by_queue and self.allows("preemptive_sched")):
            return []
        least = count(default.get("preempt_queue_prio"), 150)
        return [name for name, q in self.queues.items() if count(q.get("Priority")) >= least]

    def partitions(self) -> dict[str, Partition]:
        express = self.express()
        tied: dict[str, set[str]] = {}
        for name, vnode in self.vnodes.items():
            tied.setdefault(vnode.get("queue", ""), set()).add(self.host_of[name])
        untied = frozenset(tied.pop("", ()))
        return {
            name: Partition(
                max_s=duration_s(queue.get(_MAXIMUM, self.server.get(_MAXIMUM))),
                tier=int(name in express),
                preemptible=bool(express) and name not in (*express, *self.reserved_queues),
                nodes=frozenset(tied.get(name, untied)) if tied else None,
            )
            for name, queue in self.queues.items()
        }

    def late_s(self) -> float:
        delays = (duration_s(queue.get("kill_delay")) or 10.0 for queue in self.queues.values())
        return POLL_S + max(delays, default=10.0) + _KILL_POLL_S

    def plan_error_s(self) -> float:
        """A planned start is as old as the last scheduling cycle."""
        return duration_s(self.server.get("scheduler_iteration")) or 600.0

    def allows(self, option: str) -> bool:
        """False only if `sched_config` is known to have that option off."""
        return self.policy is None or self.policy[option]


def _host(vnode: str, stated: str | None = None) -> str:
    return label(stated or vnode.partition("[")[0])


def _added(counts: Mapping[str, int], more: Mapping[str, int]) -> Mapping[str, int]:
    return Counter(counts) + Counter(more) if counts and more else counts or more


def _free_mb(vnode: Record) -> float:
    available = vnode.get("resources_available.mem")
    if available is None:
        return math.inf
    if available.startswith("@"):
        return 0
    return max(size_mb(available) - size_mb(vnode.get("resources_assigned.mem", "0")), 0)


def stopped_queues(queues: Mapping[str, Record]) -> frozenset[str]:
    return frozenset(
        name
        for name, queue in queues.items()
        if not is_true(queue.get("started")) or queue.get("queue_type", "").startswith("R")
    )


def read_reservations(
    records: Iterable[tuple[str, Record]], site: PbsSite
) -> Iterator[Reservation]:
    """Each goes by the name of its queue, which is all that its jobs know of it."""
    for name, record in records:
        # PBS has yet to place it, and will do so around the limits that jobs have by then.
        if record.get("reserve_state") == "RESV_UNCONFIRMED" and "resv_nodes" not in record:
            continue
        start, end = instant(record.get("reserve_start")), instant(record.get("reserve_end"))
        if start is None or end is None:
            raise ValueError(f"reservation {name} has no start or no end")
        nodes = frozenset(site.hosts(record.get("resv_nodes", "")))
        name = label(record.get("queue", name))
        yield Reservation(name=name, start=start, end=end, nodes=nodes or None)
