"""Reads the reports of progress and of checkpoints that a job has left in files."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from lastlap.core.report_files import CHECKPOINT_SUFFIX, REPORT, report_path
from lastlap.daemon.node.inspection.files import read_span
from lastlap.daemon.node.inspection.owner_view import OwnerView
from lastlap.daemon.node.procfs.proc import Stat

MAX_FILES = 16
_INNERMOST_PID = re.compile(rb"^NSpid:.*\t([0-9]+)$", re.MULTILINE)


class ReportedCount(NamedTuple):
    """One report, and when it was written."""

    written: float
    done: float
    total: float


class _ReportFile(NamedTuple):
    process: OwnerView
    namespaces: tuple[str, str]
    path: str


class Reports:
    """A report is filed under all its ancestors, so only the topmost processes' files are read."""

    def __init__(self, uid: int) -> None:
        self._uid = uid
        self._files: dict[int, _ReportFile] = {}
        self._topmost: list[_ReportFile] = []
        self._latest: ReportedCount | None = None
        self._checkpointed = 0.0

    def see_process(self, process: OwnerView, stat: Stat) -> None:
        namespaces = process.link("ns/pid"), process.link("ns/mnt")
        inner = _INNERMOST_PID.search(process.read("status"))
        path = report_path(
            namespaces[0], int(inner[1]) if inner else process.pid, stat.started_ticks
        )
        self._files[process.pid] = _ReportFile(process, namespaces, path)

    def new(self, living: Mapping[int, Stat]) -> ReportedCount | None:
        """The latest report, unless it has been given before."""
        files = self._files = {pid: file for pid, file in self._files.items() if pid in living}
        if files:
            self._topmost = [
                file
                for pid, file in files.items()
                if not (above := files.get(living[pid].parent))
                or above.namespaces != file.namespaces
            ][:MAX_FILES]
        found = (self._read(file, ended=not files) for file in self._topmost)
        latest = max(filter(None, found), default=None)
        if latest is None or (self._latest and latest.written < self._latest.written):
            return None
        before, self._latest = self._latest, latest
        return None if latest == before else latest

    def checkpointed(self) -> float | None:
        """When a checkpoint was reported, if one has been since the last call. It follows `new`."""
        before = self._checkpointed
        for file in self._topmost:
            with file.process.follow("root") as root, suppress(OSError):
                status = os.lstat(f"{root or ''}{file.path}{CHECKPOINT_SUFFIX}")
                if status.st_uid == self._uid:
                    self._checkpointed = max(self._checkpointed, status.st_mtime)
        return self._checkpointed if self._checkpointed > before else None

    def _read(self, file: _ReportFile, ended: bool) -> ReportedCount | None:
        with file.process.follow("root") as root, suppress(OSError):
            path = file.path if ended else f"{root or ''}{file.path}"
            status = os.lstat(path)
            if status.st_uid == self._uid:
                content = read_span(path, 0, REPORT.size, (status.st_dev, status.st_ino))
                if len(content) == REPORT.size:
                    return ReportedCount(status.st_mtime, *REPORT.unpack(content))
        return None
