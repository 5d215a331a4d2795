"""Samples one job on a thread of its own, so that no job can hold up another."""

import logging
import math
import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

from lastlap.core.channels import SAMPLE_PERIOD_S, WINDOW_SAMPLES
from lastlap.core.clock import BOOTED
from lastlap.core.config.node import NodeConfig
from lastlap.core.series import Row
from lastlap.core.wire.node import KnownPairs, Window, pack_readings
from lastlap.daemon.node import cadence
from lastlap.daemon.node.finders.base import FoundJob
from lastlap.daemon.node.gpu.monitor import GpuMonitor
from lastlap.daemon.node.inspection.progress import ProgressSetup
from lastlap.daemon.node.perf.descriptor_budget import DescriptorBudget
from lastlap.daemon.node.perf.event_open import Event
from lastlap.daemon.node.procfs import proc
from lastlap.daemon.node.sensor import Sensor
from lastlap.daemon.node.wakeup import Wakeup

if TYPE_CHECKING:
    from lastlap.daemon.node.mica import Bursts

log = logging.getLogger(__name__)


class Watch:
    """One job, from when it is found until it goes. Other threads steer it by its methods."""

    def __init__(
        self,
        job: FoundJob,
        config: NodeConfig,
        events: Sequence[Event],
        budget: DescriptorBudget,
        publish: Callable[[Window, float], None],
        rescan: Callable[[], None],
        setup: ProgressSetup,
        gpus: GpuMonitor | None = None,
    ) -> None:
        self.job = job
        #: What could not be measured of this job, and why.
        self.absent: dict[str, str] = {}
        self._config, self._events, self._budget, self._publish = config, events, budget, publish
        self._rescan, self._setup, self._gpus = rescan, setup, gpus
        #: The controller's latest answer. It is asked again when the program's name changes.
        self.known: KnownPairs | None = None
        self._roots = set(job.pids)
        self._vacant = False
        self._arrivals: deque[int] = deque()
        self._throughout = cadence.is_sampled_throughout(job.key, config.sample_share)
        self._hurry_until = 0.0
        self._left = self._stopped = self._saw_the_end = False
        self._bursts: Bursts | None = None
        self._wakeup = Wakeup()
        self._waiting = select.poll()
        self._waiting.register(self._wakeup, select.POLLIN)
        self._exit = _ExitSign(self._waiting)
        self.thread = threading.Thread(target=self._run, name="watch", daemon=True)
        self.thread.start()

    def update(self, job: FoundJob) -> None:
        """Takes in the processes that the finder had not listed before."""
        if job.pids != self.job.pids:
            self._arrivals.extend(set(job.pids) - set(self.job.pids))
            self.job = job
            self._wakeup.set()

    def is_outlived_by(self, job: FoundJob) -> bool:
        """The job has come back after its end: it was requeued, or runs another step here."""
        return self._saw_the_end and bool(self._arrivals or set(job.pids) - set(self.job.pids))

    def hurry(self, for_s: float) -> None:
        """Samples continuously for a while, and publishes at once."""
        self._hurry_until = max(self._hurry_until, time.monotonic() + for_s)
        self._wakeup.set()

    def leave(self) -> None:
        """The job has gone: publish its totals."""
        self._left = True
        self._wakeup.set()

    def stop(self) -> None:
        """The daemon is going, and the job is not."""
        self._stopped = True
        self._wakeup.set()

    def _run(self) -> None:
        try:
            with ExitStack() as stack:
                stack.callback(self._wakeup.close)
                stack.callback(self._exit.follow, None)
                sensor = Sensor(
                    self.job,
                    self._config,
                    self._events,
                    self._budget,
                    setup=self._setup,
                    gpus=self._gpus,
                )
                stack.callback(sensor.close)
                if self._config.mica and sensor.age_s() < self._config.mica_sample:
                    from lastlap.daemon.node.mica import Bursts

                    bursts = Bursts(self._config.mica_sample, uid=self.job.uid)
                    self._bursts = stack.enter_context(closing(bursts))
                self._sample(sensor)
        except Exception:
            log.exception("job %s is no longer watched", self.job.key)

    def _sample(self, sensor: Sensor) -> None:
        readings: list[tuple[float, Row]] = []
        due, cpu_s, rest_until = time.monotonic(), sensor.cpu_s(), 0.0
        while not self._stopped:
            gone = self._is_gone(sensor)
            if known := self.known:
                sensor.inspection.use_pairs(known.pairs)
            age_s, row = sensor.read(last=gone)
            if sensor.findings.consent == "off":
                log.info("job %s has opted out", self.job.key)
                return
            readings.append((round(max(age_s, readings[-1][0] + 1e-3 if readings else 0), 4), row))
            if gone:
                self._saw_the_end = True
                self._publish(self._window(sensor, readings, final=True), 0.0)
                return
            if self._bursts:
                self._bursts.step([member.pid for member in sensor.tree.living()], age_s)
            now = time.monotonic()
            due = max(due + SAMPLE_PERIOD_S, now + SAMPLE_PERIOD_S / 2)
            if len(readings) > WINDOW_SAMPLES:
                window = self._window(sensor, readings, final=False)
                # A job's nodes are added up as they report, so those must keep the job's own times.
                one_node = sensor.findings.one_node
                urgent = now < self._hurry_until or window.wants_pairs or not one_node
                self._publish(window, 0.0 if urgent else cadence.hold_s(age_s, self._config.cruise))
                cost_s, cpu_s = sensor.cpu_s() - cpu_s, sensor.cpu_s()
                bursting = self._bursts and age_s < self._config.mica_sample
                cruise_s = 0 if bursting or self._is_continuous(now) else self._config.cruise
                pause_s = cadence.pause_s(age_s, cruise_s, cost_s)
                rest_until = now + cadence.pause_s(age_s, 0, cost_s)
                readings = [] if pause_s else readings[-1:]
                if pause_s and one_node:
                    due = max(cadence.common_start(now, pause_s, cruise_s), rest_until)
                elif pause_s:
                    due = now + pause_s
            due = self._wait(sensor, due, due if readings else rest_until)

    def _wait(self, sensor: Sensor, due: float, earliest: float) -> float:
        """Waits until `due`, or `earliest` if there is news, or the job's end. Returns when."""
        while True:
            now = time.monotonic()
            if self._arrivals or self._is_continuous(now):
                due = min(due, max(earliest, now))
            if now >= due or self._stopped or self._is_gone(sensor):
                return due
            self._exit.follow(min(self._roots, default=None))
            if not self._waiting.poll(math.ceil((due - now) * 1000)):
                return due
            self._wakeup.clear()
            self._exit.follow(None)
            self._roots = {pid for pid in self._roots if (stat := proc.stat(pid)) and stat.alive}

    def _is_continuous(self, now: float) -> bool:
        return self._throughout or now < self._hurry_until

    def _is_gone(self, sensor: Sensor) -> bool:
        arrivals = [self._arrivals.popleft() for _ in range(len(self._arrivals))]
        if arrivals:
            sensor.adopt(arrivals)
        members = sensor.tree.members
        self._roots = {
            pid for pid in (*self._roots, *arrivals) if pid in members and members[pid].stat.alive
        }
        if not (self._roots or self._vacant):
            # Only the finder knows whether its cgroup has gone too, or another step has come.
            self._rescan()
        self._vacant = not self._roots
        return self._left or not (self._roots or self.job.cgroup)

    def _window(self, sensor: Sensor, readings: list[tuple[float, Row]], final: bool) -> Window:
        no_bursts = self._bursts and self._bursts.absent
        self.absent = sensor.absent | ({"mica": no_bursts} if no_bursts else {})
        app_name, progress = sensor.findings.app_name, sensor.findings.progress
        app, known = (self.job.app or app_name.name)[:128], self.known
        wants_pairs = progress.learns and not final and app not in ("", known.app if known else "")
        return Window(
            key=self.job.key,
            uid=self.job.uid,
            began=round(BOOTED + sensor.began_s, 3),
            found_s=sensor.found_s,
            app=app,
            scripted=app_name.scripted and not self.job.app,
            channels=sensor.channels,
            readings=pack_readings(readings),
            partial=sensor.partial,
            coverage=sensor.counters.coverage(),
            mica=self._bursts.metrics() if self._bursts else {},
            final=final,
            belief=progress.belief,
            buffered=progress.buffered,
            unread_by=progress.unread_by,
            traps_warning=sensor.findings.traps_warning,
            checkpoints=sensor.findings.checkpoints,
            wants_pairs=wants_pairs,
            pairs=progress.pairs,
            pairs_key_id=self._setup.key_id if wants_pairs or progress.pairs else 0,
        )


class _ExitSign:
    """Ends a poll when a process exits. Before Linux 5.3 it cannot, and the finder tells."""

    def __init__(self, waiting: "select.poll") -> None:
        self._waiting = waiting
        self._pid: int | None = None
        self._descriptor: int | None = None

    def follow(self, pid: int | None) -> None:
        if pid == self._pid:
            return
        if self._descriptor is not None:
            self._waiting.unregister(self._descriptor)
            os.close(self._descriptor)
        self._pid, self._descriptor = pid, None
        if pid is not None:
            with suppress(OSError, AttributeError):
                self._descriptor = os.pidfd_open(pid)
                self._waiting.register(self._descriptor, select.POLLIN)
