"""The attempts that the hook has reported, and which of them a node's window belongs to.

Only this module writes an attempt.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from dataclasses import dataclass, field
from itertools import count
from typing import cast, get_args

from msgspec import Struct
from msgspec.structs import replace

from lastlap.core.beliefs import Belief, Layer, UnreadBy
from lastlap.core.jobs import ENDED, Job
from lastlap.core.learned_pairs import RunPairs
from lastlap.core.machine import short_name
from lastlap.core.wire.node import Window
from lastlap.core.workflow_steps import kind_of
from lastlap.daemon.controller.ingest.readings import NodeReadings
from lastlap.daemon.controller.jobs.interning import intern

#: How far a scheduler's whole seconds, and delays on the way, may put two clocks apart.
SLACK_S = 3.0
#: How long after its start a job may reach a node that knows it only by an opaque name.
_LAUNCH_S = 30.0
#: A job that was never requeued has no other attempt to be taken for, so its start may be this
#: far out: the scheduler's clock need not be the hook's.
_FIRST_ATTEMPT_SLACK_S = 300.0
#: Without cgroups a job reaches a node anew with each step; this bounds how often on average.
_STEPS_PER_NODE = 16
_SHARED = ("name", "user", "account", "partition", "qos")
# Replaced and never changed, so one serves every attempt.
_NONE: dict[str, float] = {}


class Checkpoint(Struct, frozen=True, rename={"readings": "part"}):
    """What a restart needs of an attempt on one node."""

    readings: NodeReadings
    app: str
    scripted: bool
    mica: dict[str, float]
    belief: Belief | None = None
    run_pairs: RunPairs | None = None
    traps_warning: bool = False


@dataclass(eq=False, slots=True)
class Attempt:
    """One attempt, with what its nodes have said. Instants are by the controller's clock."""

    #: Rises in the order in which the controller heard of them.
    serial: int
    job: Job
    #: When `job` was true.
    read_at: float
    #: How far the controller's clock is ahead of the scheduler's.
    skew_s: float = 0.0
    app: str = ""
    scripted: bool = False
    windows: int = 0
    #: By node and the instant at which the job began there.
    node_readings: Mapping[tuple[str, float], NodeReadings] = field(default_factory=dict)
    mica: dict[str, float] = field(default_factory=lambda: _NONE)
    coverage: dict[str, float] = field(default_factory=lambda: _NONE)
    #: Its latest progress, whether buffered output seems to hide that, and which node says so.
    belief: Belief | None = None
    buffered: bool = False
    belief_node: str = ""
    unread_by: UnreadBy = ""
    run_pairs: RunPairs | None = None
    traps_warning: bool = False
    #: Until when its nodes have been told to sample continuously.
    near_until: float = 0.0

    @property
    def ended(self) -> bool:
        return self.job.state in ENDED

    @property
    def kind(self) -> str:
        """The name under which its runs and its trust are kept: its step, or else its program."""
        return kind_of(self.job, self.app)

    @property
    def start(self) -> float:
        return (self.job.start or 0.0) + self.skew_s

    @property
    def suspended_s(self) -> float:
        """How long it has been stopped, which a node's ages include and the limit does not."""
        until = self.job.end + self.skew_s if self.ended and self.job.end else self.read_at
        stopped_s = until - self.start - self.job.elapsed_s
        return stopped_s if stopped_s > SLACK_S else 0.0

    def ran_at(self, instant: float, early_s: float) -> bool:
        job = self.job
        if job.start is None or instant < self.start - early_s:
            return False
        return not (self.ended and job.end) or instant <= job.end + self.skew_s + SLACK_S

    def job_at(self, now: float) -> Job:
        if self.job.state != "running":
            return self.job
        return replace(self.job, elapsed_s=self.job.elapsed_s + max(now - self.read_at, 0.0))

    def readings_for(self, window: Window, node: str, began: float) -> NodeReadings | None:
        """Where the window goes. `None` if the job has reached its nodes too often."""
        if (known := self.node_readings.get((node, window.began))) is not None:
            return known
        shift_s = began - self.start if began - self.start > SLACK_S else 0.0
        for earlier in self.node_readings.values():
            # A restarted daemon works out `began` again, perhaps by a clock that has been set.
            if earlier.node == node and not earlier.final:
                apart_s = min(abs(earlier.began - window.began), abs(earlier.shift_s - shift_s))
                if apart_s < SLACK_S:
                    return earlier
        if len(self.node_readings) >= _STEPS_PER_NODE * len(self.job.nodes):
            return None
        return self._add(NodeReadings(intern(node), window.key, window.began, shift_s))

    def add_window(
        self, window: Window, readings: NodeReadings, first_s: float, last_s: float, offset_s: float
    ) -> bool:
        """Takes the arguments of `NodeReadings.add`. False for a late or repeated window."""
        restarted = readings.is_from_new_daemon(window)
        if not readings.add(window, first_s, last_s, offset_s):
            return False
        self.windows += 1
        if restarted:
            # The new daemon was never told to sample continuously. The hook's next call tells it.
            self.near_until = 0.0
        renamed = window.app and (window.app, window.scripted) != (self.app, self.scripted)
        if renamed and not (self.app and readings.keeps_name()):
            self.app, self.scripted = intern(window.app), window.scripted
        if window.mica:
            self.mica = window.mica
        if window.final:
            self.coverage = window.coverage
        self.traps_warning |= window.traps_warning
        self.unread_by = window.unread_by
        self._keep_progress(window, readings)
        found = window.checkpoints
        readings.checkpoints = found and found.shifted(offset_s)
        return True

    def restore(self, saved: Checkpoint) -> None:
        self.windows += self._add(saved.readings.restored()).windows
        self.app, self.scripted = intern(saved.app) or self.app, saved.scripted
        self.mica = saved.mica or self.mica
        self.run_pairs = saved.run_pairs or self.run_pairs
        self.traps_warning |= saved.traps_warning
        if saved.belief:
            self.belief, self.belief_node = saved.belief, saved.readings.node

    def checkpoint(self, readings: NodeReadings) -> Checkpoint:
        belief = self.belief if readings.node == self.belief_node else None
        pairs = self.run_pairs if readings.final else None
        saved = replace(readings, unsaved=b"")
        return Checkpoint(
            saved, self.app, self.scripted, self.mica, belief, pairs, self.traps_warning
        )

    def mark_near(self, until: float) -> None:
        self.near_until = until

    def mark_vanished(self, now: float) -> None:
        """It may have finished, or been killed: nothing can be learned from it."""
        self.job, self.read_at = replace(self.job_at(now), state="unknown"), now

    def _keep_progress(self, window: Window, readings: NodeReadings) -> None:
        """Usually one node has the job's log, and the silence of the others must not erase that."""
        if belief := window.belief:
            moved_s = belief.moved_s + readings.shift_s - self.suspended_s
            belief = replace(belief, moved_s=max(0.0, moved_s))
        better = _belief_rank(belief, window.buffered) > _belief_rank(self.belief, self.buffered)
        if better or readings.node == self.belief_node:
            self.belief, self.buffered, self.belief_node = belief, window.buffered, readings.node
        if window.final and window.pairs and window.app:
            run = RunPairs(window.app, window.pairs_key_id, window.pairs)
            # A run counts once, however many nodes or steps it had.
            self.run_pairs = max(run, self.run_pairs or run, key=_pairs_rank)

    def _add(self, readings: NodeReadings) -> NodeReadings:
        cast(dict[object, object], self.node_readings)[readings.node, readings.began] = readings
        return readings


class Attempts:
    """Finds attempts by name, by id and by node."""

    def __init__(self) -> None:
        self._by_name: dict[str, Attempt] = {}
        self._by_raw_id: defaultdict[str, list[Attempt]] = defaultdict(list)
        self._by_node: defaultdict[str, set[Attempt]] = defaultdict(set)
        self._by_user: defaultdict[str, dict[Attempt, None]] = defaultdict(dict)
        self._serials = count(1)
        #: Called with each attempt that is removed, by those who keep something about it.
        self.on_remove: list[Callable[[Attempt], object]] = []

    def __iter__(self) -> Iterator[Attempt]:
        return iter(self._by_name.values())

    def __len__(self) -> int:
        return len(self._by_name)

    def get(self, name: str) -> Attempt | None:
        return self._by_name.get(name)

    def of_user(self, user: str) -> Collection[Attempt]:
        return self._by_user.get(user, ())

    def put(self, job: Job, read_at: float, skew_s: float) -> Attempt:
        """Adds an attempt, or updates it."""
        names = {name: intern(getattr(job, name)) for name in _SHARED}
        names["id"] = job.raw_id if job.id == job.raw_id else job.id
        job = replace(job, nodes=tuple(map(intern, job.nodes)), **names)
        attempt = self._by_name.get(job.attempt)
        if attempt is None:
            attempt = self._by_name[job.attempt] = Attempt(next(self._serials), job, read_at)
            self._by_raw_id[job.raw_id].append(attempt)
        elif not job.nodes:
            # A scheduler may stop listing the nodes of an ended job before its last windows come.
            job = replace(job, nodes=attempt.job.nodes)
        self._unindex_nodes(attempt)
        if job.user != attempt.job.user:
            self._unindex_user(attempt)
        self._by_user[job.user][attempt] = None
        attempt.job, attempt.read_at, attempt.skew_s = job, read_at, skew_s
        for node in job.nodes:
            self._by_node[short_name(node)].add(attempt)
        return attempt

    def remove(self, attempt: Attempt) -> None:
        for forget in self.on_remove:
            forget(attempt)
        self._unindex_nodes(attempt)
        self._unindex_user(attempt)
        del self._by_name[attempt.job.attempt]
        self._by_raw_id[attempt.job.raw_id].remove(attempt)
        if not self._by_raw_id[attempt.job.raw_id]:
            del self._by_raw_id[attempt.job.raw_id]

    def is_near(self, key: str, node: str, now: float) -> bool:
        """Whether a decision is near for the job that this node knows by this key."""
        attempts = self._by_raw_id.get(key) or self._by_node.get(node) or ()
        return any(attempt.near_until > now for attempt in attempts)

    def busy_nodes(self, leaving_out: Set[str]) -> list[str]:
        nodes = self._by_node.keys() - leaving_out
        return [n for n in nodes if any(a.job.state == "running" for a in self._by_node[n])]

    def owner_of(self, window: Window, node: str, began: float) -> Attempt | None:
        """The attempt that holds this node, has this owner, and was running at `began`."""
        held, named = self._by_node.get(node, ()), self._by_raw_id.get(window.key)
        owned = []
        for attempt in named or (() if window.key[:1].isdigit() else held):
            if attempt in held and attempt.job.uid in (None, window.uid):
                readings = attempt.node_readings.get((node, window.began))
                if readings is not None and readings.key == window.key:
                    return attempt
                owned.append(attempt)
        if named:
            alone = len(named) == 1 and not named[0].job.restarts
            early_s = _FIRST_ATTEMPT_SLACK_S if alone else SLACK_S
            fitting = [attempt for attempt in owned if attempt.ran_at(began, early_s)]
            return max(fitting, key=lambda attempt: attempt.start, default=None)
        # An opaque cgroup name gives no id, so only a sole candidate will do.
        launched = [a for a in owned if a.ran_at(began, SLACK_S) and began < a.start + _LAUNCH_S]
        return launched[0] if len(launched) == 1 else None

    def _unindex_user(self, attempt: Attempt) -> None:
        del self._by_user[attempt.job.user][attempt]
        if not self._by_user[attempt.job.user]:
            del self._by_user[attempt.job.user]

    def _unindex_nodes(self, attempt: Attempt) -> None:
        for node in map(short_name, attempt.job.nodes):
            self._by_node[node].discard(attempt)
            if not self._by_node[node]:
                del self._by_node[node]


def _belief_rank(belief: Belief | None, buffered: bool) -> tuple[bool, int, float]:
    if belief is None:
        return False, buffered, 0.0
    return True, -get_args(Layer).index(belief.layer), belief.moved_s


def _pairs_rank(run: RunPairs) -> tuple[bool, float]:
    pairs = run.pairs.pairs
    return bool(pairs), max((each.score for each in pairs if each.held), default=-1e9)
