"""Takes in the nodes' reports and joins each window to its attempt, the urgent ones first."""

import struct
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import lt

import numpy as np
from msgspec.structs import replace

from lastlap.core.errors import FormatError
from lastlap.core.machine import Machine, short_name
from lastlap.core.wire.node import MAX_AMOUNT, MAX_READINGS, Report, Window
from lastlap.daemon.controller.ingest.unmatched import ReceivedWindow, UnmatchedWindows
from lastlap.daemon.controller.jobs.attempts import Attempt, Attempts
from lastlap.daemon.controller.jobs.interning import intern
from lastlap.daemon.controller.store.archive import Archive
from lastlap.daemon.controller.store.compression import STORED

WINDOW_OUTCOMES = ("joined", "late", "unmatched", "dropped")
MOST_NODES = 100_000
#: What all nodes together may say of their hardware; a usual one says under 2 kB.
DESCRIPTION_BYTES = 128 << 20
_MACHINE_CHARS = 512
#: Windows of jobs that are far from a decision wait their turn: about 10,000 usual ones, and for
#: this long, at most.
WAITING_BYTES = 36 << 20
WAIT_S = 5.0
#: How fast two steady clocks may drift apart.
_DRIFT = 1e-3


@dataclass(slots=True)
class NodeState:
    """What is known of one node daemon."""

    route: bytes
    heard_at: float
    #: How far the controller's steady clock is ahead of the node's, by its quickest report.
    skew_s: float
    #: How far the node's system clock is ahead of its steady one.
    stepped_s: float
    machine: Machine | None = None
    absent: dict[str, str] = field(default_factory=dict)
    gpus: tuple[str, ...] = ()
    #: Roughly how much memory those three take.
    size: int = 0


class WindowJoiner:
    """Accepts a window only from a node that the job holds, and only for the job's owner."""

    def __init__(self, attempts: Attempts, archive: Archive) -> None:
        self._attempts = attempts
        self._archive = archive
        self._urgent: deque[ReceivedWindow] = deque()
        self._waiting: deque[ReceivedWindow] = deque()
        self._waiting_bytes = self._description_bytes = 0
        self.nodes: dict[str, NodeState] = {}
        #: Windows by which of the `WINDOW_OUTCOMES` they had.
        self.counts: Counter[str] = Counter()
        #: Called with the route of a node that asks for learned pairs, and the window that asks.
        self.on_wants_pairs: list[Callable[[bytes, Attempt, Window], None]] = []
        self._unmatched = UnmatchedWindows(self.counts)

    @property
    def backlog(self) -> int:
        return len(self._urgent) + len(self._waiting)

    def take(self, report: Report, route: bytes, now: float) -> None:
        """Checks a report, and leaves its windows for `work`."""
        try:
            checked = [(window, _checked_ages(window)) for window in report.windows]
            _check_values(report.windows)
        except FormatError:
            # One job's bad window must not cost the node's other jobs theirs.
            if sound := tuple(filter(_is_sound, report.windows)):
                self.take(replace(report, windows=sound), route, now)
            raise
        name = short_name(report.node)
        skew_s = self._update_node(name, report, route, now).skew_s
        for window, ages_s in checked:
            names = "".join((*window.channels, *window.partial, *window.coverage, *window.mica))
            count = len(window.channels) + len(window.partial) + len(window.coverage)
            size = len(window.readings) + _text_bytes(names, count + len(window.mica) + 8)
            received = ReceivedWindow(name, window, ages_s, window.began + skew_s, now, size)
            if self._attempts.is_near(window.key, name, now):
                self._urgent.append(received)
            else:
                self._waiting.append(received)
                self._waiting_bytes += size
        while self._waiting_bytes > WAITING_BYTES:
            self._drop_oldest()

    def work(self, now: float, most: int) -> None:
        """Joins every window of the jobs that are near a decision, and `most` of the others."""
        while self._waiting and now - self._waiting[0].heard_at > WAIT_S:
            self._drop_oldest()
        while self._urgent:
            self._join_or_hold(self._urgent.popleft())
        for _ in range(min(most, len(self._waiting))):
            self._join_or_hold(self._next_waiting())

    def retry(self, now: float, nodes: Iterable[str] | None = None) -> None:
        """Offers again the windows that no job claimed, from these nodes or from all."""
        names = None if nodes is None else map(short_name, nodes)
        self._unmatched.offer(self._join, now, names)

    def forget_nodes(self, silent_since: float) -> None:
        """A cloud's nodes come and go under ever new names."""
        self.nodes = {name: n for name, n in self.nodes.items() if n.heard_at >= silent_since}
        self._description_bytes = sum(node.size for node in self.nodes.values())

    def _update_node(self, name: str, report: Report, route: bytes, now: float) -> NodeState:
        skew_s, node = now - report.sent_at, self.nodes.get(name)
        if node is None:
            if len(self.nodes) >= MOST_NODES:
                raise FormatError(f"more than {MOST_NODES} nodes have reported")
            node = self.nodes[name] = NodeState(route, now, skew_s, report.stepped_s)
        elif route == node.route and report.stepped_s == node.stepped_s:
            # A report that was held up on the way must not pass for a fresh one.
            skew_s = min(skew_s, node.skew_s + _DRIFT * (now - node.heard_at))
        node.route, node.heard_at = route, now
        node.skew_s, node.stepped_s = skew_s, report.stepped_s
        if report.machine is not None:
            self._describe(node, report.machine, report.absent, report.gpus)
        return node

    def _describe(
        self, node: NodeState, machine: Machine, absent: dict[str, str], gpus: tuple[str, ...]
    ) -> None:
        hardware = machine.arch + machine.cpu + machine.kernel
        if len(hardware) > _MACHINE_CHARS:
            raise FormatError(f"a machine is described in over {_MACHINE_CHARS} characters")
        texts = (hardware, *absent, *absent.values(), *gpus)
        size = _text_bytes("".join(texts), len(texts) + 3)
        if self._description_bytes + size - node.size > DESCRIPTION_BYTES:
            raise FormatError(f"the nodes' descriptions pass {DESCRIPTION_BYTES >> 20} MiB")
        self._description_bytes += size - node.size
        node.machine, node.absent, node.size = intern(machine), absent, size
        node.gpus = intern(gpus)

    def _next_waiting(self) -> ReceivedWindow:
        received = self._waiting.popleft()
        self._waiting_bytes -= received.size
        return received

    def _drop_oldest(self) -> None:
        """Counters are running totals, so only a job's last window cannot be made up for."""
        received = self._next_waiting()
        if received.window.final:
            self._urgent.append(received)
        else:
            self.counts["dropped"] += 1

    def _join_or_hold(self, received: ReceivedWindow) -> None:
        if not self._join(received):
            self._unmatched.keep(received)

    def _join(self, received: ReceivedWindow) -> bool:
        """False if no attempt claims the window."""
        window = received.window
        attempt = self._attempts.owner_of(window, received.node, received.began)
        if attempt is None:
            return False
        if attempt.job.state == "suspended":
            self.counts["late"] += 1
            return True
        readings = attempt.readings_for(window, received.node, received.began)
        if readings is None:
            self.counts["unmatched"] += 1
            return True
        offset_s, before_s = readings.shift_s - attempt.suspended_s, readings.age_s
        first_s, last_s = received.ages_s[0], received.ages_s[-1]
        if not attempt.add_window(window, readings, first_s, last_s, offset_s):
            self.counts["late"] += 1
            return True
        self.counts["joined"] += 1
        readings.heard_at = min(received.began + last_s, received.heard_at)
        if node := self.nodes.get(received.node):
            readings.machine = node.machine or readings.machine
            for answer in self.on_wants_pairs if window.wants_pairs else ():
                answer(node.route, attempt, window)
        self._archive.keep_window(attempt, readings, first_s + offset_s, before_s)
        return True


def _text_bytes(joined: str, count: int) -> int:
    """Roughly the memory of so many strings, whose text is this."""
    return sys.getsizeof(joined) + 72 * count


def _is_sound(window: Window) -> bool:
    try:
        _checked_ages(window)
        _check_values([window])
    except FormatError:
        return False
    return True


def _checked_ages(window: Window) -> tuple[float, ...]:
    try:
        ages_s = window.ages_s
    except struct.error:
        ages_s = ()
    if not 0 < len(ages_s) <= MAX_READINGS:
        raise FormatError(f"a window's readings do not fit its channels, or pass {MAX_READINGS}")
    if not (ages_s[0] >= 0 and all(map(lt, ages_s, ages_s[1:]))):
        raise FormatError("a window's ages do not rise")
    return ages_s


def _check_values(windows: Iterable[Window]) -> None:
    values = np.frombuffer(b"".join([window.readings for window in windows]), STORED)
    if np.count_nonzero((values < 0) | (values > MAX_AMOUNT)):
        raise FormatError(f"a reading is below 0 or above {MAX_AMOUNT:g}")
