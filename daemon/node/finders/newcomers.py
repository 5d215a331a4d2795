"""Tells which processes are new, so that a search need not read every process every time."""

import os

from lastlap.daemon.node import proc


class Newcomers:
    """Offers each process twice, since at first it may not yet run its own program."""

    def __init__(self) -> None:
        self._newest_pid = b""
        #: A reused id has a new inode.
        self._known: dict[str, int] = {}
        self._again: list[int] = []

    def __contains__(self, pid: int) -> bool:
        return str(pid) in self._known

    def pids(self) -> list[int]:
        new = []
        if (newest_pid := proc.newest_pid()) != self._newest_pid or self._again:
            with os.scandir("/proc") as entries:
                present = {entry.name: entry.inode() for entry in entries}
            names = (name for name, _ in present.items() - self._known.items())
            new = [int(name) for name in names if name.isdigit()]
            self._known, self._newest_pid = present, newest_pid
        again, self._again = self._again, new
        return [*again, *new]

    def offer_again(self, pid: int) -> None:
        if pid not in self._again:
            self._again.append(pid)
