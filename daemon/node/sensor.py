"""Takes readings of one job: its perf counters, its totals from /proc, its files and GPUs."""

import os
import time
from collections.abc import Iterable, Sequence

from lastlap.core import channels
from lastlap.core.config.node import NodeConfig
from lastlap.core.series import Row
from lastlap.daemon.node.finders import cgroups
from lastlap.daemon.node.finders.base import FoundJob
from lastlap.daemon.node.gpu.monitor import GpuMonitor
from lastlap.daemon.node.inspection.owner_thread import OwnerThread
from lastlap.daemon.node.inspection.processes import InspectionResult, ProcessInspection
from lastlap.daemon.node.inspection.progress import ProgressSetup
from lastlap.daemon.node.perf.counters import Counters
from lastlap.daemon.node.perf.descriptor_budget import DescriptorBudget
from lastlap.daemon.node.perf.event_open import Event
from lastlap.daemon.node.procfs import proc
from lastlap.daemon.node.procfs.tree import MAX_PROCESSES, ProcessTree
from lastlap.daemon.node.procfs.usage import Usage

_COUNTERS = (
    *(channels.TASK_CLOCK, channels.CPU_CLOCK, channels.SYSTEM_CLOCK),
    *(channels.PAGE_FAULTS, channels.MINOR_FAULTS, channels.MAJOR_FAULTS),
    *(channels.CONTEXT_SWITCHES, channels.CPU_MIGRATIONS),
    *(channels.READ_BYTES, channels.WRITE_BYTES, channels.READ_CALLS, channels.WRITE_CALLS),
)
_PRESENCE = (channels.RSS_BYTES, channels.THREADS, channels.PROCESSES, channels.OPEN_FILES)
_FILES = sorted(channels.WHOLE_JOB.difference(channels.GPU_CHANNELS, channels.EPOCH_CHANNELS))
#: CPU time that /proc shows and perf does not, before the events are taken to have come off.
_ESCAPED_MS, _ESCAPED_SHARE = 1000.0, 0.1
#: A late start that costs less than this share of the CPU time so far is no gap worth reporting.
_PARTIAL_SHARE = 0.01


class Sensor:
    """One job on this node. It belongs to one thread at a time."""

    def __init__(
        self,
        job: FoundJob,
        config: NodeConfig,
        events: Sequence[Event],
        budget: DescriptorBudget,
        *,
        setup: ProgressSetup | None = None,
        counters: Counters | None = None,
        began_s: float | None = None,
        gpus: GpuMonitor | None = None,
    ) -> None:
        """Whoever started the job may pass `counters` that it inherited, and its exact start."""
        self._job = job
        self._lock_file = config.counter_lock
        self.tree = ProcessTree(budget)
        self.tree.adopt(job.pids)
        starts = (member.stat.started_ticks * proc.TICK_S for member in self.tree.members.values())
        #: When the job began, on the clock of `proc.uptime_s`, and in epoch seconds.
        self.began_s = began_s or min(starts, default=proc.uptime_s())
        self.began = time.time() - self.age_s()
        #: The job's age when this sensor was put on it.
        self.found_s = max(0.0, self.age_s())
        self.counters = counters or Counters(events, budget)
        extra = (event.name for event in events if event.name not in _COUNTERS)
        of_gpus = channels.GPU_CHANNELS if gpus else ()
        epochs = channels.EPOCH_CHANNELS if config.reads_inputs else ()
        self.channels = (*_COUNTERS, *of_gpus, *extra, *_PRESENCE, *_FILES, *epochs)
        self.findings = InspectionResult({})
        self._usage = Usage(self.tree, job.uid)
        # Start times are rounded down to a tick.
        began = self.began + (0 if began_s else proc.TICK_S)
        self.inspection = ProcessInspection(job, config, setup or ProgressSetup.of(config), began)
        self._owner_thread = OwnerThread(self.inspection, job.uid)
        self._inherited = counters is not None
        self._attach_due = not self._inherited
        self._missed_ms = 0.0
        #: CPU time of the cgroup since the events were opened, that no counted thread has used.
        self._unfollowed_ms = 0.0
        self._presence: dict[str, float | None] = {}
        self._latest: dict[str, float | None] = {}
        self._gpus = gpus.follow(self.tree.members, self.age_s) if gpus else None

    def age_s(self) -> float:
        return proc.uptime_s() - self.began_s

    def cpu_s(self) -> float:
        """The CPU time of the calling thread and of the owner's thread."""
        return time.thread_time() + self._owner_thread.cpu_s

    @property
    def partial(self) -> tuple[str, ...]:
        """The counters that miss part of the job, because /proc has nothing to seed them with."""
        missed_ms = self._missed_ms + self._unfollowed_ms
        if missed_ms <= _PARTIAL_SHARE * (self._latest.get(channels.TASK_CLOCK) or 0):
            return ()
        return tuple(event.name for event in self.counters.events if event.name not in _COUNTERS)

    @property
    def absent(self) -> dict[str, str]:
        """What is not being measured of this job, and why."""
        files = self._owner_thread.trouble or self.findings.trouble
        reasons = {"perf": self.counters.trouble, "files": files, **self.counters.uncounted()}
        reasons["gpus"] = self._gpus.trouble if self._gpus else None
        if len(self.tree.members) >= MAX_PROCESSES:
            reasons["processes"] = f"only the first {MAX_PROCESSES} are followed"
        return {name: reason for name, reason in reasons.items() if reason}

    def adopt(self, pids: Iterable[int]) -> None:
        """Adds processes, such as those of a new step."""
        if self.tree.adopt(pids) and not (self._inherited or self.counters.by_cgroup):
            self._attach_due = True

    def read(self, last: bool = False) -> tuple[float, Row]:
        """The job's age, and a value for each of `channels`."""
        self.tree.refresh()
        totals, cgroup_ms = self._usage.read(), self._cgroup_ms()
        counted = self.counters.read()
        age_s = self.age_s()
        living = self.tree.living()
        written, before = totals[channels.WRITE_BYTES], self._latest.get(channels.WRITE_BYTES)
        written = None if written is None or before is None else written - before
        stats = [(member.pid, member.stat) for member in living]
        self.findings = self._owner_thread.look(stats, written, round(max(age_s, 0.0), 4), last)
        if self.findings.consent != "all" or self._lock_is_the_owners():
            self.counters.release_hardware()
        if living and (self._attach_due or _escaped(totals, counted)):
            self._attach(_with_clocks(totals, cgroup_ms), counted)
            counted = self.counters.read()
        values = totals | counted
        self._unfollowed_ms = max(0.0, cgroup_ms - (values[channels.TASK_CLOCK] or 0))
        values = _with_clocks(values, cgroup_ms)
        for name in _COUNTERS:
            # A total may pass from perf to /proc, which counts it a little differently.
            if (before := self._latest.get(name)) and (values[name] or 0) < before:
                values[name] = before
        values |= self.findings.values
        if self._gpus:
            values |= self._gpus.values(age_s)
        if living:
            values[channels.RSS_BYTES] = sum(member.stat.rss_bytes for member in living)
            values[channels.THREADS] = sum(member.stat.threads for member in living)
            values[channels.PROCESSES] = len(living)
            self._presence = {name: values.get(name) for name in _PRESENCE}
        elif self._job.cgroup and not last:
            values |= dict.fromkeys(_PRESENCE, 0)
        else:
            # The last reading describes the job as it ended, not the nothing that it left.
            values |= self._presence
        self._latest = values
        return age_s, tuple(map(values.get, self.channels))

    def close(self) -> None:
        if self._gpus:
            self._gpus.close()
        self._owner_thread.close()
        self.counters.close()
        self.tree.close()

    def _attach(self, totals: dict[str, float | None], counted: dict[str, float | None]) -> None:
        self._attach_due = False
        # The old events have gone on counting during the inspection.
        self.counters.read()
        self.counters.attach_to_job(self._job.cgroup, self.tree.walk)
        self.counters.seed(totals)
        clock = channels.TASK_CLOCK
        self._missed_ms += max(0, (totals[clock] or 0) - (counted.get(clock) or 0))

    def _cgroup_ms(self) -> float:
        """Threads miss a step that ends between two scans, so a job of such steps looks idle."""
        if self._job.cgroup is None or self.counters.by_cgroup:
            return 0.0
        return cgroups.cpu_ms(self._job.cgroup) or 0.0

    def _lock_is_the_owners(self) -> bool:
        """As with LIKWID, a prolog gives the lock file to a user who asked for the counters."""
        try:
            return bool(self._lock_file and os.stat(self._lock_file).st_uid == self._job.uid)
        except OSError:
            return False


def _with_clocks(totals: dict[str, float | None], at_least_ms: float) -> dict[str, float | None]:
    clocks = (channels.TASK_CLOCK, channels.CPU_CLOCK)
    return totals | {name: at_least_ms for name in clocks if (totals[name] or 0) < at_least_ms}


def _escaped(totals: dict[str, float | None], counted: dict[str, float | None]) -> bool:
    """The kernel takes events off a process that runs a setuid program, as some containers do."""
    seen, counted_ms = totals[channels.TASK_CLOCK] or 0, counted.get(channels.TASK_CLOCK)
    return counted_ms is not None and seen > counted_ms * (1 + _ESCAPED_SHARE) + _ESCAPED_MS
