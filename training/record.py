"""Runs a command under the node daemon's sensor, and returns its profile."""

import os
import secrets
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import IO, Any

from lastlap.core.channels import GAUGES, SAMPLE_PERIOD_S
from lastlap.core.config.node import NodeConfig
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import State
from lastlap.core.mica import SAMPLE_S
from lastlap.core.profiles import Profile
from lastlap.core.series import Row, Series, thinned
from lastlap.core.users import user_name
from lastlap.daemon.node.finders.base import FoundJob
from lastlap.daemon.node.gpu.monitor import GpuMonitor
from lastlap.daemon.node.hardware import this_machine
from lastlap.daemon.node.inspection.progress import ProgressSetup
from lastlap.daemon.node.perf.counters import Counters
from lastlap.daemon.node.perf.descriptor_budget import DescriptorBudget
from lastlap.daemon.node.perf.events import probe
from lastlap.daemon.node.procfs import proc
from lastlap.daemon.node.sensor import Sensor
from lastlap.training.ranks import Ranks

#: A profile keeps at most this many readings, the last ten minutes of them unthinned.
MAX_READINGS = 6000
ENDING_READINGS = 3000
#: The tag that holds a failed command's exit status, or minus the signal that ended it.
STATUS_TAG = "status"
#: Marks the command's processes, so that one orphaned between two readings is still found.
_MARK = "LASTLAP_RECORDING"
#: Long enough for the kernel to finish exec, so that the first reading sees the arguments.
_SETTLE_S = 0.005

Stream = IO[Any] | int | None


def record(
    command: Sequence[str],
    *,
    app: str,
    input: str,
    cwd: Path | str | None = None,
    env: Mapping[str, str] | None = None,
    stdin: Stream = None,
    stdout: Stream = None,
    stderr: Stream = None,
    close_fds: bool = True,
    tags: Mapping[str, str] | None = None,
    walltime_s: float | None = None,
    by_rank: bool = False,
    mica: bool = True,
    mica_sample_s: float = SAMPLE_S,
    mica_whole_run: bool = False,
    progress: bool = True,
    events: Sequence[str] = NodeConfig().events,
    cancel: threading.Event | None = None,
) -> Profile:
    """Streams, `close_fds`, `cwd` and `env` are as for Popen.

    With no `app`, its program names the profile. Setting `cancel` ends the command, and the
    profile so far is returned.
    """
    config = NodeConfig(progress=progress, progress_inputs=progress)
    setup = ProgressSetup.of(config, history=progress)
    offer = probe(events)
    budget = DescriptorBudget(config.descriptors)
    mark = secrets.token_hex(8)
    bursts = None
    with ExitStack() as stack:
        if mica:
            from lastlap.daemon.node.mica import Bursts

            bursts = stack.enter_context(closing(Bursts(mica_sample_s, whole_run=mica_whole_run)))
        counters = stack.enter_context(closing(Counters(offer.events, budget)))
        # A GPU's power cannot be divided among ranks.
        if gpus := None if by_rank else GpuMonitor.start():
            stack.callback(gpus.close)
        marked = {**(os.environ if env is None else env), _MARK: mark}
        strays = _Strays(mark)
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr, "close_fds": close_fds}
        process, began_s = _start(counters, command, cwd=cwd, env=marked, **streams)
        stack.callback(process.wait)
        stack.callback(process.kill)
        job = FoundJob("record", os.geteuid(), (process.pid,))
        sensor = Sensor(
            job,
            config,
            offer.events,
            budget,
            setup=setup,
            counters=counters,
            began_s=began_s,
            gpus=gpus,
        )
        stack.callback(sensor.close)
        ranks = None
        if by_rank:
            ranks = stack.enter_context(closing(Ranks(sensor, offer.events, budget)))
        readings = _Readings(sensor, ranks)
        exited = _exit_of(process.pid)
        ended = False
        try:
            exited.wait(_SETTLE_S)
            readings.take_first()
            while True:
                due_s = (sensor.age_s() / SAMPLE_PERIOD_S + 1.25) // 1 * SAMPLE_PERIOD_S
                ended = exited.wait(min(due_s, walltime_s or due_s) - sensor.age_s())
                sensor.adopt(strays.new())
                cancelled = bool(cancel and cancel.is_set())
                last = ended or cancelled or bool(walltime_s and sensor.age_s() >= walltime_s)
                age_s = readings.take(last)
                if last:
                    break
                if bursts:
                    bursts.step([member.pid for member in sensor.tree.living()], age_s)
        finally:
            if not ended:
                _kill(sensor, strays)
        status = process.wait()
        outcome: State = "timeout" if not ended else "failed" if status else "completed"
        outcome = "cancelled" if cancelled else outcome
        if bursts:
            bursts.close()
        metrics = bursts.metrics() if bursts else {}
        absent = sensor.absent | offer.absent
        if not metrics:
            absent["mica"] = (bursts.absent or "no burst was taken") if bursts else "not asked for"
        return Profile(
            app=app or sensor.findings.app_name.name or os.path.basename(command[0]),
            input=input,
            user=user_name(os.geteuid()),
            outcome=outcome,
            duration_s=age_s,
            period_s=SAMPLE_PERIOD_S,
            recorded_at=round(sensor.began, 3),
            machine=this_machine(),
            series=readings.series(),
            mica=metrics,
            coverage=counters.coverage(),
            absent=absent,
            progress=sensor.findings.progress.history,
            tags={**(tags or {}), **({STATUS_TAG: str(status)} if outcome == "failed" else {})},
        )


class _Readings:
    """The readings so far, thinned whenever they reach twice their bound."""

    def __init__(self, sensor: Sensor, ranks: Ranks | None) -> None:
        self._sensor = sensor
        self._ranks = ranks
        self._ages_s: list[float] = []
        self._rows: list[dict[int, Row]] = []

    def take_first(self) -> None:
        """The job at age 0: what it was given, and nothing done yet."""
        values = zip(self._sensor.channels, self._sensor.read()[1], strict=True)
        self._ages_s.append(0.0)
        self._rows.append({0: tuple(v if v is None or n in GAUGES else 0 for n, v in values)})

    def take(self, last: bool) -> float:
        age_s, row = self._sensor.read(last)
        self._ages_s.append(round(max(age_s, self._ages_s[-1] + 0.001), 4))
        self._rows.append(self._ranks.split(row) if self._ranks else {0: row})
        if len(self._rows) >= 2 * MAX_READINGS:
            self._thin()
        return self._ages_s[-1]

    def series(self) -> tuple[Series, ...]:
        self._thin()
        ages_s, channels, ranks = tuple(self._ages_s), self._sensor.channels, self._ranks
        if ranks is None:
            return (Series("job", channels, ages_s, tuple(rows[0] for rows in self._rows)),)
        return tuple(
            Series(
                f"rank{rank}",
                channels,
                ages_s,
                tuple(rows.get(rank) or ranks.unborn(rows[0]) for rows in self._rows),
            )
            for rank in sorted(self._rows[-1])
        )

    def _thin(self) -> None:
        kept = thinned(self._ages_s, MAX_READINGS, ENDING_READINGS)
        self._ages_s = [self._ages_s[index] for index in kept]
        self._rows = [self._rows[index] for index in kept]


class _Strays:
    """Finds the command's processes by their environment, whoever their parent is now."""

    def __init__(self, mark: str) -> None:
        self._mark = {_MARK: mark}
        self._known = set(proc.numbered("/proc"))
        self._newest_pid = b""

    def new(self) -> list[int]:
        newest_pid = proc.newest_pid()
        if newest_pid == self._newest_pid:
            return []
        before, self._known, self._newest_pid = self._known, set(proc.numbered("/proc")), newest_pid
        return [pid for pid in self._known - before if proc.variables(pid, _MARK) == self._mark]


def _start(
    counters: Counters, command: Sequence[str], **options: Any
) -> tuple[subprocess.Popen[bytes], float]:
    """Starts from a thread of its own, so that nothing else we start inherits the counters."""

    def start() -> tuple[subprocess.Popen[bytes], float]:
        counters.attach_to_next_program()
        began_s = proc.uptime_s()
        return subprocess.Popen(command, **options), began_s

    if not command:
        raise LastlapError("there is no command to record")
    try:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(start).result()
    except OSError as error:
        raise LastlapError(f"cannot run {error.filename or command[0]}: {error.strerror}") from None


def _exit_of(pid: int) -> threading.Event:
    """Set when the child has exited. It is left a zombie, whose totals can still be read."""
    exited = threading.Event()

    def wait() -> None:
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        exited.set()

    threading.Thread(target=wait, name="exit", daemon=True).start()
    return exited


def _kill(sensor: Sensor, strays: _Strays) -> None:
    """Stops every process before it kills any, so that none is orphaned out of sight."""
    stopped: set[int] = set()
    while True:
        sensor.adopt(strays.new())
        sensor.tree.refresh()
        sensor.tree.walk()
        running = {member.pid for member in sensor.tree.living()} - stopped
        for pid in running or stopped:
            with suppress(OSError):
                os.kill(pid, signal.SIGSTOP if running else signal.SIGKILL)
        if not running:
            return
        stopped |= running
