"""Tells which processes are new, so that a search need not read every process every time."""

import os
import time

from lastlap.daemon.node.procfs import proc

#: Ids may have gone all the way round between two searches, so /proc is still listed at times.
_RELIST_S = 60.0
#: This many of the newest ids may belong to processes that a listing did not yet show.
_IN_FLIGHT = 32


class NewPids:
    """Offers each process twice, since at first it may not yet run its own program.

    Ids are handed out in order. Trying the new ones is cheaper than listing a large node's
    thousands of kernel threads.
    """

    def __init__(self) -> None:
        self._newest_pid = 0
        #: As /proc was last listed. A reused id has a new inode.
        self._listed: dict[str, int] = {}
        self._relist_due = 0.0
        self._last_tried = 0
        self._recent: set[int] = set()
        self._again: list[int] = []

    def pids(self) -> list[int]:
        newest_pid, now = int(proc.newest_pid() or 0), time.monotonic()
        # An id is taken a moment before its process can be seen, so each is tried twice.
        untried = range(self._last_tried + 1, newest_pid + 1)
        in_order = 0 < self._last_tried <= self._newest_pid <= newest_pid
        if in_order and len(untried) <= 2 * len(self._listed) and now < self._relist_due:
            new = [pid for pid in untried if pid not in self._recent and proc.is_process(pid)]
            self._last_tried = self._newest_pid
        else:
            new = self._list()
            self._last_tried, self._relist_due = max(1, newest_pid - _IN_FLIGHT), now + _RELIST_S
        self._newest_pid, self._recent = newest_pid, set(new)
        again, self._again = self._again, new
        return [*again, *new]

    def offer_again(self, pid: int) -> None:
        if pid not in self._again:
            self._again.append(pid)

    def _list(self) -> list[int]:
        with os.scandir("/proc") as entries:
            present = {entry.name: entry.inode() for entry in entries}
        names = (name for name, _ in present.items() - self._listed.items())
        self._listed = present
        return [int(name) for name in names if name.isdigit()]
