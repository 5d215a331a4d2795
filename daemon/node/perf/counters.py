"""A job's perf counters: by cgroup or by thread, whichever takes fewer descriptors."""

import errno
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from lastlap.core import channels
from lastlap.daemon.node.perf import event_open
from lastlap.daemon.node.perf.descriptor_budget import DescriptorBudget
from lastlap.daemon.node.perf.event_open import Event, Raw, Scaled, Target
from lastlap.daemon.node.procfs import proc

#: Each is read at every reading, so this bounds a job's cost as well as its share of the budget.
#: It has room for the default 11 events on 768 CPUs.
MAX_JOB_DESCRIPTORS = 8448
#: On so few CPUs a cgroup is cheap in any case, and unlike threads it misses no start of a step.
FEW_CPUS = 16
_NS_PER_UNIT = {channels.TASK_CLOCK: 1e6, channels.CPU_CLOCK: 1e6}


class Counters:
    """Totals that carry on when the events are opened anew."""

    def __init__(self, events: Sequence[Event], budget: DescriptorBudget) -> None:
        self.events = list(events)
        #: Why some or all events are not being counted.
        self.trouble: str | None = None
        self.by_cgroup = False
        self._budget = budget
        self._taken = 0
        self._released: list[str] = []
        self._totals = {event.name: Scaled() for event in events}
        #: For each event and target, a descriptor for each kind of core.
        self._open: dict[str, list[list[int]]] = {}

    def attach_to_next_program(self) -> None:
        """Counts whatever the calling thread starts, from its first instruction."""
        self._attach([Target(0, from_exec=True)])

    def attach_to_job(self, cgroup: Path | None, list_threads: Callable[[], list[int]]) -> None:
        """An event takes a descriptor for each CPU of the cgroup, or for each present thread."""
        tids, cpus = list_threads(), _cpus(cgroup) if cgroup else []
        is_cheap = len(cpus) <= max(len(tids), FEW_CPUS)
        self.by_cgroup = bool(cgroup and is_cheap and self._attach_to_cgroup(cgroup, cpus))
        if not self.by_cgroup:
            self._attach_to_threads(tids, list_threads)

    def _attach_to_threads(self, tids: list[int], list_threads: Callable[[], list[int]]) -> None:
        """Counts these threads and all that they start."""
        for _ in range(3):
            self._attach([Target(tid) for tid in tids])
            # Nothing tells whether a thread born meanwhile has inherited the events.
            before, tids = tids, list_threads()
            if not self._open or set(tids) <= set(before):
                break

    def _attach_to_cgroup(self, folder: Path, cpus: Sequence[int]) -> bool:
        """False if this takes more rights than we have, or perf does not know the hierarchy."""
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            return False
        try:
            self._attach([Target(descriptor, cpu) for cpu in cpus])
        finally:
            os.close(descriptor)
        return bool(self._open)

    def seed(self, totals: Mapping[str, float | None]) -> None:
        """Makes up, from /proc's totals, for what happened before the events were opened."""
        for name, total in self._totals.items():
            total.restart((totals.get(name) or 0.0) * _NS_PER_UNIT.get(name, 1))

    def release_hardware(self) -> None:
        for event in self.events:
            if event.hardware:
                self._close(event.name)
                self._released.append(event.name)
        self.events = [event for event in self.events if not event.hardware]

    def read(self) -> dict[str, float | None]:
        """The totals of the events that are open; clocks in milliseconds."""
        totals: dict[str, float | None] = {}
        for name, targets in self._open.items():
            parts = [
                event_open.across_cores([*map(event_open.read_event, cores)])
                if len(cores) > 1
                else event_open.read_event(cores[0])
                for cores in targets
            ]
            raw = Raw(*map(sum, zip(*parts, strict=True))) if len(parts) > 1 else parts[0]
            total = self._totals[name].add(raw)
            if total is not None:
                total = round(total / _NS_PER_UNIT[name], 3) if name in _NS_PER_UNIT else total // 1
            totals[name] = total
        return totals

    def coverage(self) -> dict[str, float]:
        """The share of the time that each multiplexed event was counted."""
        shares = {name: round(total.coverage, 3) for name, total in self._totals.items()}
        shares |= dict.fromkeys(self._released, 0.0)
        return {name: share for name, share in shares.items() if share < 1}

    def uncounted(self) -> dict[str, str]:
        """The events that the machine can count but that have no total for this job, and why."""
        starved = (name for name, total in self._totals.items() if not total.coverage)
        reasons = dict.fromkeys(starved, "other events have held every hardware counter")
        return reasons | dict.fromkeys(self._released, "the job keeps the hardware counters")

    def close(self) -> None:
        for name in list(self._open):
            self._close(name)

    def _attach(self, targets: Sequence[Target]) -> None:
        self.close()
        self.trouble = None
        # Software events first: they go on where the budget has no room for the hardware's.
        for hardware in (False, True):
            events = [event for event in self.events if event.hardware == hardware]
            wanted = len(targets) * sum(len(event.codes) for event in events)
            if self._taken + wanted > MAX_JOB_DESCRIPTORS or not self._budget.take(wanted):
                self.trouble = f"{wanted} more descriptors would be over the budget"
                return
            before = self._taken
            for event in events:
                self._open_event(event, targets)
            self._budget.give(wanted - (self._taken - before))

    def _open_event(self, event: Event, targets: Sequence[Target]) -> None:
        opened: list[list[int]] = []
        refused = False
        for target in targets:
            cores = []
            for code in event.codes:
                try:
                    cores.append(event_open.open_event(code, target))
                except OSError as error:
                    other_core = len(event.codes) > 1 and error.errno == errno.ENOENT
                    if error.errno != errno.ESRCH and not other_core:
                        self.trouble, refused = event_open.refusal(error), True
            if cores:
                opened.append(cores)
                self._taken += len(cores)
            if refused:
                break
        if opened:
            self._open[event.name] = opened
        if refused:
            # Part of a job is not the job. The caller settles with the budget.
            self._taken -= _close_all(self._open.pop(event.name, []))

    def _close(self, name: str) -> None:
        count = _close_all(self._open.pop(name, []))
        self._taken -= count
        self._budget.give(count)


def _close_all(targets: list[list[int]]) -> int:
    descriptors = [descriptor for cores in targets for descriptor in cores]
    for descriptor in descriptors:
        os.close(descriptor)
    return len(descriptors)


def _cpus(cgroup: Path) -> list[int]:
    """The CPUs that a cgroup may run on."""
    text = proc.read(f"{cgroup}/cpuset.cpus.effective").strip()
    spans = (text or proc.read("/sys/devices/system/cpu/online").strip()).split(b",")
    ends = [span.split(b"-") for span in spans if span]
    return [cpu for end in ends for cpu in range(int(end[0]), int(end[-1]) + 1)]
