"""Keeps what one node has read of one job: its newest readings, and older ones thinned."""

import struct
from functools import lru_cache

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from lastlap.core import channels as ch
from lastlap.core.checkpoints import Checkpoints
from lastlap.core.machine import Machine
from lastlap.core.wire.node import VALUE_BYTES, Window
from lastlap.daemon.controller.ingest.carryover import Carryover
from lastlap.daemon.controller.jobs.interning import intern
from lastlap.daemon.controller.store.compression import compress, decompress, packed, unpacked
from lastlap.forecast.activity import QUIET_RATE
from lastlap.forecast.thinning import NEWEST, thinned
from lastlap.forecast.trace import Floats, Trace


class NodeReadings(Struct, eq=False, gc=False):
    """As many readings as `thinned` keeps, however long the job runs. The archive stores it."""

    node: str
    #: What the node calls the job, and when it began there by the node's clock.
    key: str
    began: float
    #: The job's age when it reached this node.
    shift_s: float
    machine: Machine | None = None
    channels: tuple[str, ...] = ()
    final: bool = False
    #: The job's age at the newest reading, and when that was by the controller's clock.
    age_s: float = -1.0
    heard_at: float = 0.0
    windows: int = 0
    #: These rows are most of the controller's memory and seldom change, so they are compressed.
    older: bytes = field(default=b"", name="past")
    #: Packed as on the wire.
    newest: bytes = b""
    #: A window that begins before this age would displace only the newest readings.
    crowded_until_s: float = -1.0
    #: The job's age when the node's daemon found it. A new value shows that the daemon restarted.
    found_s: float = 0.0
    carryover: Carryover | None = None
    #: Packed readings, gathered for the archive's next row of samples.
    unsaved: bytes = b""
    #: As of the newest window, in the job's elapsed time.
    checkpoints: Checkpoints | None = None

    def restored(self) -> "NodeReadings":
        """For one that was just decoded. Raises `ValueError` or `IndexError` if it is damaged."""
        shared = {name: intern(getattr(self, name)) for name in ("node", "machine", "channels")}
        return replace(self, age_s=float(self._table()[-1, 0]), **shared)

    def is_from_new_daemon(self, window: Window) -> bool:
        return bool(self.newest) and window.found_s != self.found_s

    def keeps_name(self) -> bool:
        """Whether the program's name from before a restart is better than the node's new one."""
        carryover = self.carryover
        return carryover is not None and carryover.keeps_name(self.trace().latest(ch.TASK_CLOCK))

    def add(self, window: Window, first_s: float, last_s: float, offset_s: float) -> bool:
        """Appends what is new of a window with those ages; false for a late or repeated one."""
        first_s, last_s = first_s + offset_s, last_s + offset_s
        if last_s <= self.age_s:
            self.final |= window.final
            return False
        if self.is_from_new_daemon(window):
            self.carryover = Carryover.of(self.trace())
        self.found_s = window.found_s
        if window.channels != self.channels:
            self._change_channels(window.channels)
        readings = _corrected(window, offset_s) if offset_s or window.partial else window.readings
        if self.carryover:
            table = unpacked(readings, self.channels)
            own = Trace(self.channels, table[:, 0], table[:, 1:])
            self.carryover, table[:, 1:] = self.carryover.continued(own)
            readings = packed(table)
        whole = len(readings) == NEWEST * VALUE_BYTES * (1 + len(self.channels))
        if whole and self.age_s <= first_s < self.crowded_until_s:
            self.newest = readings
        else:
            fresh = unpacked(readings, self.channels)
            if first_s <= self.age_s:
                fresh = fresh[fresh[:, 0] > self.age_s]
            table, self.crowded_until_s = thinned(np.concatenate((self._table(), fresh)))
            self._keep(table)
        self.age_s, self.final = last_s, window.final
        self.windows += 1
        return True

    def trace(self) -> Trace:
        table = self._table()
        return Trace(self.channels, table[:, 0], table[:, 1:])

    def gone_quiet(self) -> bool:
        """Whether a job that used to compute has all but stopped in its newest readings."""
        if ch.TASK_CLOCK not in self.channels or not self.older:
            return False
        column, row_bytes = self.channels.index(ch.TASK_CLOCK), len(self.newest) // NEWEST
        then_s, then, now = _ends(row_bytes, column).unpack_from(self.newest)
        return bool((now - then) * self.age_s < QUIET_RATE * now * (self.age_s - then_s))

    def newest_value(self, channel: str) -> float:
        """NaN if it was not measured."""
        if channel not in self.channels or not self.newest:
            return np.nan
        place = VALUE_BYTES * (self.channels.index(channel) - len(self.channels))
        return float(struct.unpack_from("<d", self.newest, place)[0])

    def _table(self) -> Floats:
        older = decompress(self.older, self.channels)
        return np.concatenate((older, unpacked(self.newest, self.channels)))

    def _keep(self, table: Floats) -> None:
        self.older, self.newest = compress(table[:-NEWEST]), packed(table[-NEWEST:])

    def _change_channels(self, channels: tuple[str, ...]) -> None:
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
    for name in ch.AGES.intersection(window.channels):
        moved = 1 + window.channels.index(name)
        table[:, moved] = np.maximum(table[:, moved] + offset_s, 0.0)
    for name in window.partial:
        if name in window.channels:
            table[:, 1 + window.channels.index(name)] = np.nan
    return packed(table)
