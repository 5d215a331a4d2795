"""Opens perf events for counting, and turns their raw values into running totals."""

import errno
import os
import struct
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lastlap.daemon.node import syscalls
from lastlap.daemon.node.procfs import proc

SOFTWARE_TYPE = 1
_ATTRIBUTES = struct.Struct("IIQQQQQIIQQ")
_VALUES = struct.Struct("QQQ")
_WITH_TIMES = 0b11
_DISABLED, _INHERIT, _USER_ONLY, _ENABLE_ON_EXEC = 1, 1 << 1, 0b11 << 5, 1 << 12
_PID_IS_CGROUP, _CLOSE_ON_EXEC = 1 << 2, 1 << 3


class Code(NamedTuple):
    """How one PMU knows an event."""

    type: int
    config: int
    config1: int = 0
    config2: int = 0


@dataclass(frozen=True)
class Event:
    """Something to count. A hybrid CPU has a code for each kind of core."""

    name: str
    codes: tuple[Code, ...]

    @property
    def hardware(self) -> bool:
        return self.codes[0].type != SOFTWARE_TYPE


class Target(NamedTuple):
    """A thread with all that it will start, or a cgroup's descriptor on one CPU."""

    id: int
    cpu: int = -1
    #: Count only the programs that the thread goes on to run.
    from_exec: bool = False


class Raw(NamedTuple):
    """An event's value, how long it was wanted, and how long it was really counted."""

    value: int
    enabled_ns: int
    running_ns: int


def open_event(code: Code, target: Target) -> int:
    """Leaves out the kernel's share, as an ordinary user must, so that root counts the same."""
    by_cgroup = target.cpu >= 0
    options = _USER_ONLY | (0 if by_cgroup else _INHERIT)
    options |= _DISABLED | _ENABLE_ON_EXEC if target.from_exec else 0
    options = bit_fields(options, sys.byteorder)
    attributes = _ATTRIBUTES.pack(
        code.type, _ATTRIBUTES.size, code.config, 0, 0, _WITH_TIMES, options, 0, 0, *code[2:]
    )
    flags = _CLOSE_ON_EXEC | (_PID_IS_CGROUP if by_cgroup else 0)
    return syscalls.call("perf_event_open", attributes, target.id, target.cpu, -1, flags)


def bit_fields(bits: int, byteorder: str) -> int:
    """A big-endian machine, such as s390x, fills a word's bit fields from its top bit down."""
    return bits if byteorder == "little" else int(f"{bits:064b}"[::-1], 2)


def read_event(descriptor: int) -> Raw:
    return Raw(*_VALUES.unpack(os.read(descriptor, _VALUES.size) or bytes(_VALUES.size)))


def across_cores(parts: Sequence[Raw]) -> Raw:
    """One thread's count on a hybrid CPU. Each kind of core was wanted for the whole time."""
    values, enabled, running = zip(*parts, strict=True)
    return Raw(sum(values), max(enabled), sum(running))


def paranoid_level() -> int | None:
    text = proc.read("/proc/sys/kernel/perf_event_paranoid")
    return int(text) if text else None


def refusal(error: OSError) -> str:
    """Why an event could not be opened, for an administrator."""
    if error.errno in (errno.EACCES, errno.EPERM):
        level = "unknown" if (known := paranoid_level()) is None else known
        return f"perf_event_open is refused (kernel.perf_event_paranoid is {level})"
    if error.errno in (errno.ENOENT, errno.EOPNOTSUPP, errno.EINVAL, errno.ENODEV):
        return "this machine does not count it"
    return f"perf_event_open failed: {error.strerror}"


class Scaled:
    """A running total that makes up for the time when other events had the hardware.

    Each interval is scaled by its own share, so the total never falls.
    """

    def __init__(self) -> None:
        self.total = 0.0
        self._enabled_ns = self._running_ns = 0
        #: How long it has been wanted since it was last counted.
        self._starved_ns = 0
        self._last = Raw(0, 0, 0)

    @property
    def coverage(self) -> float:
        wanted_ns = self._enabled_ns + self._starved_ns
        return min(1.0, self._running_ns / wanted_ns) if wanted_ns else 1.0

    def restart(self, at_least: float) -> None:
        """Carries the total over to new descriptors."""
        self.total = max(self.total, at_least)
        self._last = Raw(0, 0, 0)

    def add(self, raw: Raw) -> float | None:
        """The new total, or None if the event was wanted but never counted in this interval."""
        enabled_ns = raw.enabled_ns - self._last.enabled_ns
        running_ns = raw.running_ns - self._last.running_ns
        self._starved_ns = enabled_ns if running_ns <= 0 < enabled_ns else 0
        if self._starved_ns:
            return None
        scale = max(1.0, enabled_ns / running_ns) if running_ns > 0 else 1.0
        self.total += max(0, raw.value - self._last.value) * scale
        self._enabled_ns += enabled_ns
        self._running_ns += running_ns
        self._last = raw
        return self.total
