"""The node daemon: finds jobs, keeps a watch on each, and reports to the controller."""

import logging
import math
import threading
import time
from typing import Any

import zmq

from lastlap.core.clock import steady_time, stepped_s
from lastlap.core.config import Config
from lastlap.core.errors import LastlapError
from lastlap.core.keys import load_credentials
from lastlap.core.wire.client import Client
from lastlap.core.wire.node import MAX_GPUS, Cadence, KnownPairs, Report, Window
from lastlap.daemon.node.finders.base import Finder, FoundJob
from lastlap.daemon.node.gpu.monitor import GpuMonitor
from lastlap.daemon.node.hardware import this_machine
from lastlap.daemon.node.inspection.progress import ProgressSetup
from lastlap.daemon.node.outbox import Heartbeats, Outbox
from lastlap.daemon.node.perf.descriptor_budget import DescriptorBudget
from lastlap.daemon.node.perf.events import probe
from lastlap.daemon.node.wakeup import Wakeup
from lastlap.daemon.node.watch import Watch

log = logging.getLogger(__name__)

MAX_JOBS = 1024
#: A prolog runs a moment before the job's first process, so one wake brings several scans.
_WAKE_S, _WAKE_SCAN_S = 2.0, 0.2
_UNREACHABLE_S = 10.0
_GOODBYE_S = 1.0
#: The first heartbeat waits this long to tell of the GPUs.
_FIRST_LOOK_S = 2.0
_INSTRUCTION: Any = Cadence | KnownPairs


class NodeDaemon:
    """One node's daemon. It changes nothing on the node, and keeps no state on disk."""

    def __init__(
        self, config: Config, name: str, finder: Finder, hash_key: bytes | None = None
    ) -> None:
        if not 0 < len(name) <= 128:
            raise LastlapError("a node's name must have 1 to 128 characters")
        self._config = config
        self._name = name
        self._finder = finder
        self._credentials = load_credentials(config.keys, "node")
        # Every node has the controller's public key, and CURVE never sends it.
        hash_key = self._credentials.controller if hash_key is None else hash_key
        self._setup = ProgressSetup.of(config.node, hash_key)
        self._offer = probe(config.node.events)
        self._budget = DescriptorBudget(config.node.descriptors)
        self._gpus = GpuMonitor.start() if config.node.gpus else None
        self._watches: dict[str, Watch] = {}
        self._leaving: list[Watch] = []
        self._outbox, self._heartbeats = Outbox(), Heartbeats()
        self._wakeup = Wakeup()
        self._scan_due = self._awake_until = 0.0
        self._stuck_since: float | None = None
        self._problems: dict[str, str] = {}

    def wake(self) -> None:
        """Looks for new jobs at once. Any thread or signal handler may call it."""
        self._scan_due, self._awake_until = 0.0, time.monotonic() + _WAKE_S
        self._wakeup.set()

    def run(self, stop: threading.Event) -> None:
        """Serves until `stop` is set."""

        def relay_stop() -> None:
            stop.wait()
            self._wakeup.set()

        threading.Thread(target=relay_stop, name="stop", daemon=True).start()
        if "perf" in self._offer.absent:
            log.warning("%s", self._offer.absent["perf"])
        counted = ", ".join(event.name for event in self._offer.events) or "nothing"
        log.info("node %s reports to %s; perf counts %s", self._name, self._config.address, counted)
        if self._gpus:
            self._gpus.looked.wait(_FIRST_LOOK_S)
        with Client(self._config.address, self._credentials) as client:
            try:
                while not stop.is_set():
                    if time.monotonic() >= self._scan_due:
                        self._scan()
                    self._wait(client, self._send(client))
            finally:
                self._stop_watches()
                if self._gpus:
                    self._gpus.close()
                self._wakeup.close()
            while len(self._outbox) and self._send_report(client, time.monotonic()):
                pass

    def _scan(self) -> None:
        now, scan_s = time.monotonic(), float(self._config.node.scan)
        self._scan_due = now + (min(scan_s, _WAKE_SCAN_S) if now < self._awake_until else scan_s)
        try:
            jobs = {job.key: job for job in self._finder.find()}
        except (LastlapError, OSError) as error:
            # A failed search is not an empty node.
            self._note("jobs", f"cannot list the jobs: {error}")
            return
        self._leaving = [watch for watch in self._leaving if watch.thread.is_alive()]
        for key in self._watches.keys() - jobs.keys():
            self._leaving.append(self._watches.pop(key))
            self._leaving[-1].leave()
        problems = [problem for job in jobs.values() if (problem := self._follow(job))]
        self._note("jobs", problems[0] if problems else None)

    def _follow(self, job: FoundJob) -> str | None:
        """Starts or updates the job's watch, or says why not."""
        watch = self._watches.get(job.key)
        if watch and watch.job.uid != job.uid:
            # At first only root's processes were there, setting the job up.
            self._watches.pop(job.key).stop()
            watch = None
        if watch and not watch.is_outlived_by(job):
            if watch.thread.is_alive():
                watch.update(job)
        elif job.pids:
            if len(self._watches) + len(self._leaving) >= MAX_JOBS:
                return f"only the first {MAX_JOBS} jobs are watched"
            try:
                self._watches[job.key] = Watch(
                    job,
                    self._config.node,
                    self._offer.events,
                    self._budget,
                    self._publish,
                    self.wake,
                    self._setup,
                    self._gpus,
                )
            except (OSError, RuntimeError) as error:
                return f"cannot watch every job: {error}"
        return None

    def _publish(self, window: Window, hold_s: float) -> None:
        self._outbox.put(window, time.monotonic() + hold_s)
        if self._is_report_due():
            self._wakeup.set()

    def _is_report_due(self) -> bool:
        """Windows that can wait go after a later scan, which wakes the daemon anyway."""
        return self._outbox.due <= max(self._scan_due, time.monotonic())

    def _send(self, client: Client) -> bool:
        """False if the controller cannot take what is due."""
        now, sent = time.monotonic(), True
        while sent and (now >= self._heartbeats.due or self._is_report_due()):
            sent = self._send_report(client, now)
        if sent:
            self._stuck_since = None
            self._note("controller", None)
        elif self._stuck_since is None:
            # It may be a new controller that answers next, knowing nothing of this node.
            self._stuck_since, self._heartbeats.due = now, 0.0
        elif now - self._stuck_since > _UNREACHABLE_S:
            self._note(
                "controller",
                f"cannot reach the controller at {client.address}: "
                "it is not running, or does not accept this key",
            )
        return sent

    def _send_report(self, client: Client, now: float) -> bool:
        windows = self._outbox.take()
        news = self._heartbeat() if self._heartbeats.goes_with_report(now) else {}
        times: dict[str, Any] = {"sent_at": steady_time(), "stepped_s": stepped_s()}
        if not client.send(Report(node=self._name, windows=windows, **times, **news)):
            self._outbox.put_back(windows)
            return False
        self._heartbeats.note_report(now, bool(windows))
        return True

    def _heartbeat(self) -> dict[str, Any]:
        absent = {
            name: f"job {key}: {reason}"
            for key, watch in self._watches.items()
            for name, reason in watch.absent.items()
        }
        absent |= self._offer.absent
        if "jobs" in self._problems:
            absent["jobs"] = self._problems["jobs"][:512]
        if self._gpus and (trouble := self._gpus.trouble):
            absent["gpus"] = trouble
        models = self._gpus.models[:MAX_GPUS] if self._gpus else ()
        return {"machine": this_machine(), "absent": absent, "gpus": models}

    def _wait(self, client: Client, all_sent: bool) -> None:
        due = min(self._scan_due, self._heartbeats.due if all_sent else math.inf)
        wanted = zmq.POLLIN if all_sent else zmq.POLLIN | zmq.POLLOUT
        wakeup = self._wakeup.fileno()
        wait_ms = math.ceil(max(0.0, due - time.monotonic()) * 1000)
        ready = dict(zmq.zmq_poll([(client.socket, wanted), (wakeup, zmq.POLLIN)], wait_ms))
        if wakeup in ready:
            self._wakeup.clear()
        if any(events & zmq.POLLIN for source, events in ready.items() if source != wakeup):
            try:
                self._obey(client.receive(_INSTRUCTION))
            except LastlapError as error:
                self._note("refusal", f"the controller says: {error}")

    def _obey(self, message: Cadence | KnownPairs | None) -> None:
        if isinstance(message, Cadence):
            for key in self._watches.keys() & message.keys:
                self._watches[key].hurry(message.for_s)
        elif message and (watch := self._watches.get(message.key)):
            watch.known = message

    def _note(self, topic: str, problem: str | None) -> None:
        """Logs a problem when it changes, not each time that it is met."""
        if problem is None:
            if self._problems.pop(topic, None):
                log.info("the problem with the %s is over", topic)
        elif self._problems.get(topic) != problem:
            self._problems[topic] = problem
            log.warning("%s", problem)

    def _stop_watches(self) -> None:
        for watch in self._watches.values():
            watch.stop()
        deadline = time.monotonic() + _GOODBYE_S
        for watch in (*self._watches.values(), *self._leaving):
            watch.thread.join(max(0.0, deadline - time.monotonic()))
