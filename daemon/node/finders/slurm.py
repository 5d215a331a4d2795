"""Finds Slurm's jobs through their slurmstepd processes, and through their cgroups if any.

A job can write its own environment and name its processes as it likes. It cannot make a
slurmstepd that runs as slurmd's user, so all that is believed here comes from one of those.
"""

import logging
import math
import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lastlap.daemon.node.finders import cgroups
from lastlap.daemon.node.finders.base import FoundJob
from lastlap.daemon.node.finders.new_pids import NewPids
from lastlap.daemon.node.procfs import proc

log = logging.getLogger(__name__)

_STEPD = b"slurmstepd"
#: Slurm 22.05 cuts the title after a few characters if SLURM_CONF is first in slurmd's environment.
_TITLE = re.compile(r"slurmstepd: \[(?:(\w{1,64})\.([^\]\s]+)[^\]]*\])?")
_SOCKET = re.compile(r"/([^/]+)_(\w{1,64})\.([0-9]+)(?:\.[0-9]+)?$")
_EXTERN_STEP_ID = str(0xFFFFFFFC)
_V1 = re.compile(r"(.*?/slurm[^/]*/uid_([0-9]+)/job_([0-9]+))(?:/|$)")
_V2 = re.compile(r"(.*?[/_]slurmstepd\.scope/(?:job_)?(\w+))/step_")
#: A job's processes are listed at every scan while a step is younger than the first of these, or
#: a process of its cgroup than the second, since its parent may yet leave it. Otherwise, seldom.
_SETTLING_S, _RELIST_S = 5.0, 30.0


class Placement(NamedTuple):
    """A job's cgroup."""

    controller: str
    path: str
    #: The job's id, or from Slurm 26.05 an opaque name.
    name: str
    uid: int | None = None


@dataclass(frozen=True)
class Step:
    """One slurmstepd."""

    pid: int
    key: str
    #: The extern step holds a placeholder and adopted logins, not tasks.
    extern: bool
    seen_at: float


def placement(membership: str) -> Placement | None:
    """Reads /proc/PID/cgroup."""
    # Of the version 1 hierarchies, the freezer is the one sure to track every process.
    for line in sorted(membership.split("\n"), key=lambda line: ":freezer:" not in line):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers and (match := _V2.match(path)):
            return Placement(cgroups.UNIFIED, match[1], match[2])
        if controllers and (match := _V1.match(path)):
            return Placement(controllers.partition(",")[0], match[1], match[3], int(match[2]))
    return None


def tasks_in(folder: Path, place: Placement) -> list[int]:
    """The processes in a job's cgroup, without those of Slurm itself or of adopted logins."""
    below = "/user" if place.controller == cgroups.UNIFIED else ""
    extern = folder / f"step_extern{below}"
    steps = sorted(step for step in folder.glob(f"step_*{below}") if step != extern)
    adopted = (pid for pid in cgroups.pids_under([extern]) if not _is_login(pid))
    return [*cgroups.pids_under(steps), *adopted]


class SlurmFinder:
    """The jobs of one node name, less the steps that show a SLURM_CONF other than ours."""

    def __init__(self, node: str, mounts: Mapping[str, Path] | None = None) -> None:
        self._node = node
        self._conf = os.environ.get("SLURM_CONF")
        self._mounts = cgroups.mounts() if mounts is None else mounts
        self._new_pids = NewPids()
        self._steps: dict[int, Step] = {}
        self._jobs: dict[str, tuple[list[Step], float, FoundJob | None]] = {}
        self._other_nodes: set[str] = set()
        #: When a new process was last seen in each job's cgroup.
        self._born_at: dict[Path | None, float] = {}

    def find(self) -> list[FoundJob]:
        now = time.monotonic()
        self._steps = {p: s for p, s in self._steps.items() if proc.link(f"/proc/{p}/exe")}
        folders = (job.cgroup for _, _, job in self._jobs.values() if job and job.cgroup)
        self._born_at = {folder: self._born_at.get(folder, -math.inf) for folder in folders}
        for pid in self._new_pids.pids():
            if self._born_at and (folder := self._folder(_placement_of(pid))) in self._born_at:
                self._born_at[folder] = now
            if pid not in self._steps and (step := self._step(pid, now)):
                self._steps[pid] = step
        by_job: dict[str, list[Step]] = {}
        for step in self._steps.values():
            by_job.setdefault(step.key, []).append(step)
        before, self._jobs = self._jobs, {}
        for key, steps in by_job.items():
            listed, listed_at, job = before.get(key, ([], now, None))
            settled = listed == steps and listed_at > steps[-1].seen_at + _SETTLING_S
            born_at = self._born_at.get(job.cgroup if job else None, -math.inf)
            if job is None or not settled or not born_at + _RELIST_S < now < listed_at + _RELIST_S:
                listed_at, job = now, self._job(key, steps, job)
            self._jobs[key] = (steps, listed_at, job)
        return [job for _, _, job in self._jobs.values() if job]

    def _step(self, pid: int, now: float) -> Step | None:
        if not _is_stepd(pid):
            return None
        identity = proc.identity(pid)
        if identity is None or identity.uid not in (0, os.geteuid()):
            return None
        if not proc.program(pid).startswith("slurmstepd"):
            return None
        title = _title(pid)
        stat = proc.stat(pid)
        # It names itself and opens its socket before it forks tasks, which look like it till exec.
        if title is None or stat is None or _is_stepd(stat.parent):
            self._new_pids.offer_again(pid)
            return None
        socket = _socket_name(pid)
        if socket is None and not (title[1] and _children(pid)):
            self._new_pids.offer_again(pid)
            return None
        conf = proc.variables(pid, "SLURM_CONF").get("SLURM_CONF")
        if self._conf and conf and os.path.realpath(conf) != os.path.realpath(self._conf):
            return None
        if socket and socket[1] != self._node:
            if socket[1] not in self._other_nodes:
                self._other_nodes.add(socket[1])
                log.info("ignoring the jobs of node %s: this is %s (--name)", socket[1], self._node)
            return None
        if socket and not title[1]:
            return Step(pid, socket[2], socket[3] == _EXTERN_STEP_ID, now)
        key = socket[2] if socket and not title[1].isdigit() else title[1]
        return Step(pid, key, title[2] == "extern", now)

    def _job(self, key: str, steps: list[Step], known: FoundJob | None) -> FoundJob | None:
        tasks = [pid for step in steps if not step.extern for pid in _children(step.pid)]
        tasks = [pid for pid in tasks if not _is_stepd(pid)]
        uid = known.uid if known and (known.uid or not tasks) else cgroups.owner_of(tasks)
        # The stepd's own cgroup, or failing that a task's: neither is the job's to change.
        places = map(_placement_of, (*(step.pid for step in steps), *tasks[:1]))
        place = next(filter(None, places), None)
        folder = None
        # A slurmd that is itself run inside a job passes that job's cgroup on.
        if place and (place.name == key or not (place.name.isdigit() and key.isdigit())):
            uid = uid if place.uid is None else place.uid
            if folder := self._folder(place):
                tasks += _roots([pid for pid in tasks_in(folder, place) if _is_task(pid, uid)])
        if uid is None or not (tasks or (known and folder)):
            return None
        return FoundJob(key, uid, tuple(sorted(set(tasks))), cgroup=folder)

    def _folder(self, place: Placement | None) -> Path | None:
        mount = self._mounts.get(place.controller) if place else None
        return mount / place.path.lstrip("/") if mount and place else None


def _placement_of(pid: int) -> Placement | None:
    return placement(os.fsdecode(proc.read(f"/proc/{pid}/cgroup")))


def _roots(pids: list[int]) -> list[int]:
    """The others are found as descendants, and listing each short command would wake the watch."""
    listed = set(pids)
    return [pid for pid in pids if (stat := proc.stat(pid)) and stat.parent not in listed]


def _is_login(pid: int) -> bool:
    """pam_slurm_adopt puts every ssh session in the extern step.

    A command that ssh runs there may be a rank of the job. A login shell's session is a person's.
    """
    stat = proc.stat(pid)
    if stat is None or stat.comm.startswith(b"sshd"):
        return True
    return proc.read(f"/proc/{stat.session}/cmdline", 1) == b"-"


def runs_steps() -> bool:
    """Whether this host has a step of any node name. `slurmstepd infinity` only holds a cgroup."""
    return any(_title(pid) for pid in proc.numbered("/proc") if _is_stepd(pid))


def _title(pid: int) -> re.Match[str] | None:
    return _TITLE.match(" ".join(proc.arguments(pid)))


def _is_stepd(pid: int) -> bool:
    return proc.read(f"/proc/{pid}/comm").startswith(_STEPD)


def _is_task(pid: int, uid: int | None) -> bool:
    identity = proc.identity(pid)
    return identity is not None and identity.uid == uid and not _is_stepd(pid)


def _children(pid: int) -> list[int]:
    return [child for tid in proc.threads(pid) for child in proc.children(pid, tid)]


def _socket_name(pid: int) -> re.Match[str] | None:
    """A slurmstepd listens on SPOOL/NODE_JOB.STEP, the one place where it names its node."""
    held = {proc.link(f"/proc/{pid}/fd/{number}") for number in proc.numbered(f"/proc/{pid}/fd")}
    for line in os.fsdecode(proc.read(f"/proc/{pid}/net/unix", 4 << 20)).split("\n"):
        fields = line.split(None, 7)
        ours = len(fields) == 8 and f"socket:[{fields[6]}]" in held
        if ours and (match := _SOCKET.search(fields[7])):
            return match
    return None
