"""Follows a job's processes and threads as they come and go."""

import os
import time
from collections import deque
from collections.abc import Iterable

from lastlap.daemon.node.perf.descriptor_budget import DescriptorBudget
from lastlap.daemon.node.procfs import proc
from lastlap.daemon.node.procfs.proc import Stat

MAX_PROCESSES = 1024
MAX_THREADS = 4096
#: Threads whose own files are read in one reading; more than that take turns.
THREADS_PER_READING = 256
#: Holding a file saves looking it up, and lets an ordinary user read a zombie's I/O.
_HELD_FILES = 48
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


class Member:
    """One process of the job."""

    __slots__ = ("held", "pid", "stat", "tids")

    def __init__(self, pid: int, stat: Stat) -> None:
        self.pid = pid
        self.stat = stat
        self.tids = [pid]
        self.held: dict[str, int] = {}


class ProcessTree:
    """The descendants of some roots. One that is orphaned stays a member."""

    def __init__(self, budget: DescriptorBudget) -> None:
        #: Parents come before their children.
        self.members: dict[int, Member] = {}
        #: The members that the last refresh found gone.
        self.departed: dict[int, Member] = {}
        #: The threads whose turn it is to be read.
        self.turn: list[tuple[Member, int]] = []
        self._budget = budget
        self._held = 0
        self._waiting: deque[tuple[Member, int]] = deque()
        self._load = os.open(proc.LOAD, os.O_RDONLY)
        self._newest_pid = b""
        self._walked_at = 0.0

    def living(self) -> list[Member]:
        return [member for member in self.members.values() if member.stat.alive]

    def adopt(self, pids: Iterable[int]) -> bool:
        """Adds roots; true if one of them does not descend from a member."""
        stats = {pid: stat for pid in pids if pid not in self.members and (stat := proc.stat(pid))}
        new_roots = False
        for pid, stat in sorted(stats.items(), key=lambda item: (item[1].started_ticks, item[0])):
            if len(self.members) < MAX_PROCESSES:
                new_roots |= stat.parent not in self.members
                self.members[pid] = Member(pid, stat)
                self._walked_at = 0.0
        return new_roots

    def refresh(self) -> None:
        self.departed = {}
        for member in list(self.members.values()):
            stat = proc.parse_stat(self.read(member, "stat"))
            if stat is None or stat.started_ticks != member.stat.started_ticks:
                self.departed[member.pid] = self.members.pop(member.pid)
                self.release(member)
                continue
            if stat.comm != member.stat.comm or stat.layout not in (b"", member.stat.layout):
                # It has run another program, which may be one that its owner cannot inspect.
                self.release(member)
            member.stat = stat
        newest_pid = proc.newest_pid(self._load)
        if newest_pid != self._newest_pid or time.monotonic() > self._walked_at + 2:
            self._newest_pid = newest_pid
            self.walk()
        if not self._waiting:
            self._waiting.extend((m, tid) for m in self.members.values() for tid in m.tids)
        count = min(len(self._waiting), THREADS_PER_READING)
        self.turn = [self._waiting.popleft() for _ in range(count)]

    def walk(self) -> list[int]:
        """Looks for new threads and children, and returns the threads that live."""
        self._walked_at = time.monotonic()
        everyone = {} if _LISTS_CHILDREN else _children_by_parent()
        queue = self.living()
        tids: list[int] = []
        for member in queue:
            if len(tids) < MAX_THREADS and (member.stat.threads > 1 or len(member.tids) > 1):
                member.tids = proc.threads(member.pid, MAX_THREADS - len(tids))
            else:
                member.tids = [member.pid]
            born = everyone.get(member.pid, [])
            for tid in member.tids[: max(1, THREADS_PER_READING - len(tids))]:
                born += proc.children(member.pid, tid)
            tids += member.tids
            for pid in born:
                room = len(self.members) < MAX_PROCESSES
                if room and pid not in self.members and (stat := proc.stat(pid)):
                    self.members[pid] = Member(pid, stat)
                    queue.append(self.members[pid])
        return tids

    def read(self, member: Member, name: str, uid: int | None = None) -> bytes:
        """One of a member's short files; with `uid`, only if it belongs to that user."""
        held = descriptor = member.held.get(name)
        try:
            if descriptor is None:
                descriptor = os.open(f"/proc/{member.pid}/{name}", os.O_RDONLY)
                if uid is not None and os.fstat(descriptor).st_uid != uid:
                    return b""
                if self._held < _HELD_FILES and member.pid in self.members and self._budget.take(1):
                    held = member.held[name] = descriptor
                    self._held += 1
            return os.pread(descriptor, 4096, 0)
        except OSError:
            return b""
        finally:
            if held is None and descriptor is not None:
                os.close(descriptor)

    def release(self, member: Member) -> None:
        for descriptor in member.held.values():
            os.close(descriptor)
        self._budget.give(len(member.held))
        self._held -= len(member.held)
        member.held.clear()

    def close(self) -> None:
        os.close(self._load)
        for member in self.members.values():
            self.release(member)


def _children_by_parent() -> dict[int, list[int]]:
    """For kernels built without CONFIG_PROC_CHILDREN."""
    children: dict[int, list[int]] = {}
    for pid in proc.numbered("/proc"):
        if stat := proc.stat(pid):
            children.setdefault(stat.parent, []).append(pid)
    return children
