"""A job as found on this node, and what finds it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class FoundJob:
    """One job's processes on this node."""

    #: The job's raw id, or the opaque name of its cgroup folder.
    key: str
    uid: int
    #: These processes and their descendants are the job.
    pids: tuple[int, ...]
    #: Overrides the program's name.
    app: str | None = None
    #: Files that hold the job's output although it does not have them open itself.
    outputs: tuple[Path, ...] = ()
    #: The job's cgroup. With one, the job lasts between steps, when it has no process.
    cgroup: Path | None = None


class Finder(Protocol):
    """Lists the jobs on this node without asking the scheduler."""

    def find(self) -> list[FoundJob]: ...
