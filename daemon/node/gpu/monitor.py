"""Samples the node's GPUs on a thread of its own, so that a driver that hangs holds up nothing."""

import logging
import threading
import time
from collections.abc import Callable, Container

from lastlap.daemon.node.gpu.driver import GpuDriverError, GpuSample, ReadGpus, installed_driver
from lastlap.daemon.node.gpu.shares import computing, job_share, still_held
from lastlap.daemon.node.gpu.tally import GpuTally
from lastlap.daemon.node.procfs import proc

log = logging.getLogger(__name__)

#: The time between samples: usually, at the least, and after the driver has failed.
CRUISE_S, SHORTEST_S, RETRY_S = 10.0, 1.0, 30.0
#: A young job's reading brings on the next sample, if the last is older than this share of its age.
_YOUNG_SHARE = 0.02
#: A call that takes this long has hung.
PATIENCE_S = 10.0
#: The most of the time that the driver is open. Without persistence mode, opening takes seconds.
_MAX_DUTY = 0.05
_MAX_ANCESTORS = 32


class JobGpus:
    """One job's use of the GPUs. The monitor's thread writes it, and the job's thread reads it."""

    def __init__(
        self, monitor: "GpuMonitor", members: Container[int], age_s: Callable[[], float]
    ) -> None:
        self._monitor = monitor
        self.members, self.age_s = members, age_s
        self.tally = GpuTally(max(age_s(), 0.0))
        self.held: set[str] = set()
        #: Why its channels are missing.
        self.trouble: str | None = None

    def values(self, age_s: float) -> dict[str, float | None]:
        return self._monitor.values(self, age_s)

    def close(self) -> None:
        self._monitor.forget(self)


class GpuMonitor:
    """After one look at what the node has, it calls the driver only while there are jobs."""

    def __init__(self, read: ReadGpus) -> None:
        self._read = read
        #: The model of each GPU or MIG instance that answered last time.
        self.models: tuple[str, ...] = ()
        self._trouble: str | None = None
        self._jobs: list[JobGpus] = []
        self._lock = threading.Lock()
        self._wanted, self._closed = threading.Event(), threading.Event()
        self._called_at: float | None = None
        self._sampled_at = 0.0
        #: Set once `models` and `trouble` are first known.
        self.looked = threading.Event()
        self.thread = threading.Thread(target=self._run, name="gpus", daemon=True)
        self.thread.start()

    @staticmethod
    def start() -> "GpuMonitor | None":
        """`None` on a node without a driver."""
        return GpuMonitor(read) if (read := installed_driver()) else None

    @property
    def trouble(self) -> str | None:
        """What is wrong with the driver, or with one of the GPUs."""
        return "the driver does not answer" if self._is_stuck() else self._trouble

    def follow(self, members: Container[int], age_s: Callable[[], float]) -> JobGpus:
        """For a job with those pids, which may change, and their descendants."""
        job = JobGpus(self, members, age_s)
        with self._lock:
            self._jobs.append(job)
        self._wanted.set()
        return job

    def forget(self, job: JobGpus) -> None:
        with self._lock:
            self._jobs.remove(job)

    def values(self, job: JobGpus, age_s: float) -> dict[str, float | None]:
        """The job's channels from the latest sample. It never waits for the driver."""
        if time.monotonic() - self._sampled_at > _YOUNG_SHARE * age_s:
            self._wanted.set()
        with self._lock:
            return {} if self._is_stuck() else job.tally.values(age_s)

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()

    def _is_stuck(self) -> bool:
        called_at = self._called_at
        return called_at is not None and time.monotonic() - called_at > PATIENCE_S

    def _run(self) -> None:
        while not self._closed.is_set():
            began = self._sampled_at = time.monotonic()
            rest_s = SHORTEST_S if self._sample() else RETRY_S
            self.looked.set()
            took_s = min(time.monotonic() - began, PATIENCE_S)
            self._closed.wait(max(rest_s, took_s / _MAX_DUTY))
            self._wanted.clear()
            if not self._closed.is_set():
                self._wanted.wait(max(CRUISE_S - rest_s, 0.0))
            while not (self._jobs or self._closed.is_set()):
                self._wanted.wait()
                self._wanted.clear()

    def _sample(self) -> bool:
        """False if the driver failed."""
        self._called_at = time.monotonic()
        gpus: list[GpuSample] | None = None
        try:
            gpus = self._read()
            self.models = tuple(gpu.model for gpu in gpus if not gpu.trouble)
            lost = [f"GPU {gpu.id}: {gpu.trouble}" for gpu in gpus if gpu.trouble]
            trouble = "; ".join(lost)[:400] or None
        except GpuDriverError as error:
            trouble = str(error)[:400]
        except Exception as error:
            trouble = f"the driver's answer cannot be used: {error!r}"[:400]
        if trouble != self._trouble:
            level = logging.WARNING if self.models and trouble else logging.INFO
            log.log(level, "GPUs: %s", trouble or "all answer again")
        self._trouble = trouble
        with self._lock:
            jobs = list(self._jobs)
        # After a call that hung, nothing is known of the time in between.
        shares = _divided(gpus, jobs) if gpus is not None and not self._is_stuck() else {}
        with self._lock:
            for job in jobs:
                job.tally.add(job.age_s(), shares.get(job))
            self._called_at = None
        return gpus is not None


def _divided(gpus: list[GpuSample], jobs: list[JobGpus]) -> dict[JobGpus, list[GpuSample]]:
    """Each job's part of the GPUs. A job whose part cannot be told is left out, and told why."""
    pids: dict[JobGpus | None, set[int]] = {job: set() for job in (*jobs, None)}
    for pid in {pid for gpu in gpus for pid in gpu.memory_bytes}:
        pids[_job_of(pid, jobs)].add(pid)
    for job in jobs:
        job.held = still_held(gpus, pids[job], job.held)
    claimed = {id for job in jobs for id in job.held}
    claimed -= {gpu.id for gpu in gpus if not pids[None].isdisjoint(computing(gpu))}
    shares = {job: job_share(gpus, pids[job], job.held, claimed) for job in jobs}
    for job, share in shares.items():
        job.trouble = share if isinstance(share, str) else None
    return {job: share for job, share in shares.items() if not isinstance(share, str)}


def _job_of(pid: int, jobs: list[JobGpus]) -> JobGpus | None:
    """The driver gives the host's pids, also for a process in a container."""
    for _ in range(_MAX_ANCESTORS):
        for job in jobs:
            if pid in job.members:
                return job
        # A cruising job's list of processes may be half a minute old.
        if pid <= 1 or (stat := proc.stat(pid)) is None:
            break
        pid = stat.parent
    return None
