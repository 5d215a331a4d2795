"""Looks at one process as its owner, whatever user and mount namespaces it is in.

The kernel closes a process to its own user if root made its user namespace, as Slurm does. It then
takes CAP_SYS_PTRACE to follow the process's entries in /proc. That right is used for those entries
alone, and never on a path that a job chose, which could lead through another user's entries.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from lastlap.daemon.node import syscalls
from lastlap.daemon.node.procfs import proc

_MAX_LINKS = 40
T = TypeVar("T")


class OwnerView:
    """One process, for the length of one look. What is closed to its owner reads as empty."""

    def __init__(self, pid: int, uid: int) -> None:
        self.pid = pid
        self._uid = uid
        self._root = proc.link(f"/proc/{pid}/root")
        self._needs_right = not self._root
        self._root = self._root or self.link("root")

    @property
    def is_open(self) -> bool:
        return bool(self._root)

    def is_closed(self) -> bool:
        """It runs, but may not be inspected. One that has just ended is neither open nor closed."""
        if self.is_open:
            return False
        with syscalls.tracing():
            stat = proc.stat(self.pid)
        return bool(stat and stat.layout)

    def ask(self, reader: Callable[[int], T]) -> T | None:
        """Calls a function that reads this process's own entries in /proc, unless it is closed."""
        if not self._needs_right:
            return reader(self.pid)
        with syscalls.tracing():
            if not self._is_the_owners():
                return None
            answer = reader(self.pid)
            # It may have run a setuid program meanwhile.
            return answer if self._is_the_owners() else None

    def link(self, entry: str) -> str:
        return self.ask(lambda pid: proc.link(f"/proc/{pid}/{entry}")) or ""

    def read(self, entry: str, most: int = 4096) -> bytes:
        return self.ask(lambda pid: proc.read(f"/proc/{pid}/{entry}", most)) or b""

    @contextmanager
    def follow(self, entry: str) -> Iterator[str | None]:
        """A path to where `root`, `cwd` or `fd/N` leads, which needs no right and holds briefly."""
        if not self._needs_right:
            yield f"/proc/{self.pid}/{entry}"
            return
        anchors: list[int] = []

        def anchor(pid: int) -> str | None:
            with suppress(OSError):
                anchors.append(os.open(f"/proc/{pid}/{entry}", os.O_PATH))
                return f"/proc/self/fd/{anchors[0]}"
            return None

        try:
            yield self.ask(anchor)
        finally:
            for descriptor in anchors:
                os.close(descriptor)

    def own_path(self, path: str) -> str:
        """The process's own name for a path in /proc, which shows the folder of a chroot too."""
        return path[len(self._root) :] if path.startswith(f"{self._root}/") else path

    def _is_the_owners(self) -> bool:
        """The entries of a setuid, unreadable or undumpable program belong to root."""
        try:
            return os.stat(f"/proc/{self.pid}/fd").st_uid == self._uid
        except OSError:
            return False


def resolved(root: str, path: str) -> str | None:
    """Follows the symbolic links in `path` within `root`. The kernel would start from our root."""
    done, left, links = "", path.split("/")[::-1], 0
    while left and links <= _MAX_LINKS:
        name = left.pop()
        if name == "..":
            done = done.rpartition("/")[0]
        elif name in ("", "."):
            continue
        elif target := proc.link(f"{root}{done}/{name}"):
            done, links = "" if target.startswith("/") else done, links + 1
            left += target.split("/")[::-1]
        elif left and not os.path.isdir(f"{root}{done}/{name}"):
            return None
        else:
            done += f"/{name}"
    return None if left else done
