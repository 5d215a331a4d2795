"""Finds PBS's jobs in the cgroup hook's folders, or else in the files that pbs_mom keeps.

Both belong to root. PBS_JOBID in a process's environment does not, so it is never believed.
"""

import os
import re
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lastlap.core.errors import LastlapError
from lastlap.daemon.node.finders import cgroups
from lastlap.daemon.node.finders.base import FoundJob
from lastlap.daemon.node.finders.new_pids import NewPids
from lastlap.daemon.node.procfs import proc

_CONTROLLERS = ("perf_event", cgroups.UNIFIED, "cpuacct", "memory", "cpuset", "freezer")
_JOB_ID = re.compile(r"[0-9]{1,20}(?:\[[0-9]{1,10}\])?(?:\.[\w.-]{1,90})?")
#: Where the hook puts jobs' folders. The prefix is the site's choice, `pbs_jobs` by default.
_PLACES = ("*.service/jobid", "*.service/jobs")
#: PBS Professional's folders under cgroup v2 have no server's name, and no subjob's brackets.
_BARE_ID = re.compile(r"([0-9]{1,20})(?:\.[0-9]{1,10})?")
_SETTING = re.compile(r"""^[\ufeff \t]*(PBS_\w+)=["']?([^"'\s]*)""", re.MULTILINE)
_PRINTJOB_TIMEOUT_S = 5.0
_RELIST_S = 30.0
AS_ROOT = "run the daemon as root: `deploy/systemd/install.sh node-as-root`, and restart it"


class MomJob(NamedTuple):
    """What pbs_mom has saved about a job."""

    key: str
    uid: int | None
    #: The sessions of its running tasks.
    sessions: frozenset[int]


def parse_printjob(text: str) -> MomJob | None:
    """Reads the output of `printjob -a`, which holds nothing that the user wrote."""
    key = re.search(r"^jobid:\s+(\S+)", text, re.MULTILINE)
    if key is None or not _JOB_ID.fullmatch(key[1]):
        return None
    uid = re.search(r"^\s+uid:?\s+([0-9]{1,10})\s*$", text, re.MULTILINE)
    tasks = re.findall(r"TI_STATE_RUNNING\s+sid:\s+([0-9]{1,10})\b", text)
    return MomJob(key[1], int(uid[1]) if uid else None, frozenset(map(int, tasks)) - {0, 1})


def settings() -> dict[str, str]:
    """PBS_HOME and PBS_EXEC, found as PBS's own commands find them."""
    found = {"PBS_HOME": "/var/spool/pbs", "PBS_EXEC": "/opt/pbs"}
    with suppress(OSError):
        text = os.fsdecode(Path(os.environ.get("PBS_CONF_FILE", "/etc/pbs.conf")).read_bytes())
        found |= _SETTING.findall(text)
    found |= {name: value for name, value in os.environ.items() if name.startswith("PBS_")}
    return found | {"PBS_HOME": found.get("PBS_MOM_HOME") or found["PBS_HOME"]}


class PbsFinder:
    """The jobs of this node's pbs_mom. Its files are the node's own, so `node` is not needed."""

    def __init__(self, node: str = "", mounts: Mapping[str, Path] | None = None) -> None:
        places = settings()
        self._spool = Path(places["PBS_HOME"], "mom_priv", "jobs")
        self._printjob = Path(places["PBS_EXEC"], "bin", "printjob")
        self._mounts = cgroups.mounts() if mounts is None else mounts
        self._services: list[Path] = []
        self._services_due = 0.0
        self._new_pids = NewPids()
        self._sessions: dict[int, int] = {}
        self._records: dict[Path, tuple[object, MomJob | None]] = {}
        self._owners: dict[str, int] = {}
        self._keys: dict[str, str] = {}

    def find(self) -> list[FoundJob]:
        jobs = self._by_cgroup()
        if not self._services:
            jobs = self._by_session()
        self._owners = {job.key: job.uid for job in jobs}
        return jobs

    def needs_root(self) -> bool:
        """Without the cgroup hook there is only printjob, which runs for nobody else."""
        return not self._places()

    def _places(self) -> list[Path]:
        mounts = (self._mounts[name] for name in _CONTROLLERS if name in self._mounts)
        return [place for mount in mounts for form in _PLACES for place in mount.glob(form)]

    def _by_cgroup(self) -> list[FoundJob]:
        if not self._services or time.monotonic() > self._services_due:
            places = self._places()
            # A hook that has been switched off leaves its folders behind.
            self._services = [p for p in places if _job_folders(p)][:1]
            self._services_due = time.monotonic() + _RELIST_S
        jobs = []
        for service in self._services:
            known, self._keys = self._keys, {}
            for name in _job_folders(service):
                pids = [pid for pid in cgroups.pids_under([service / name]) if not _is_mom(pid)]
                if key := known.get(name) or (self._key(service / name) if pids else None):
                    self._keys[name] = key
                    if (uid := self._owners.get(key) or cgroups.owner_of(pids)) is not None:
                        jobs.append(FoundJob(key, uid, tuple(pids), cgroup=service / name))
        return jobs

    def _key(self, folder: Path) -> str:
        """The job's id, or an opaque name, which the controller matches by owner and start."""
        bare = _BARE_ID.fullmatch(folder.name) if folder.parent.name == "jobs" else None
        if bare is None:
            return folder.name
        ids = [path.stem for path in self._spool.glob(f"{bare[1]}[.[]*JB")]
        return ids[0] if len(ids) == 1 and _JOB_ID.fullmatch(ids[0]) else f"cgroup-{folder.name}"

    def _by_session(self) -> list[FoundJob]:
        self._read_records()
        for pid in self._new_pids.pids():
            if stat := proc.stat(pid):
                self._sessions[pid] = stat.session
        # Kernel threads, which are most of a large node's processes, have no session.
        self._sessions = {p: s for p, s in self._sessions.items() if s and proc.is_process(p)}
        jobs = []
        for _, record in self._records.values():
            if record:
                pids = [pid for pid, sid in self._sessions.items() if sid in record.sessions]
                pids = sorted(pid for pid in pids if pid not in record.sessions or not _is_mom(pid))
                uid = record.uid or self._owners.get(record.key) or cgroups.owner_of(pids)
                if pids and uid is not None:
                    jobs.append(FoundJob(record.key, uid, tuple(pids)))
        return jobs

    def _read_records(self) -> None:
        """A damaged file is passed over, but if none can be read the fault is printjob's."""
        paths = [self._spool / name for name in os.listdir(self._spool) if name.endswith(".JB")]
        self._records = {path: self._records[path] for path in paths if path in self._records}
        failure = None
        for path in paths:
            stamp = _stamp(path)
            if path not in self._records or self._records[path][0] != stamp:
                try:
                    self._records[path] = (stamp, self._read(path))
                except LastlapError as error:
                    failure = error
        if failure and not self._records:
            raise failure

    def _read(self, path: Path) -> MomJob | None:
        """printjob reads the file itself; it does not call the server."""
        try:
            done = subprocess.run(
                [self._printjob, "-a", path],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PRINTJOB_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise LastlapError(f"{self._printjob} did not answer") from None
        complaint = os.fsdecode(done.stderr).strip().partition("\n")[0]
        if done.returncode and path.exists():
            hint = f"; {AS_ROOT}" if "by root" in complaint else ""
            raise LastlapError(f"{self._printjob} failed: {complaint or done.returncode}{hint}")
        return parse_printjob(os.fsdecode(done.stdout))


def _job_folders(place: Path) -> list[str]:
    """The hook renames a folder to ID.orphan when its job has gone and it cannot be removed."""
    return [n for n in os.listdir(place) if _JOB_ID.fullmatch(n) and not n.endswith(".orphan")]


def _stamp(job_file: Path) -> object:
    """Changes when a task starts or ends. The job's own file changes at every poll."""
    try:
        with os.scandir(job_file.with_suffix(".TK")) as tasks:
            return {(task.name, task.stat().st_mtime_ns) for task in tasks}
    except OSError:
        return None


def _is_mom(pid: int) -> bool:
    """A task is a copy of pbs_mom, and root's, until it has run the job's shell."""
    return proc.read(f"/proc/{pid}/comm") == b"pbs_mom\n"
