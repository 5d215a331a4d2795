"""Reads the cgroup filesystems."""

import os
from collections.abc import Iterable
from pathlib import Path

from lastlap.daemon.node.procfs import proc
from lastlap.daemon.node.procfs.tree import MAX_PROCESSES

_MAX_FOLDERS = 2 * MAX_PROCESSES
#: Stands for cgroup v2, which has no controller's name.
UNIFIED = ""


def mounts(table: Path = Path("/proc/self/mounts")) -> dict[str, Path]:
    """Where each controller is mounted."""
    places: dict[str, Path] = {}
    for line in os.fsdecode(table.read_bytes()).splitlines():
        _, place, kind, options, *_ = line.split(" ")
        if kind in ("cgroup", "cgroup2"):
            for name in options.split(",") if kind == "cgroup" else [UNIFIED]:
                places.setdefault(name, Path(place))
    return places


def pids_under(folders: Iterable[Path]) -> list[int]:
    """The processes in these cgroups and all below them."""
    pids: list[int] = []
    walked = 0
    for top in folders:
        for folder, _, _ in os.walk(top):
            pids += map(int, proc.read(f"{folder}/cgroup.procs", 32 << 10).split(b"\n")[:-1])
            walked += 1
            if walked >= _MAX_FOLDERS or len(pids) >= MAX_PROCESSES:
                return sorted(pids)[:MAX_PROCESSES]
    return sorted(pids)


def cpu_ms(folder: Path) -> float | None:
    """The CPU time of all that has ever run in a cgroup; None under cgroup v1."""
    words = proc.read(f"{folder}/cpu.stat").split(None, 2)
    return int(words[1]) / 1000 if words[:1] == [b"usage_usec"] else None


def owner_of(pids: Iterable[int]) -> int | None:
    """The user of the oldest process that is not root's; root only if all of them are."""
    started = sorted((stat.started_ticks, pid) for pid in pids if (stat := proc.stat(pid)))
    uid = None
    for _, pid in started:
        if (identity := proc.identity(pid)) and (uid := identity.uid):
            break
    return uid
