"""The files in which a job leaves its reported progress and checkpoints for the node daemon.

A report is filed under the reporting process and each of its ancestors. The daemon reads only the
files of a job's own processes, so a report needs no id, and counts for no other job.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

FOLDER, PREFIX = "/dev/shm", "lastlap-progress-"
#: The work done, and the total.
REPORT = struct.Struct("<dd")
CHECKPOINT_SUFFIX = "-checkpoint"
_MAX_ANCESTORS = 32


def report_path(pid_namespace: str, pid: int, started_ticks: int) -> str:
    """`pid_namespace` is where the process's `ns/pid` leads, and `pid` is its id in there."""
    return f"{FOLDER}/{PREFIX}{pid_namespace.strip('pid:[]')}-{pid}-{started_ticks}"


def write_report(done: float, total: float) -> None:
    """Raises `OSError` if there is nowhere to write."""
    _write(REPORT.pack(done, total), "")


def write_checkpoint_report() -> None:
    """The file's time says when. Raises `OSError` if there is nowhere to write."""
    _write(b"\n", CHECKPOINT_SUFFIX)


def _write(content: bytes, suffix: str) -> None:
    for path in (own + suffix for own in _own_paths(os.getpid())):
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
        descriptor = os.open(path, flags, 0o600)
        try:
            if os.fstat(descriptor).st_uid != os.geteuid():
                raise PermissionError(f"{path} belongs to another user")
            os.pwrite(descriptor, content, 0)
        finally:
            os.close(descriptor)


@lru_cache(maxsize=1)
def _own_paths(pid: int) -> tuple[str, ...]:
    namespace = os.readlink("/proc/self/ns/pid")
    _remove_ended(namespace)
    return tuple(report_path(namespace, *process) for process in _ancestors(pid))


def _ancestors(pid: int) -> Iterator[tuple[int, int]]:
    """The process and those above it, up to the first of another user."""
    with suppress(OSError):
        for _ in range(_MAX_ANCESTORS):
            if os.stat(f"/proc/{pid}").st_uid != os.geteuid():
                return
            parent, started_ticks = _parent_and_start(pid)
            yield pid, started_ticks
            pid = parent


def _parent_and_start(pid: int) -> tuple[int, int]:
    with open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].split()
    return int(fields[1]), int(fields[19])


def _remove_ended(namespace: str) -> None:
    start = os.path.basename(report_path(namespace, 0, 0)).removesuffix("0-0")
    for name in os.listdir(FOLDER):
        pid = name.removeprefix(start).partition("-")[0]
        if name.startswith(start) and not os.path.exists(f"/proc/{pid}"):
            with suppress(OSError):
                os.unlink(f"{FOLDER}/{name}")
