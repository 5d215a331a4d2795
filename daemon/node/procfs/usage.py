"""A job's running totals from /proc, kept whole as its processes and threads exit."""

import os

from lastlap.core import channels
from lastlap.daemon.node.procfs import proc
from lastlap.daemon.node.procfs.tree import MAX_THREADS, Member, ProcessTree

_IO = (channels.READ_BYTES, channels.WRITE_BYTES, channels.READ_CALLS, channels.WRITE_CALLS)
_TICK_MS = proc.TICK_S * 1000
_NOTHING = (0,) * 8
_HAS_SCHED = os.path.exists("/proc/self/sched")


class Usage:
    """Adds up the members of a tree.

    The kernel folds a child's totals into the parent that reaps it. Those of any other process
    that has gone are kept here, as last seen.
    """

    def __init__(self, tree: ProcessTree, uid: int) -> None:
        self._tree = tree
        self._uid = uid
        self._last: dict[int, tuple[int, ...]] = {}
        self._exited = list(_NOTHING)
        self._totals = list(_NOTHING)
        self._io_seen = False
        self._threads: dict[int, tuple[int, int]] = {}
        self._switches = self._migrations = 0

    def read(self) -> dict[str, float | None]:
        """The totals; call it once after each refresh of the tree."""
        self._add_processes()
        self._add_threads()
        user, system, minor, major, *io = self._totals
        clock_ms = (user + system) * _TICK_MS
        return {
            channels.TASK_CLOCK: clock_ms,
            channels.CPU_CLOCK: clock_ms,
            channels.PAGE_FAULTS: minor + major,
            channels.MINOR_FAULTS: minor,
            channels.MAJOR_FAULTS: major,
            channels.CONTEXT_SWITCHES: self._switches,
            channels.CPU_MIGRATIONS: self._migrations if _HAS_SCHED else None,
            channels.SYSTEM_CLOCK: system * _TICK_MS,
        } | (dict(zip(_IO, io, strict=True)) if self._io_seen else dict.fromkeys(_IO))

    def _add_processes(self) -> None:
        tree = self._tree
        for member in tree.departed.values():
            last = self._last.pop(member.pid, _NOTHING)
            if not self._was_reaped_within(member):
                self._exited = [a + b for a, b in zip(self._exited, last, strict=True)]
        vanished = set()
        for pid, member in tree.members.items():
            stat = member.stat
            if words := tree.read(member, "io", self._uid).split(None, 8):
                io = tuple(map(int, words[1:8:2]))
                self._io_seen = True
            else:
                io = self._last.get(pid, _NOTHING)[4:]
                if not proc.is_process(pid):
                    # It was reaped since the refresh, so its parent may have shown its I/O too.
                    vanished.add(pid)
            ticks = (stat.user_ticks, stat.system_ticks)
            self._last[pid] = (*ticks, stat.minor_faults, stat.major_faults, *io)
        settled = not (tree.departed or vanished)
        present = (last for pid, last in self._last.items() if pid not in vanished)
        for index, column in enumerate(zip(self._exited, *present, strict=True)):
            shortfall = self._totals[index] - sum(column)
            if shortfall < 0:
                self._totals[index] -= shortfall
            elif settled:
                # No parent took these over after all: their process was orphaned on its way out.
                self._exited[index] += shortfall

    def _was_reaped_within(self, member: Member) -> bool:
        parent = self._tree.members.get(member.stat.parent)
        parent = parent or self._tree.departed.get(member.stat.parent)
        return parent is not None and not parent.stat.disowns

    def _add_threads(self) -> None:
        """perf would count these two as 0 for an ordinary user, so nobody takes them from perf."""
        for member, tid in self._tree.turn:
            name = f"task/{tid}/sched" if _HAS_SCHED else f"task/{tid}/status"
            if tid == member.pid:
                text = self._tree.read(member, name)
            else:
                text = proc.read(f"/proc/{member.pid}/{name}")
            switches, migrations = _scheduling(text)
            before = self._threads.get(tid, (0, 0))
            if switches > before[0] or migrations > before[1]:
                self._switches += max(0, switches - before[0])
                self._migrations += max(0, migrations - before[1])
                self._threads[tid] = (switches, migrations)
        if self._tree.departed or len(self._threads) > 2 * MAX_THREADS:
            present = {tid for member in self._tree.members.values() for tid in member.tids}
            self._threads = {tid: seen for tid, seen in self._threads.items() if tid in present}


def _scheduling(text: bytes) -> tuple[int, int]:
    """A thread's context switches and migrations."""
    if _HAS_SCHED:
        # The first line holds the thread's name, which the job chooses.
        text = text[text.rfind(b"-\n") :]
        switches = proc.number_after(text, b"\nnr_switches ")
        return switches or 0, proc.number_after(text, b"\nse.nr_migrations ") or 0
    labels = (b"\nvoluntary_ctxt_switches", b"\nnonvoluntary_ctxt_switches")
    return sum(proc.number_after(text, label) or 0 for label in labels), 0
