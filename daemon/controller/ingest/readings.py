"""What the controller keeps of one job on one node: a thinned past and the newest readings."""

import struct
from functools import lru_cache

import numpy as np
from msgspec import Struct

from lastlap.core import channels as ch
from lastlap.core.machine import Machine
from lastlap.core.wire.node import VALUE_BYTES, Window
from lastlap.daemon.controller.ingest.carryover import Carryover
from lastlap.daemon.controller.jobs.interning import intern
from lastlap.daemon.controller.store.compression import compress, decompress, packed, unpacked
from lastlap.forecast.activity import QUIET_RATE
from lastlap.forecast.thinning import NEWEST, thinned
from lastlap.forecast.trace import Floats, Trace


class SavedReadings(Struct, frozen=True, kw_only=True):
    """`NodeReadings` as the database holds them."""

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
    found_s: float = 0.0
    carryover: Carryover | None = None


class NodeReadings:
    """As many readings as `thinned` keeps, however long the job runs."""

    __slots__ = (
        *("node", "key", "began", "shift_s", "machine", "channels", "final", "age_s", "heard_at"),
        *("windows", "unsaved", "newest", "_past", "_crowded_until_s", "_found_s", "_carryover"),
    )

    def __init__(self, node: str, key: str, began: float, shift_s: float) -> None:
        self.node = intern(node)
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
        #: Packed as on the wire.
        self.newest = b""
        #: The older rows are most of the controller's memory and seldom change, so are compressed.
        self._past = b""
        #: A window that begins before this age would displace only the newest readings.
        self._crowded_until_s = -1.0
        self._found_s = 0.0
        self._carryover: Carryover | None = None

    @staticmethod
    def restored(saved: SavedReadings) -> "NodeReadings":
        """Raises `ValueError` or `IndexError` if they are damaged."""
        part = NodeReadings(saved.node, saved.key, saved.began, saved.shift_s)
        part.machine, part.channels = intern(saved.machine), intern(saved.channels)
        part.final, part.heard_at, part.windows = saved.final, saved.heard_at, saved.windows
        part._past, part.newest = saved.past, saved.newest
        part.age_s = float(part._table()[-1, 0])
        part._crowded_until_s = saved.crowded_until_s
        part._found_s, part._carryover = saved.found_s, saved.carryover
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
            newest=self.newest,
            found_s=self._found_s,
            carryover=self._carryover,
        )

    def is_from_new_daemon(self, window: Window) -> bool:
        return bool(self.newest) and window.found_s != self._found_s

    def keeps_name(self) -> bool:
        """Whether the program's name from before a restart is better than the node's new one."""
        carryover = self._carryover
        return carryover is not None and carryover.keeps_name(self.trace().latest(ch.TASK_CLOCK))

    def add(self, window: Window, first_s: float, last_s: float, offset_s: float) -> bool:
        """Appends what is new of a window with those ages; false for a late or repeated one."""
        first_s, last_s = first_s + offset_s, last_s + offset_s
        if last_s <= self.age_s:
            self.final |= window.final
            return False
        if self.is_from_new_daemon(window):
            self._carryover = Carryover.of(self.trace())
        self._found_s = window.found_s
        if window.channels != self.channels:
            self._adopt(window.channels)
        readings = _corrected(window, offset_s) if offset_s or window.partial else window.readings
        if self._carryover:
            table = unpacked(readings, self.channels)
            own = Trace(self.channels, table[:, 0], table[:, 1:])
            self._carryover, table[:, 1:] = self._carryover.continued(own)
            readings = packed(table)
        whole = len(readings) == NEWEST * VALUE_BYTES * (1 + len(self.channels))
        if whole and self.age_s <= first_s < self._crowded_until_s:
            self.newest = readings
        else:
            fresh = unpacked(readings, self.channels)
            if first_s <= self.age_s:
                fresh = fresh[fresh[:, 0] > self.age_s]
            table, self._crowded_until_s = thinned(np.concatenate((self._table(), fresh)))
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
        column, row_bytes = self.channels.index(ch.TASK_CLOCK), len(self.newest) // NEWEST
        then_s, then, now = _ends(row_bytes, column).unpack_from(self.newest)
        return bool((now - then) * self.age_s < QUIET_RATE * now * (self.age_s - then_s))

    def _table(self) -> Floats:
        past = decompress(self._past, self.channels)
        return np.concatenate((past, unpacked(self.newest, self.channels)))

    def _keep(self, table: Floats) -> None:
        self._past, self.newest = compress(table[:-NEWEST]), packed(table[-NEWEST:])

    def _adopt(self, channels: tuple[str, ...]) -> None:
        """Follows a daemon that was restarted with other events."""
        if self.newest:
            old = self.trace()
            self._keep(np.column_stack([old.ages_s, *(old.column(name) for name in channels)]))
        self.channels, self.unsaved = intern(channels), b""


@lru_cache(maxsize=64)
def _ends(row_bytes: int, column: int) -> struct.Struct:
    """Of the newest readings: the first age, and one channel's first and last values."""
    return struct.Struct(f"<d{VALUE_BYTES * column}xd{(NEWEST - 1) * row_bytes - VALUE_BYTES}xd")


def _corrected(window: Window, offset_s: float) -> bytes:
    """With the job's ages, and without the counters that missed its start."""
    table = unpacked(window.readings, window.channels)
    table[:, 0] += offset_s
    for name in window.partial:
        if name in window.channels:
            table[:, 1 + window.channels.index(name)] = np.nan
    return packed(table)
