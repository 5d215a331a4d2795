"""Takes in the nodes' reports, and joins each window to its attempt."""

from collections import Counter, deque
from dataclasses import dataclass, field
from itertools import pairwise

from lastlap.core.errors import FormatError
from lastlap.core.machine import Machine
from lastlap.core.wire.node import Report, Window
from lastlap.daemon.controller.archive import Archive, StoredWindow
from lastlap.daemon.controller.attempts import SLACK_S, Attempt, Attempts, short_name
from lastlap.daemon.controller.readings import Readings

#: A job's first windows arrive before the hook has seen it. They wait this long, and this many.
HOLD_S = 180.0
MOST_HELD = 20_000
MOST_NODES = 100_000
#: Without cgroups a job reaches a node anew with each step; this bounds how often on average.
_VISITS_PER_NODE = 16


@dataclass(slots=True)
class NodeState:
    """What is known of one node daemon."""

    route: bytes
    heard_at: float
    #: How far the controller's clock is ahead of the node's, with the time on the way.
    skew_s: float = 0.0
    machine: Machine | None = None
    absent: dict[str, str] = field(default_factory=dict)


class Intake:
    """Accepts a window only from a node that the job holds, and only for the job's owner."""

    def __init__(self, attempts: Attempts, archive: Archive) -> None:
        self._attempts = attempts
        self._archive = archive
        self._held: deque[tuple[str, float, Window, float]] = deque()
        self._machines: dict[Machine, Machine] = {}
        self.nodes: dict[str, NodeState] = {}
        #: Windows by what became of them: `joined`, `late` or `unmatched`.
        self.counts: Counter[str] = Counter()

    def take(self, report: Report, route: bytes, now: float) -> None:
        name = short_name(report.node)
        for window in report.windows:
            _check(window)
        node = self.nodes.get(name)
        if node is None:
            if len(self.nodes) >= MOST_NODES:
                raise FormatError(f"more than {MOST_NODES} nodes have reported")
            node = self.nodes[name] = NodeState(route, now)
        node.route, node.heard_at, node.skew_s = route, now, now - report.sent_at
        if report.machine is not None:
            node.machine = self._machines.setdefault(report.machine, report.machine)
            node.absent = report.absent
        for window in report.windows:
            if not self._join(name, window, window.began + node.skew_s, now):
                self._held.append((name, window.began + node.skew_s, window, now))
        while len(self._held) > MOST_HELD:
            self._held.popleft()
            self.counts["unmatched"] += 1

    def retry(self, now: float) -> None:
        """Offers the waiting windows again, after the queue has changed."""
        for _ in range(len(self._held)):
            name, began, window, heard_at = waiting = self._held.popleft()
            if self._join(name, window, began, heard_at):
                continue
            if now - heard_at < HOLD_S:
                self._held.append(waiting)
            else:
                self.counts["unmatched"] += 1

    def restore(self, attempt: Attempt) -> None:
        """Rebuilds an attempt's readings from the database."""
        attempt.parts.clear()
        for stored in self._archive.windows(attempt.job.attempt):
            self._replay(attempt, stored)

    def _replay(self, attempt: Attempt, stored: StoredWindow) -> None:
        part = self._part(attempt, stored.node, stored.window, stored.offset_s)
        if part is not None and part.add(stored.window, stored.offset_s):
            _describe(attempt, stored.window)
            part.heard_at = stored.heard_at

    def _join(self, node: str, window: Window, began: float, now: float) -> bool:
        attempt = self._attempts.owner_of(window, node, began)
        if attempt is None:
            return False
        if attempt.job.state == "suspended":
            self.counts["late"] += 1
            return True
        late_s = began - attempt.start
        part = self._part(attempt, node, window, late_s if late_s > SLACK_S else 0.0)
        if part is None:
            self.counts["unmatched"] += 1
            return True
        offset_s = part.shift_s - attempt.suspended_s
        gap_s = window.ages_s[0] + offset_s - part.age_s
        if not part.add(window, offset_s):
            self.counts["late"] += 1
            return True
        part.heard_at = min(began + window.ages_s[-1], now)
        part.machine = self.nodes[node].machine
        _describe(attempt, window)
        self._archive.keep_window(attempt.job.attempt, part, window, offset_s, gap_s)
        self.counts["joined"] += 1
        return True

    def _part(self, attempt: Attempt, node: str, window: Window, shift_s: float) -> Readings | None:
        part = attempt.parts.get((node, window.began))
        if part is not None:
            return part
        for (name, began), earlier in attempt.parts.items():
            # A restarted daemon works out the same instant again, a little differently.
            if name == node and not earlier.final and abs(began - window.began) < SLACK_S:
                return earlier
        if len(attempt.parts) >= _VISITS_PER_NODE * len(attempt.job.nodes):
            return None
        part = attempt.parts[node, window.began] = Readings(node, window.key, shift_s)
        return part


def _check(window: Window) -> None:
    width = len(window.channels)
    if (
        len(window.rows) != len(window.ages_s)
        or any(len(row) != width for row in window.rows)
        or any(later <= earlier for earlier, later in pairwise(window.ages_s))
    ):
        raise FormatError("a window's ages, rows and channels do not fit together")


def _describe(attempt: Attempt, window: Window) -> None:
    attempt.windows += 1
    if window.app:
        attempt.app, attempt.scripted = window.app, window.scripted
    if window.mica:
        attempt.mica = window.mica
