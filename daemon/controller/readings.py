"""What the controller keeps in memory of one job on one node: a thinned past and the newest."""

import sys

import numpy as np

from lastlap.core import channels as ch
from lastlap.core.machine import Machine
from lastlap.core.mica import SAMPLE_S
from lastlap.core.wire.node import Window
from lastlap.forecast.trace import Floats, Trace

#: The newest readings, kept as they came, and how many of the older ones are kept.
NEWEST = ch.WINDOW_SAMPLES + 1
PAST = 40
#: The most for a window whose job still counts as quiet, against its lifetime average.
_QUIET_RATE = 0.02


class Readings:
    """At most `PAST + NEWEST` readings, evenly spread, however long the job runs."""

    def __init__(self, node: str, key: str, shift_s: float) -> None:
        self.node = node
        #: What the node calls the job.
        self.key = key
        self.machine: Machine | None = None
        #: The job's age when it reached this node.
        self.shift_s = shift_s
        self.channels: tuple[str, ...] = ()
        self.final = False
        #: When the newest reading was taken, by the controller's clock.
        self.heard_at = 0.0
        #: For the archive: how many windows came, and the band of age that was last stored.
        self.stored = (0, -1)
        #: The age, then one column for each channel.
        self._table: Floats = np.empty((0, 1))

    @property
    def age_s(self) -> float:
        return float(self._table[-1, 0]) if len(self._table) else -1.0

    def add(self, window: Window, offset_s: float) -> bool:
        """Appends the readings that are new; false for a late or repeated window."""
        if window.ages_s[-1] + offset_s <= self.age_s:
            self.final |= window.final
            return False
        fresh = np.empty((len(window.rows), 1 + len(window.channels)))
        fresh[:, 0] = window.ages_s
        fresh[:, 0] += offset_s
        fresh[:, 1:] = window.rows
        for name in window.partial:
            if name in window.channels:
                fresh[:, 1 + window.channels.index(name)] = np.nan
        if window.channels != self.channels:
            self._adopt(window.channels)
        if fresh[0, 0] <= self.age_s:
            fresh = fresh[fresh[:, 0] > self.age_s]
        self._table = _thinned(np.concatenate((self._table, fresh)))
        self.final = window.final
        return True

    def trace(self) -> Trace:
        return Trace(self.channels, self._table[:, 0], self._table[:, 1:])

    def gone_quiet(self) -> bool:
        """Whether a job that used to compute has all but stopped in its newest readings."""
        if ch.TASK_CLOCK not in self.channels or len(self._table) <= NEWEST:
            return False
        column = 1 + self.channels.index(ch.TASK_CLOCK)
        (then_s, now_s), (then, now) = self._table[[-NEWEST, -1]][:, [0, column]].T.tolist()
        return bool((now - then) * now_s < _QUIET_RATE * now * (now_s - then_s))

    def _adopt(self, channels: tuple[str, ...]) -> None:
        """Follows a daemon that was restarted with other events."""
        old = self.trace()
        self._table = np.column_stack([old.ages_s, *(old.column(name) for name in channels)])
        self.channels = tuple(map(sys.intern, channels))


def _thinned(table: Floats) -> Floats:
    """Drops the older readings that leave the smallest gaps."""
    surplus = len(table) - PAST - NEWEST
    if surplus <= 0:
        return table
    ages_s: list[float] = table[:, 0].tolist()
    kept = list(range(len(table)))
    # The equations read a job's totals at the end of its first seconds, so those readings stay.
    sampled = int(table[:, 0].searchsorted(SAMPLE_S))
    gaps = [np.inf, *(b - a for a, b in zip(ages_s, ages_s[2 : 1 - NEWEST], strict=False))]
    for pinned in (sampled - 1, sampled):
        if 0 <= pinned < len(gaps):
            gaps[pinned] = np.inf
    for _ in range(surplus):
        at = gaps.index(min(gaps))
        before_s, dropped_s, after_s = ages_s[at - 1 : at + 2]
        gaps[at - 1] += after_s - dropped_s
        if at + 1 < len(gaps):
            gaps[at + 1] += dropped_s - before_s
        del gaps[at], ages_s[at], kept[at]
    return table.take(kept, axis=0)
