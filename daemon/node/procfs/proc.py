"""Reads and parses the files under /proc. A process that has gone reads as empty."""

import os
import time
from itertools import islice
from typing import NamedTuple

TICK_S = 1 / os.sysconf("SC_CLK_TCK")
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
#: The most that is read of a command line, an environment or a memory map.
MAX_TEXT_BYTES = 256 << 10

LOAD = "/proc/loadavg"

_SIGCHLD_BIT = 1 << 16


class Stat(NamedTuple):
    """What /proc/PID/stat says. Totals include the children that the process has reaped."""

    comm: bytes
    alive: bool
    parent: int
    session: int
    threads: int
    started_ticks: int
    rss_bytes: int
    own_ticks: int
    user_ticks: int
    system_ticks: int
    minor_faults: int
    major_faults: int
    #: It ignores SIGCHLD, so the kernel drops its children's totals.
    disowns: bool
    #: Where its code and stack lie, which tells one exec from the next; empty while it has none.
    layout: bytes
    #: The mask of the signals that it has a handler for.
    caught: int


class Identity(NamedTuple):
    """The real ids that a process runs under."""

    uid: int
    gid: int
    groups: tuple[int, ...]


def read(path: str, most: int = 4096) -> bytes:
    """Up to `most` bytes; beyond a page, the kernel hands them over in pieces."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        content = os.read(descriptor, most)
        while most > 4096 and len(content) < most:
            if not (more := os.read(descriptor, most - len(content))):
                break
            content += more
    except OSError:
        return b""
    finally:
        os.close(descriptor)
    return content


def link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def numbered(folder: str, most: int | None = None) -> list[int]:
    """The processes, threads or descriptors that a folder lists."""
    try:
        with os.scandir(folder) as entries:
            return [int(entry.name) for entry in islice(entries, most) if entry.name.isdigit()]
    except OSError:
        return []


def threads(pid: int, most: int | None = None) -> list[int]:
    return numbered(f"/proc/{pid}/task", most)


def is_process(pid: int) -> bool:
    """False for a free id and for a mere thread, neither of which has a process's CPU clock."""
    try:
        time.clock_gettime(~pid << 3)
    except OSError:
        return False
    return True


def descriptor_count(pid: int, uid: int) -> int:
    """Zero before Linux 6.2, and for a process that the user may not inspect."""
    try:
        status = os.stat(f"/proc/{pid}/fd")
    except OSError:
        return 0
    return status.st_size if status.st_uid == uid else 0


def parse_stat(text: bytes) -> Stat | None:
    # The name may itself hold spaces and brackets.
    head, _, tail = text.rpartition(b") ")
    fields = tail.split(None, 32)
    if len(fields) < 33:
        return None
    user, system, threads = int(fields[11]), int(fields[12]), int(fields[17])
    return Stat(
        head.partition(b"(")[2],
        # A main thread that has exited shows as a zombie while the others work on.
        fields[0] not in b"ZX" or threads > 1,
        int(fields[1]),
        int(fields[3]),
        threads,
        int(fields[19]),
        int(fields[21]) * PAGE_BYTES,
        user + system,
        user + int(fields[13]),
        system + int(fields[14]),
        int(fields[7]) + int(fields[8]),
        int(fields[9]) + int(fields[10]),
        bool(int(fields[30]) & _SIGCHLD_BIT),
        b"" if fields[24] == b"0" else fields[24] + fields[25],
        int(fields[31]),
    )


def stat(pid: int) -> Stat | None:
    return parse_stat(read(f"/proc/{pid}/stat"))


def number_after(text: bytes, label: bytes) -> int | None:
    """The value on a line such as `nr_switches : 84`."""
    start = text.rfind(label)
    if start < 0:
        return None
    return int(text[text.index(b":", start) + 1 : text.index(b"\n", start + 1)])


def identity(pid: int) -> Identity | None:
    lines = read(f"/proc/{pid}/status", MAX_TEXT_BYTES).split(b"\n")
    fields = {name: rest.split() for name, _, rest in (line.partition(b":") for line in lines)}
    if b"Groups" not in fields:
        return None
    groups = tuple(map(int, fields[b"Groups"]))
    return Identity(int(fields[b"Uid"][0]), int(fields[b"Gid"][0]), groups)


def children(pid: int, tid: int) -> list[int]:
    return list(map(int, read(f"/proc/{pid}/task/{tid}/children", 32 << 10).split(b" ")[:-1]))


def arguments(pid: int) -> list[str]:
    text = read(f"/proc/{pid}/cmdline", MAX_TEXT_BYTES).rstrip(b"\0")
    return os.fsdecode(text).split("\0") if text else []


def variables(pid: int, *names: str) -> dict[str, str]:
    """Those of the named variables that the process was started with."""
    text = b"\0" + read(f"/proc/{pid}/environ", MAX_TEXT_BYTES) + b"\0"
    found = {}
    for name in names:
        if (start := text.find(b"\0%b=" % name.encode())) >= 0:
            start += len(name) + 2
            found[name] = os.fsdecode(text[start : text.index(b"\0", start)])
    return found


def program(pid: int) -> str:
    """The base name of the executable, which unlike `comm` the process cannot choose."""
    return os.path.basename(link(f"/proc/{pid}/exe").removesuffix(" (deleted)"))


def uptime_s() -> float:
    """The clock that processes' start times count on."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def newest_pid(held: int | None = None) -> bytes:
    """While this stays the same, no thread or process has been born on the machine.

    `held` is a descriptor of LOAD, for those who ask often.
    """
    return (read(LOAD) if held is None else os.pread(held, 128, 0)).rpartition(b" ")[2]
