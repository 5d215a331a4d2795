"""Starts commands on this machine, and finds and signals all that they have started."""

import contextlib
import ctypes
import errno
import os
import shutil
import signal
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from lastlap.core.errors import LastlapError

_PR_SET_CHILD_SUBREAPER = 36


class CannotStartError(LastlapError):
    """The command did not start; `status` is what a shell would exit with."""

    def __init__(self, program: str, error: int) -> None:
        missing = error == errno.ENOENT
        super().__init__(f"{program}: {'command not found' if missing else os.strerror(error)}")
        self.status = 127 if missing else 126


def adopt_orphans() -> None:
    """Makes a process whose parent has gone our child, so that it cannot get away."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def check_startable(program: str) -> None:
    if shutil.which(program) is None:
        there = os.sep in program and Path(program).exists()
        raise CannotStartError(program, errno.EACCES if there else errno.ENOENT)


def spawn(command: Sequence[str]) -> int:
    """Starts a command with our streams, descriptors and process group, as a shell would."""
    try:
        # Python ignores these two for itself, which a child would inherit.
        defaults = (signal.SIGPIPE, signal.SIGXFSZ)
        words = list(command)
        return os.posix_spawnp(words[0], words, os.environ, setsigmask=(), setsigdef=defaults)
    except OSError as error:
        if error.errno == errno.ENOEXEC:
            return spawn(["/bin/sh", shutil.which(command[0]) or command[0], *command[1:]])
        raise CannotStartError(command[0], error.errno or errno.EINVAL) from None


def exit_status(pid: int) -> int | None:
    """A child's status as a shell gives it, or `None` while it runs.

    The child is left a zombie, so that its totals can still be read and its id is not reused.
    """
    result = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    if result is None:
        return None
    return result.si_status if result.si_code == os.CLD_EXITED else 128 + result.si_status


def own_children() -> list[int]:
    listed = list(Path("/proc/self/task").glob("*/children"))
    if not listed:
        return [pid for pid, _ in _children().get(os.getpid(), ())]
    pids: list[int] = []
    for path in listed:
        with contextlib.suppress(OSError):
            pids += map(int, path.read_text().split())
    return pids


def living(roots: Iterable[int]) -> list[int]:
    """Those of these processes and their descendants that are not zombies."""
    children = _children()
    wanted = set(roots)
    found = [entry for entries in children.values() for entry in entries if entry[0] in wanted]
    for pid, _ in found:
        found += [entry for entry in children.get(pid, ()) if entry[0] not in wanted]
    return [pid for pid, alive in found if alive]


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def reap(pids: Iterable[int]) -> None:
    for pid in pids:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)


def _children() -> dict[int, list[tuple[int, bool]]]:
    children = defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            fields = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
            # A zombie's other threads may live on after its first has left.
            children[int(fields[1])].append((int(name), fields[0] != b"Z" or int(fields[17]) > 1))
    return children
