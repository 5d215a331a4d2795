"""Finds the small inputs in a job's working folder, and the numbered files that appear there."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from lastlap.daemon.node.inspection.file_status import FileStatus, cached_status
from lastlap.progress.decks import INPUT_CHARS

MAX_ENTRIES = 1024
MAX_SUBFOLDERS = 8
_MAX_NAMES = 8192
#: Other jobs' logs and results, data, and source code state numbers that are not this job's.
_NO_INPUT = re.compile(
    r"\.(?:log|out|err|[oe][0-9]+|csv|tsv|md|rst|py|[ch]|cpp|f|f90|sh|sbatch|slurm|pbs|gz|bak)$"
    r"|^(?:log\.|#)|~$",
    re.IGNORECASE,
)
_SCHEDULER_OUTPUT = re.compile(r"^slurm-|\.[oe][0-9]+$")
_DIGIT = re.compile("[0-9]")
_NUMBERED_FOLDER = re.compile(r"(?:^|[-_=])[0-9][0-9.e+-]*$")


def small_inputs(folder: str, began: float) -> list[str]:
    """Names here and one level down. Those read since the job began come first, then the newest."""
    found = []
    for prefix in ("", *_subfolders(folder)):
        for entry in _entries(f"{folder}/{prefix}", MAX_ENTRIES // (8 if prefix else 1)):
            status = None if _NO_INPUT.search(entry.name) else _status(entry)
            if status and entry.is_file() and 0 < status.st_size <= INPUT_CHARS:
                rank = (status.st_atime < began, bool(prefix), -status.st_mtime)
                found.append((rank, prefix + entry.name))
    return [name for _, name in sorted(found)]


class NewNames:
    """A folder is listed again only when it has changed."""

    def __init__(self, began: float) -> None:
        self._began = began
        self._listed: dict[str, tuple[int, int]] = {}
        self._seen: set[tuple[int, int]] = set()
        self._subfolders: list[str] = []

    def find(self, folder: str) -> list[str]:
        names: list[str] = []
        if self._has_changed(folder, ""):
            self._subfolders = _subfolders(folder)
            self._listed = {p: at for p, at in self._listed.items() if p in ("", *self._subfolders)}
            names += self._new_in(folder)
        for prefix in self._subfolders:
            if self._has_changed(folder, prefix):
                names += self._new_in(f"{folder}/{prefix}")
        return names

    def _has_changed(self, folder: str, prefix: str) -> bool:
        try:
            status = os.stat(f"{folder}/{prefix}")
        except OSError:
            return False
        before, self._listed[prefix] = self._listed.get(prefix), (status.st_ino, status.st_mtime_ns)
        return before != self._listed[prefix]

    def _new_in(self, folder: str) -> Iterator[str]:
        if len(self._seen) > _MAX_NAMES:
            self._seen.clear()
        for entry in _entries(folder, MAX_ENTRIES):
            key = (entry.inode(), hash(entry.name))
            if key not in self._seen and _DIGIT.search(entry.name):
                self._seen.add(key)
                status = None if _SCHEDULER_OUTPUT.search(entry.name) else _status(entry)
                if status and status.st_mtime > self._began:
                    yield entry.name


def _subfolders(folder: str) -> list[str]:
    """The latest changed. A numbered one is a checkpoint or a time folder, and is not entered."""
    found = [
        (-status.st_mtime, f"{entry.name}/")
        for entry in _entries(folder, MAX_ENTRIES)
        if entry.is_dir(follow_symlinks=False) and not _NUMBERED_FOLDER.search(entry.name)
        if (status := _status(entry))
    ]
    return [prefix for _, prefix in sorted(found)[:MAX_SUBFOLDERS]]


def _entries(folder: str, most: int) -> list[os.DirEntry[str]]:
    """Hidden files and symbolic links are left out."""
    with suppress(OSError), os.scandir(folder) as entries:
        return [e for e in islice(entries, most) if e.name[0] != "." and not e.is_symlink()]
    return []


def _status(entry: os.DirEntry[str]) -> FileStatus | None:
    return cached_status(entry.path, follow_symlinks=False)
