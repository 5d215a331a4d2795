"""Looks at what a job's processes run, read, write and print."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lastlap.core import channels
from lastlap.core.checkpoints import Checkpoints
from lastlap.core.config.node import NodeConfig
from lastlap.core.learned_pairs import LearnedPairs
from lastlap.daemon.node.finders.base import FoundJob
from lastlap.daemon.node.inspection.app_name import PROFILERS, AppName, app_name_of
from lastlap.daemon.node.inspection.files import Files, Inode
from lastlap.daemon.node.inspection.owner_view import OwnerView
from lastlap.daemon.node.inspection.progress import (
    ProgressInspection,
    ProgressResult,
    ProgressSetup,
)
from lastlap.daemon.node.inspection.warning_traps import traps_warning
from lastlap.daemon.node.procfs import proc
from lastlap.daemon.node.procfs.proc import Stat
from lastlap.progress.checkpoints import CheckpointFinder

#: What one look covers. Processes beyond these take turns.
PROCESSES_PER_LOOK = 16
DESCRIPTORS_PER_LOOK = 256
_MAX_NAMES = 256
_LONGEST_PAUSE_S = 30.0
#: Just over a window, so that a cruising job needs one look for each.
_LISTING_S = 1.1
#: A setuid program may take this long to start a container, before the job has done anything.
_SETUP_TICKS = 0.5 / proc.TICK_S
_CLOSED = (
    "its programs may not be inspected: they are setuid or unreadable, "
    "or in a user namespace that takes CAP_SYS_PTRACE"
)

_VARIABLES = ("LASTLAP_WATCH", "LASTLAP_READ", "LASTLAP_SIZE", "SLURM_JOB_NUM_NODES")
_NO = ("off", "0", "no", "false")

Consent = Literal["all", "software", "off"]


class InspectionResult(NamedTuple):
    """What the latest look found."""

    values: dict[str, float | None]
    app_name: AppName = AppName()
    #: What the job lets us count: see LASTLAP_WATCH.
    consent: Consent = "all"
    #: Why the file gauges are missing.
    trouble: str | None = None
    progress: ProgressResult = ProgressResult()
    traps_warning: bool = False
    checkpoints: Checkpoints | None = None
    #: Its environment says that it has no other node.
    one_node: bool = False


@dataclass
class _Process:
    #: These change when the process runs another program.
    image: tuple[int, bytes, bytes] | None = None
    program: str = ""
    app_name: AppName | None = None
    ticks: int = 0
    #: Whether its owner could inspect it at its last turn; None until that is known.
    is_open: bool | None = None
    descriptors: list[int] = field(default_factory=list)
    #: Those that lead to data. The rest get a look when the list changes, or at `listing_due`.
    data: dict[int, Inode] = field(default_factory=dict)
    listing_due: float = 0.0
    looked_at: float = 0.0
    first_seen: float = field(default_factory=time.monotonic)
    maps_due: float = 0.0


class ProcessInspection:
    """All that is learned of one job beyond its counters."""

    def __init__(
        self, job: FoundJob, config: NodeConfig, setup: ProgressSetup, began: float
    ) -> None:
        self._uid = job.uid
        self._outputs = [str(path) for path in job.outputs]
        self._files = Files(began)
        self._progress = ProgressInspection(self._files, job.uid, config, setup, began)
        self._processes: dict[int, _Process] = {}
        self._ticks: Counter[AppName] = Counter()
        #: CPU time by whether its process could be inspected.
        self._ticks_by_openness: Counter[bool] = Counter()
        self._is_mostly_closed = True
        #: Of the processes that were there at the first look, those that have not had a turn.
        self._unvisited: set[int] | None = None
        self._size_hint: float | None = None
        self._consent: Consent = "all"
        self._check_due = 0.0
        self._traps_warning = False
        self._one_node: bool | None = None
        self._finder = CheckpointFinder()
        self._checkpoints: Checkpoints | None = None

    def use_pairs(self, pairs: LearnedPairs) -> None:
        """Any thread may call it."""
        self._progress.known_pairs = pairs

    def look(
        self,
        living: Sequence[tuple[int, Stat]],
        age_s: float,
        last: bool,
        written: float | None = None,
    ) -> InspectionResult:
        """`written` is a running total of the bytes that the job has written, if known."""
        now, files = time.monotonic(), self._files
        known = self._processes = {pid: self._processes.get(pid) or _Process() for pid, _ in living}
        files.begin_look()
        room = DESCRIPTORS_PER_LOOK
        for pid, stat in sorted(living, key=lambda p: known[p[0]].looked_at)[:PROCESSES_PER_LOOK]:
            if room > 0:
                room -= self._look_at(pid, stat, now, room)
        for path in self._outputs:
            files.see_output(path)
        if now >= self._check_due or not living:
            files.check_inputs(32)
            self._check_due = now + 2
        files.end_look()
        self._progress.look(dict(living), age_s, last)
        for pid, stat in living:
            self._credit(known[pid], stat)
            if known[pid].image == _image(stat):
                self._traps_warning |= traps_warning(known[pid].program, stat.caught)
        self._note_closed_processes()
        if files.holds_counters and self._consent == "all":
            self._consent = "software"
        self._find_checkpoints(age_s, written)
        return self._findings()

    def quick_look(
        self, living: Sequence[tuple[int, Stat]], written: float
    ) -> InspectionResult | None:
        """The same from /proc alone, with no need of the owner's thread; None if it takes a look.

        `written` is how many bytes the job has written since the last look.
        """
        if (
            self._outputs
            or self._is_mostly_closed
            or not living
            or len(living) != len(self._processes)
        ):
            return None
        now, growth, room = time.monotonic(), 0, DESCRIPTORS_PER_LOOK
        for pid, stat in living:
            process = self._processes.get(pid)
            if process is None or process.image != _image(stat):
                return None
            room -= len(process.descriptors) + 1
            if room < 0 or now >= min(process.listing_due, process.maps_due):
                return None
            if proc.descriptor_count(pid, self._uid) != len(process.descriptors):
                return None
            for descriptor, inode in process.data.items():
                grown = self._files.see_position(pid, descriptor, inode)
                if grown is None:
                    return None
                growth += grown
        if self._progress.is_eager(has_written=written > 0):
            return None
        # Writes that no position accounts for may have gone anywhere in a file.
        return None if self._files.writing and growth != written else self._findings()

    def _note_closed_processes(self) -> None:
        """Sums over a part of the job would pass for the whole, unless that part does the work."""
        waiting = {pid for pid, process in self._processes.items() if not process.looked_at}
        self._unvisited = waiting if self._unvisited is None else self._unvisited & waiting
        openness = {process.is_open for process in self._processes.values()} - {None}
        if openness:
            ticks = self._ticks_by_openness
            self._is_mostly_closed = (
                True not in openness or ticks[False] > ticks[True] + _SETUP_TICKS
            )

    def _find_checkpoints(self, age_s: float, written: float | None) -> None:
        files = self._files
        held = {inode for process in self._processes.values() for inode in process.data.values()}
        # Those of the processes that had no turn at this look.
        unseen = (held & files.outputs.keys()) - files.writing.keys()
        sure = not (self._is_mostly_closed or self._unvisited or len(unseen) > DESCRIPTORS_PER_LOOK)
        for inode in unseen if sure else ():
            files.measure(inode)
        if self._progress.checkpoint_s is not None:
            self._finder.report(self._progress.checkpoint_s)
        sizes = {inode: files.outputs[inode].size for inode in (*files.writing, *unseen)}
        self._finder.look(age_s, written if sure else None, sizes, files.offset() or 0)
        self._checkpoints = self._finder.checkpoints()

    def _findings(self) -> InspectionResult:
        files, known, progress = self._files, self._processes, self._progress.result
        belief = progress.belief
        gauges: dict[str, float | None] = {
            channels.OPEN_FILES: sum(len(process.descriptors) for process in known.values()),
            channels.INPUT_BYTES: sum(file.size for file in files.inputs.values()),
            channels.INPUT_OFFSET: files.offset(),
            channels.OUTPUT_BYTES: sum(file.size for file in files.outputs.values()),
        }
        values = ({} if self._is_mostly_closed or self._unvisited else gauges) | {
            channels.SIZE_HINT: self._size_hint,
            channels.PROGRESS: belief.share if belief else None,
            channels.PROGRESS_REVISION: belief.revision if belief else None,
            channels.PROGRESS_MOVED_S: belief.moved_s if belief else None,
            **self._progress.epochs,
        }
        busiest = max(self._ticks, key=lambda p: (not p.shell, self._ticks[p]), default=AppName())
        closed = self._is_mostly_closed and False in self._ticks_by_openness
        return InspectionResult(
            values,
            busiest,
            self._consent,
            _CLOSED if closed else None,
            progress,
            self._traps_warning,
            self._checkpoints,
            bool(self._one_node),
        )

    def _look_at(self, pid: int, stat: Stat, now: float, room: int) -> int:
        """Returns how many descriptors it looked at."""
        process, seen = self._processes[pid], OwnerView(pid, self._uid)
        process.looked_at = now
        if not seen.is_open:
            process.descriptors, process.data = [], {}
            if seen.is_closed():
                process.is_open, process.app_name, process.image = False, None, None
            return 0
        process.is_open = True
        self._files.see_namespace(seen)
        image = _image(stat)
        # The command line is empty for a moment during exec.
        if process.image != image and (arguments := seen.ask(proc.arguments)):
            process.image, process.first_seen, process.maps_due = image, now, now
            process.listing_due = now
            self._see_program(seen, process, stat, arguments)
        if now >= process.maps_due:
            self._files.see_mapped(seen)
            process.maps_due = now + min(now - process.first_seen, _LONGEST_PAUSE_S)
        descriptors = seen.ask(lambda p: proc.numbered(f"/proc/{p}/fd", DESCRIPTORS_PER_LOOK)) or []
        wanted = list(process.data)
        if descriptors != process.descriptors or now >= process.listing_due:
            process.descriptors, wanted = descriptors, descriptors[: max(room, 16)]
            process.listing_due = now + _LISTING_S
        process.data = {n: inode for n in wanted if (inode := self._files.see_open(seen, n))}
        return len(descriptors)

    def _see_program(
        self, seen: OwnerView, process: _Process, stat: Stat, arguments: list[str]
    ) -> None:
        program = process.program = seen.ask(proc.program) or ""
        process.app_name = app_name_of(program, arguments)
        self._files.see_named(seen, arguments)
        wishes = seen.ask(lambda pid: proc.variables(pid, *_VARIABLES)) or {}
        if self._one_node is not False and (nodes := wishes.get("SLURM_JOB_NUM_NODES")):
            self._one_node = nodes == "1"
        wish = wishes.get("LASTLAP_WATCH", "").strip().lower()
        if wish in _NO or wishes.get("LASTLAP_READ", "").strip().lower() in _NO:
            self._progress.opt_out()
        is_program = process.app_name is not None and not process.app_name.shell
        self._progress.see_process(seen, stat, arguments, is_program)
        if wish in _NO:
            self._consent = "off"
        elif self._consent == "all" and (wish == "software" or program in PROFILERS):
            self._consent = "software"
        try:
            size = float(wishes.get("LASTLAP_SIZE", "nan"))
        except ValueError:
            return
        if 0 < size <= 1e30:
            self._size_hint = size

    def _credit(self, process: _Process, stat: Stat) -> None:
        app_name, ticks = process.app_name, max(0, stat.own_ticks - process.ticks)
        if process.is_open is not None:
            self._ticks_by_openness[process.is_open] += ticks
            process.ticks = stat.own_ticks
        if app_name and (app_name in self._ticks or len(self._ticks) < _MAX_NAMES):
            self._ticks[app_name] += ticks


def _image(stat: Stat) -> tuple[int, bytes, bytes]:
    return stat.started_ticks, stat.comm, stat.layout
