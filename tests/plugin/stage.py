"""A real hook and journal between a scripted controller and a scheduler, real or in memory."""

import contextlib
import dataclasses
import sqlite3
import time
from collections import Counter
from statistics import NormalDist

from msgspec.structs import replace

from lastlap.core.config import load_config
from lastlap.core.decisions import Order
from lastlap.core.errors import LastlapError, UnreachableError
from lastlap.core.forecasts import LEVELS, Forecast
from lastlap.core.jobs import ENDED, Job
from lastlap.core.wire import codec
from lastlap.core.wire.hook import (
    AskForecasts,
    AskStarted,
    AskUsage,
    Forecasts,
    HookRequest,
    SnapshotChunk,
    Spent,
    Started,
    Synced,
)
from lastlap.daemon.controller.store.journal import SCHEMA, Journal, select
from lastlap.plugin.hook.cycle import Hook
from lastlap.plugin.scheduler import Marker, RejectedError, Scheduler, Snapshot

_requests = codec.MessageReader(HookRequest)
_SPREAD = [1 + 0.05 * NormalDist().inv_cdf(level) for level in LEVELS]
RESTARTS = ["nothing", "hook", "controller", "hook and controller", "standby"]


def needs(remaining_s, **fields):
    """A fresh, confident forecast."""
    quantiles = tuple(max(remaining_s, 0.1) * factor for factor in _SPREAD)
    return Forecast(**{"quantiles_s": quantiles, "activity": "working", "data_age_s": 1.0} | fields)


def configured(folder, text, scheduler="slurm"):
    path = folder / "lastlap.toml"
    path.write_text(f'scheduler = "{scheduler}"\n{text}')
    return load_config(path)


class Crash(BaseException):
    """The hook's process is killed here."""


class ScriptedController:
    """Takes a `Client`'s place. Requests go through the real codec, and to a real journal."""

    def __init__(self, clock=time.time):
        self.clock = clock
        self.db = sqlite3.connect(":memory:")
        self.db.executescript(SCHEMA)
        #: By job id: the job's true total runtime, or a whole `Forecast`.
        self.script = {}
        #: By attempt: what the scheduler counts as elapsed and the nodes do not.
        self.gained_s = Counter()
        #: By name: the core-seconds and GPU-seconds that a user, account or array has used.
        self.usage, self.gpu_usage = Counter(), Counter()
        self.asked = []
        #: Called before and after each request is served.
        self.fault = lambda request: None
        self.jobs, self.read_at = {}, {}
        self.restart()

    def restart(self):
        """As the real one does, it forgets the waiting jobs."""
        self.journal = Journal(self.db)
        self.jobs = {name: job for name, job in self.jobs.items() if job.state != "pending"}
        self.status, self._whole = None, False

    def ask(self, request, kind, timeout_s=None):
        frame = codec.encode(request)
        assert len(frame) <= codec.MAX_MESSAGE_BYTES
        request = _requests.read(codec.open_envelope(frame)[1])
        self.fault(request)
        self.asked.append(request)
        answer = self._serve(request)
        self.fault(request)
        if isinstance(answer, codec.Refusal):
            raise LastlapError(answer.reason)
        assert isinstance(answer, kind)
        return answer

    def decisions(self, job_id=None, *actions):
        return [
            decision
            for decision in select(self.db, "1 ORDER BY serial")
            if job_id in (None, decision.job) and decision.action in (actions or [decision.action])
        ]

    def _serve(self, request):
        if isinstance(request, AskStarted):
            live = (job for job in self.jobs.values() if job.state not in (*ENDED, "pending"))
            return Started(tuple(replace(j, elapsed_s=self._elapsed_s(j), nodes=()) for j in live))
        if isinstance(request, AskForecasts):
            known = (self.jobs[name] for name in request.attempts)
            return Forecasts({j.attempt: self._forecast(j) for j in known if j.id in self.script})
        if isinstance(request, AskUsage):
            uses = (self.usage, self.gpu_usage)
            return Spent(*({name: use[name] for name in request.names} for use in uses))
        if not isinstance(request, SnapshotChunk):
            return self.journal.handle(request, self.clock())
        if request.full and request.first:
            self.jobs, self._whole = {}, True
        for job in request.jobs:
            self.jobs[job.attempt], self.read_at[job.attempt] = job, request.read_at
            if job.state in ENDED:
                self.journal.refund(job)
        for attempt in request.gone:
            self.jobs.pop(attempt, None)
        self.status = request.status or self.status
        return Synced(wants_full=not self._whole)

    def _elapsed_s(self, job):
        since_s = self.clock() - self.read_at[job.attempt]
        return job.elapsed_s + (since_s if job.state == "running" else 0)

    def _forecast(self, job):
        line, running = self.script[job.id], job.state == "running"
        ran_s = self._elapsed_s(job) - self.gained_s[job.attempt]
        forecast = line if isinstance(line, Forecast) else needs(line - ran_s)
        if running and forecast.ran_s is None and forecast.data_age_s is not None:
            return replace(forecast, ran_s=ran_s - forecast.data_age_s)
        return forecast


class MemoryScheduler(Scheduler):
    """Behaves as Slurm does, by a clock that the test moves."""

    def __init__(self):
        self.now = 1_000_000.0
        self.jobs, self.markers, self.changes = {}, {}, []
        self.site = {"unit_s": 60.0, "late_s": 35.0, "notice_s": 5.0, "plan_error_s": 60.0}
        self.keeps_markers = True
        #: By raw id, what `charges` answers.
        self.charged = {}
        #: Called before and after each call takes effect.
        self.fault = lambda verb: None

    def add(self, job_id, limit_s=3600.0, elapsed_s=3400.0, **fields):
        waiting = fields.get("state") == "pending"
        usual = {"raw_id": job_id, "state": "running", "user": "ann", "uid": 1000}
        usual |= {"partition": "main", "submit": self.now - (60 if waiting else elapsed_s + 60)}
        if waiting:
            usual |= {"eligible": True}
        else:
            usual |= {"start": self.now - elapsed_s, "elapsed_s": elapsed_s, "nodes": ("n1",)}
        self.jobs[job_id] = Job(id=job_id, limit_s=limit_s, **usual | fields)
        self.markers.pop(job_id, None)

    def edit(self, job_id, **fields):
        self.jobs[job_id] = replace(self.jobs[job_id], **fields)

    def advance(self, seconds):
        self.now += seconds
        for job in list(self.jobs.values()):
            if job.state == "running":
                self.edit(job.id, elapsed_s=job.elapsed_s + seconds)
                grace_s = Snapshot(jobs=(), **self.site).partition(job).grace_s
                if job.limit_s and job.elapsed_s + seconds > job.limit_s + grace_s + 30:
                    self.edit(job.id, state="timeout", end=self.now)

    def send_back(self, job_id):
        self.now += 1
        fresh = {"state": "pending", "start": None, "elapsed_s": 0.0, "nodes": ()}
        self.edit(job_id, restarts=self.jobs[job_id].restarts + 1, submit=self.now, **fresh)

    def start(self, job_id):
        self.edit(job_id, state="running", start=self.now, nodes=("n1",), eligible=False)

    def snapshot(self):
        self.fault("snapshot")
        markers = {self.jobs[i].raw_id: m for i, m in self.markers.items() if i in self.jobs}
        return Snapshot(jobs=list(self.jobs.values()), markers=markers, **self.site)

    def charges(self, jobs):
        return {job.raw_id: self.charged[job.raw_id] for job in jobs if job.raw_id in self.charged}

    def _change(self, verb, job, marker, value=None, **fields):
        self.fault(verb)
        fresh = self.jobs[job.id]
        if (fresh.attempt, fresh.state, fresh.limit_s) != (job.attempt, job.state, job.limit_s):
            raise RejectedError("it has changed")
        self.edit(job.id, **fields)
        if self.keeps_markers:
            self.markers[job.id] = marker
        self.changes.append((verb, job.id, value))
        self.fault(verb)

    def set_limit(self, job, limit_s, marker):
        self._change("set_limit", job, marker, limit_s, limit_s=limit_s)

    def confirm(self, job):
        if self.jobs[job.id].state != "pending":
            raise RejectedError("it no longer waits")

    def cancel(self, job, marker):
        self._change("cancel", job, marker, state="cancelled")

    def requeue(self, job, marker):
        self._change("requeue", job, marker)
        self.send_back(job.id)

    def shield(self, job, marker):
        self._change("shield", job, marker)

    def steer(self, job, victims, marker):
        self._change("steer", job, marker, [victim.id for victim in victims])

    def lift(self, job, priority, marker):
        marker = dataclasses.replace(marker, was=job.priority)
        self._change("lift", job, marker, priority, priority=priority)

    def estimate(self, job, runtime_s, marker):
        self._change("estimate", job, marker, runtime_s, estimate_s=runtime_s)

    def release(self, job, marker):
        rest = Marker(requested_s=marker.requested_s, limit_s=marker.limit_s)
        self._change("release", job, rest, estimate_s=None, priority=marker.was or job.priority)


class Stage:
    """A hook over a `MemoryScheduler`."""

    def __init__(self, folder, text):
        self.folder = folder
        self.queue = MemoryScheduler()
        self.controller = ScriptedController(lambda: self.queue.now)
        self.script, self.decisions = self.controller.script, self.controller.decisions
        self.config = configured(folder, text)
        self.hook, self.standby = self.new_hook(), self.new_hook()

    def new_hook(self):
        return Hook(self.config, self.queue, self.controller, lambda: self.queue.now)

    def restart_hook(self):
        """As after a kill, once the lease has run out."""
        self.fail_over()
        self.hook, self.standby = self.new_hook(), self.hook

    def fail_over(self):
        """The hook falls silent until its lease runs out, and then stands by with all it knew."""
        with self.controller.db as db:
            db.execute("UPDATE lease SET for_s = 0")
        self.hook, self.standby = self.standby, self.hook

    def restart(self, what):
        """`what` is one of `RESTARTS`."""
        if "controller" in what:
            self.controller.restart()
        if "hook" in what:
            self.restart_hook()
        if "standby" in what:
            self.fail_over()

    def add(self, job_id, runtime=None, **fields):
        self.queue.add(job_id, **fields)
        if runtime is not None:
            self.script[job_id] = runtime

    def run(self, seconds=0, cycle_s=15):
        self.hook.cycle()
        for _ in range(int(seconds // cycle_s)):
            self.queue.advance(cycle_s)
            self.hook.cycle()

    def stumble(self, seconds, fault):
        """A later cycle, with the arguments of `failing` if it is to go wrong. True if whole."""
        self.queue.advance(seconds)
        self.queue.fault = self.controller.fault = failing(*fault or [None])
        try:
            with contextlib.suppress(LastlapError):
                self.hook.cycle()
                return True
        except Crash:
            self.restart_hook()
        return False

    def set_clock(self, by_s):
        """The time of day jumps, for the scheduler, the hook and the controller alike."""
        self.queue.now += by_s
        for job in list(self.queue.jobs.values()):
            if job.state == "running":
                elapsed_s = max(job.elapsed_s + by_s, 0.0)
                self.controller.gained_s[job.attempt] += elapsed_s - job.elapsed_s
                self.queue.edit(job.id, elapsed_s=elapsed_s)

    def request(self, job_id, extra_s, waits=False):
        """Its owner asks for time."""
        job, made = self.queue.jobs[job_id], self.decisions(job_id)
        fields = {"extra_s": extra_s, "waits": waits, "after": made[-1].serial if made else 0}
        order = Order(
            attempt=job.attempt, action="ask", by=job.user, placed=self.queue.now, **fields
        )
        return self.controller.journal.order(order)

    def limit(self, job_id):
        return self.queue.jobs[job_id].limit_s

    def said(self, job_id):
        return [(decision.action, decision.cause) for decision in self.decisions(job_id)]


def failing(on, error=UnreachableError, skip=0):
    """Strikes once: before the first such call takes effect or, with `skip=1`, after it."""
    seen = []

    def fault(what):
        if what == on or type(what) is on:
            seen.append(what)
            if len(seen) == skip + 1:
                raise error("cut off")

    return fault


def wait_for(condition, timeout_s=60, each=lambda: None, pause_s=0.5):
    deadline = time.monotonic() + timeout_s
    while True:
        each()
        if result := condition():
            return result
        assert time.monotonic() < deadline, f"not true within {timeout_s} s"
        time.sleep(pause_s)


def check_each_change(queue, check):
    """Calls `check(before, after)` for each job that the hook changes, even if the call fails."""
    change = queue._change

    def checked(verb, job, marker, value=None, **fields):
        before = queue.jobs[job.id]
        try:
            change(verb, job, marker, value, **fields)
        finally:
            if queue.jobs[job.id] != before:
                check(before, queue.jobs[job.id])

    queue._change = checked
