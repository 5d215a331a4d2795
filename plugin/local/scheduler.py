"""Supervises one command at a time under a walltime. It is not a queue."""

import getpass
import os
import signal
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lastlap.core.jobs import Job, State
from lastlap.plugin.local import processes
from lastlap.plugin.scheduler import Marker, RejectedError, Scheduler, Snapshot

NODE = "local"
#: Time between SIGTERM and SIGKILL.
KILL_WAIT_S = 5.0


@dataclass(kw_only=True)
class LocalJob:
    """One supervised command."""

    pid: int
    name: str
    #: The name that it was given in place of its program's.
    app: str | None
    start: float
    limit_s: float | None
    #: By the monotonic clock, so that setting the time ends no command early.
    began: float
    marker: Marker | None = None
    state: State = "running"
    status: int | None = None
    ran_s: float | None = None
    #: When it was told to stop.
    stopped: float | None = None

    @property
    def id(self) -> str:
        return str(self.pid)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.began if self.ran_s is None else self.ran_s


class LocalScheduler(Scheduler):
    """The caller's thread enforces the limit through `poll`, whatever becomes of the hook.

    Every child of this process counts as the command's, apart from those in `spared`.
    """

    def __init__(self) -> None:
        processes.adopt_orphans()
        self.task: LocalJob | None = None
        # A shell that replaced itself with us may have left us children of its own.
        self.spared = set(processes.own_children())
        self._lock = threading.Lock()
        self._uid = os.getuid()
        try:
            self._user = getpass.getuser()
        except (KeyError, OSError):
            self._user = str(self._uid)

    def start(
        self, command: Sequence[str], limit_s: float | None, app: str | None = None
    ) -> LocalJob:
        self.clear()
        pid = processes.spawn(command)
        name = app or Path(command[0]).name.encode(errors="replace").decode()
        self.task = LocalJob(
            pid=pid, name=name, app=app, start=time.time(), began=time.monotonic(), limit_s=limit_s
        )
        return self.task

    def poll(self, task: LocalJob) -> bool:
        """Notices the end, or brings it about at the limit; true while the command runs."""
        with self._lock:
            task.status = processes.exit_status(task.pid)
            if task.status is not None:
                task.ran_s = task.elapsed_s
                natural: State = "failed" if task.status else "completed"
                task.state = natural if task.stopped is None else "timeout"
                return False
            if task.stopped is not None or (task.limit_s and task.elapsed_s >= task.limit_s):
                task.state = "completing"
                self._stop(task)
        processes.reap(pid for pid in self.roots() if pid != task.pid)
        return True

    def roots(self) -> list[int]:
        """The command, and the orphans that it has left to us."""
        return [pid for pid in processes.own_children() if pid not in self.spared]

    def clear(self) -> None:
        """Ends whatever the last command has left running, and reaps it all."""
        if self.task is None:
            return
        given_up = time.monotonic() + 2 * KILL_WAIT_S
        while processes.living(self.roots()) and time.monotonic() < given_up:
            self._stop(self.task)
            time.sleep(0.02)
        self.task = None
        processes.reap(self.roots())

    def job(self, task: LocalJob) -> Job:
        return Job(
            id=task.id,
            raw_id=task.id,
            state=task.state,
            name=task.name,
            user=self._user,
            uid=self._uid,
            submit=task.start,
            start=task.start,
            end=None if task.ran_s is None else task.start + task.ran_s,
            elapsed_s=task.elapsed_s,
            limit_s=task.limit_s,
            nodes=(NODE,),
        )

    def snapshot(self) -> Snapshot:
        with self._lock:
            task = self.task
            if task is None:
                return Snapshot(jobs=())
            markers = {task.id: task.marker} if task.marker else {}
            return Snapshot(jobs=(self.job(task),), markers=markers, others_set_limits=False)

    def set_limit(self, job: Job, limit_s: float, marker: Marker) -> None:
        with self._lock:
            task = self.task
            if task is None or task.id != job.raw_id or task.state != "running":
                raise RejectedError("the command has already ended")
            if task.limit_s != job.limit_s:
                raise RejectedError("its limit has been changed")
            task.limit_s, task.marker = limit_s, marker

    def _stop(self, task: LocalJob) -> None:
        if task.stopped is None:
            task.stopped = time.monotonic()
            pids = processes.living(self.roots())
            processes.send(pids, signal.SIGTERM)
            processes.send(pids, signal.SIGCONT)
        elif time.monotonic() - task.stopped > KILL_WAIT_S:
            processes.send(processes.living(self.roots()), signal.SIGKILL)
