"""What the controller keeps of one job on one node: a thinned past and the newest readings."""

import zlib
from bisect import bisect_left
from functools import lru_cache
from operator import sub
from typing import Any

import numpy as np
from msgspec import Struct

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
_STORED = np.dtype("<f8")


class SavedReadings(Struct, frozen=True, kw_only=True):
    """`Readings` as the database holds them."""

    node: str
    key: str
    began: float
    shift_s: float
    machine: Machine | None
    channels: tuple[str, ...]
    final: bool
    heard_at: float
    windows: int
    crowded_until_s: float
    past: bytes
    newest: bytes


class Readings:
    """At most `PAST + NEWEST` readings, evenly spread, however long the job runs."""

    def __init__(self, node: str, key: str, began: float, shift_s: float) -> None:
        self.node = node
        #: What the node calls the job, and when it began there by the node's clock.
        self.key = key
        self.began = began
        #: The job's age when it reached this node.
        self.shift_s = shift_s
        self.machine: Machine | None = None
        self.channels: tuple[str, ...] = ()
        self.final = False
        #: The job's age at the newest reading, and when that was by the controller's clock.
        self.age_s = -1.0
        self.heard_at = 0.0
        self.windows = 0
        #: For the archive: packed readings, gathered for its next row.
        self.unsaved = b""
        #: Rows of the age and then each channel. The past is most of the controller's memory, and
        #: seldom changes, so it is compressed.
        self._past = b""
        self._newest: Floats = np.empty((0, 1))
        #: A window that begins before this age would displace only the newest readings.
        self._crowded_until_s = -1.0

    @staticmethod
    def restored(saved: SavedReadings) -> "Readings":
        part = Readings(saved.node, saved.key, saved.began, saved.shift_s)
        part.machine, part.channels = _shared(saved.machine), _shared(saved.channels)
        part.final, part.heard_at, part.windows = saved.final, saved.heard_at, saved.windows
        part._past, part._newest = saved.past, unpacked(saved.newest, saved.channels)
        part.age_s, part._crowded_until_s = float(part._newest[-1, 0]), saved.crowded_until_s
        return part

    def saved(self) -> SavedReadings:
        return SavedReadings(
            node=self.node,
            key=self.key,
            began=self.began,
            shift_s=self.shift_s,
            machine=self.machine,
            channels=self.channels,
            final=self.final,
            heard_at=self.heard_at,
            windows=self.windows,
            crowded_until_s=self._crowded_until_s,
            past=self._past,
            newest=self.packed(),
        )

    def packed(self) -> bytes:
        """The newest readings."""
        return self._newest.astype(_STORED, copy=False).tobytes()

    def add(self, window: Window, offset_s: float) -> bool:
        """Appends the readings that are new; false for a late or repeated window."""
        first_s, last_s = window.ages_s[0] + offset_s, window.ages_s[-1] + offset_s
        if last_s <= self.age_s:
            self.final |= window.final
            return False
        if window.channels != self.channels:
            self._adopt(window.channels)
        if len(window.rows) == NEWEST and self.age_s <= first_s < self._crowded_until_s:
            _fill(self._newest, window, offset_s)
        else:
            fresh = np.empty((len(window.rows), 1 + len(window.channels)))
            _fill(fresh, window, offset_s)
            if first_s <= self.age_s:
                fresh = fresh[fresh[:, 0] > self.age_s]
            table, self._crowded_until_s = _thinned(np.concatenate((self._table(), fresh)))
            self._keep(table)
        self.age_s, self.final = last_s, window.final
        self.windows += 1
        return True

    def trace(self) -> Trace:
        table = self._table()
        return Trace(self.channels, table[:, 0], table[:, 1:])

    def gone_quiet(self) -> bool:
        """Whether a job that used to compute has all but stopped in its newest readings."""
        if ch.TASK_CLOCK not in self.channels or not self._past:
            return False
        item, column = self._newest.item, 1 + self.channels.index(ch.TASK_CLOCK)
        then, now = item(0, column), item(-1, column)
        return bool((now - then) * self.age_s < _QUIET_RATE * now * (self.age_s - item(0, 0)))

    def _table(self) -> Floats:
        if not self._past:
            return self._newest.copy()
        planes = np.frombuffer(zlib.decompress(self._past), np.uint8)
        planes = planes.reshape(_STORED.itemsize, self._newest.shape[1], -1)
        past = np.ascontiguousarray(planes.T).view(_STORED)[:, :, 0]
        return np.concatenate((past, self._newest))

    def _keep(self, table: Floats) -> None:
        past, self._newest = table[:-NEWEST].astype(_STORED, order="C"), table[-NEWEST:].copy()
        # Sorted by the byte's place and then by channel, most bytes repeat the one before.
        planes = past[:, :, None].view(np.uint8).T.tobytes()
        squeezer = zlib.compressobj(1, wbits=13, memLevel=7, strategy=zlib.Z_RLE)
        self._past = squeezer.compress(planes) + squeezer.flush() if planes else b""

    def _adopt(self, channels: tuple[str, ...]) -> None:
        """Follows a daemon that was restarted with other events."""
        if len(self._newest):
            old = self.trace()
            self._keep(np.column_stack([old.ages_s, *(old.column(name) for name in channels)]))
        else:
            self._newest = np.empty((0, 1 + len(channels)))
        self.channels, self.unsaved = _shared(channels), b""


def unpacked(packed: bytes, channels: tuple[str, ...]) -> Floats:
    return np.frombuffer(packed, _STORED).reshape(-1, 1 + len(channels)).astype(np.float64)


@lru_cache(maxsize=64)
def _shared(value: Any) -> Any:
    """One copy for all the jobs that have an equal one."""
    return value


def _fill(table: Floats, window: Window, offset_s: float) -> None:
    table[:, 0] = [age_s + offset_s for age_s in window.ages_s] if offset_s else window.ages_s
    table[:, 1:] = window.rows
    for name in window.partial:
        if name in window.channels:
            table[:, 1 + window.channels.index(name)] = np.nan


def _thinned(table: Floats) -> tuple[Floats, float]:
    """Drops the older readings that leave the smallest gaps.

    Also returns the age up to which the gap after the past would be the smallest of all.
    """
    surplus = len(table) - PAST - NEWEST
    if surplus <= 0:
        return table, -1.0
    ages_s: list[float] = table[:, 0].tolist()
    kept = list(range(len(table)))
    # The equations read a job's totals at the end of its first seconds, so those readings stay.
    sampled = bisect_left(ages_s, SAMPLE_S)
    gaps = [np.inf, *map(sub, ages_s[2 : 1 - NEWEST], ages_s)]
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
    past_s = ages_s[PAST - 1]
    return table.take(kept, axis=0), past_s + min(gaps[:-1]) if past_s >= SAMPLE_S else -1.0
