"""No sequence of forecasts, crashes, restarts, clock jumps and meddling breaks a promise."""

import contextlib
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lastlap.core.checkpoints import Checkpoints
from lastlap.core.errors import LastlapError, UnreachableError
from lastlap.core.forecasts import Forecast
from lastlap.core.gpus import GpuUse
from lastlap.core.wire.hook import (
    AppendDecisions,
    AskForecasts,
    AskLedger,
    CloseDecisions,
    SnapshotChunk,
)
from lastlap.plugin.scheduler import Partition, Reservation
from tests.plugin.stage import RESTARTS, Crash, Stage, check_each_change, needs

ASKED_S, CAP_S, ALLOWED_S, MAX_S, GRACE_S = 600, 300, 480, 840, 60
SETTINGS = """
budgets.user = {budget}
gpus = {{ counted = true, user = {gpu_budget} }}
[extend]
mode = "{mode}"
max_extension = "5m"
max_request = "8m"
on_unknown = "{on_unknown}"
short_lead = "30%"
checkpoints = true
[end]
mode = "{mode}"
cancel = true
"""
#: The first has the cap alone to stop it, the second a reservation, the third a maximum.
JOBS = {"1": {"gpus": 2}, "2": {"nodes": ("n2",)}, "3": {"partition": "short", "gpus": 1}}
WASTING = [needs(260, gpus=GpuUse(state="idle")), Forecast(data_age_s=1, gpus=GpuUse(state="hung"))]
STALE = needs(200, data_age_s=999)
#: With no forecast: before a checkpoint that is due at 800 s, while writing it, and after it.
CHECKPOINTING = [
    Forecast(data_age_s=1, checkpoints=Checkpoints(reported=True, period_s=700, **fields))
    for fields in (
        {"last_s": 50, "next_s": 800},
        {"last_s": 610, "next_s": 1360, "writing": True},
        {"last_s": 610, "next_s": 1360},
    )
]

ids = st.sampled_from(list(JOBS))
forecasts = st.sampled_from(
    [needs(150), needs(260), needs(330), needs(9999), STALE, Forecast(), *CHECKPOINTING, *WASTING]
)
faults = st.tuples(
    st.sampled_from(
        [
            AppendDecisions,
            CloseDecisions,
            AskLedger,
            AskForecasts,
            SnapshotChunk,
            "snapshot",
            "set_limit",
            "cancel",
        ]
    ),
    st.sampled_from([Crash, UnreachableError]),
    st.integers(0, 3),
)
cycles = st.tuples(st.sampled_from([45, 15, 0, 90]), st.none() | faults)
events = st.one_of(
    st.tuples(st.sampled_from(["wait", "rival_hook"])),
    st.tuples(st.just("forecast"), ids, forecasts),
    st.tuples(st.just("owner"), ids, st.sampled_from([90, 240, 420, 600]), st.booleans()),
    st.tuples(st.just("set_clock"), st.sampled_from([100, 40, -100])),
    st.tuples(st.just("requeue"), ids, st.booleans()),
    st.tuples(st.just("administrator"), ids, st.sampled_from([540, 551, 1001])),
)


class World:
    """Checks each change at the moment that the scheduler gets it, by its own records."""

    def __init__(self, folder, mode, on_unknown, budgets, elapsed_s):
        hours = dict(zip(("budget", "gpu_budget"), budgets, strict=True))
        self.budget_s, self.gpu_budget_s = (each * 3600 for each in budgets)
        self.stage = Stage(folder, SETTINGS.format(mode=mode, on_unknown=on_unknown, **hours))
        self.queue, self.mode, self.on_unknown = self.stage.queue, mode, on_unknown
        self.reserved_at = self.queue.now + 400
        self.queue.site |= {
            "abilities": frozenset({"cancel"}),
            "partitions": {"main": Partition(grace_s=GRACE_S), "short": Partition(max_s=MAX_S)},
            "reservations": [
                Reservation(name="r", start=self.reserved_at, end=1e9, nodes=frozenset({"n2"}))
            ],
        }
        for job_id, fields in JOBS.items():
            self.stage.add(job_id, needs(330), limit_s=ASKED_S, elapsed_s=elapsed_s, **fields)
        self.granted_s = Counter()
        #: What the budget must still count, by attempt.
        self.owed_s = Counter()
        #: Limits that an administrator set, and that we must not replace.
        self.theirs = set()
        #: The attempts that were running during a whole cycle.
        self.seen = set()
        #: The owners' requests that have not been granted, by serial.
        self.requests = {}
        check_each_change(self.queue, self.check)

    def check(self, before, after):
        assert self.mode == "act"
        assert before.id not in self.theirs
        intents = [d for d in self.stage.decisions(before.id) if d.pending]
        assert [(d.attempt, d.after_s) for d in intents] == [(before.attempt, after.limit_s)]
        forecast = self.stage.script[before.id]
        found = forecast.checkpoints
        fresh = (forecast.quantiles_s or found) and forecast is not STALE
        if before.state == "pending":
            assert after.limit_s == ASKED_S
        elif after.limit_s > before.limit_s:
            if requested := intents[0].cause == "request":
                request = self.requests.pop(intents[0].order)
                assert request.attempt == before.attempt
                assert after.limit_s - before.limit_s == request.extra_s // 60 * 60
            assert forecast not in WASTING
            assert requested or fresh or self.on_unknown == "grace"
            if intents[0].cause == "checkpoint":
                grace_s = GRACE_S * (before.partition == "main")
                assert found.next_s <= after.limit_s + grace_s < found.next_s + 60
            assert (after.limit_s - before.limit_s) % 60 == 0
            self.granted_s[before.id] += after.limit_s - before.limit_s
            assert self.granted_s[before.id] <= (ALLOWED_S if requested else CAP_S)
            self.owed_s[before.attempt] += after.limit_s - before.limit_s
            assert self.owed() <= self.budget_s
            assert self.owed("gpus") <= self.gpu_budget_s
            assert before.partition != "short" or after.limit_s <= MAX_S
            gone = self.queue.now + after.limit_s - after.elapsed_s + GRACE_S + 35
            assert "n2" not in after.nodes or gone <= self.reserved_at
        else:
            assert fresh
            assert not found or found is CHECKPOINTING[-1].checkpoints
            assert before.elapsed_s > ASKED_S
            # The scripted nodes take a job's age from the hook's report, which may be 5 s out.
            assert before.elapsed_s - self.stage.controller.gained_s[before.attempt] > ASKED_S - 5
            assert after.limit_s >= ASKED_S

    def owed(self, unit="cores"):
        """An attempt that has ended owes only what it ran. A requeue leaves no record of that."""
        live = {job.attempt: job for job in self.queue.jobs.values()}
        return sum(
            getattr(job, unit)
            * (owed_s if job.state == "running" else min(owed_s, max(job.elapsed_s - ASKED_S, 0)))
            for attempt, owed_s in self.owed_s.items()
            if (job := live.get(attempt))
        )

    def cycle(self, seconds, fault):
        if self.stage.stumble(seconds, fault):
            self.seen |= {job.attempt for job in self.queue.jobs.values() if job.start}
        for job in list(self.queue.jobs.values()):
            if job.state == "pending":
                self.start(job.id)

    def start(self, job_id):
        self.queue.start(job_id)
        start = self.queue.now - 450
        self.queue.edit(job_id, elapsed_s=450, start=start, **JOBS[job_id])

    def forecast(self, job_id, forecast):
        self.stage.script[job_id] = forecast

    def requeue(self, job_id, unseen):
        self.queue.send_back(job_id)
        if unseen:
            self.start(job_id)

    def administrator(self, job_id, limit_s):
        """A raise, or a cut that no hook could notice, is a new request. Those are left out."""
        job, marker = self.queue.jobs[job_id], self.queue.markers.get(job_id)
        cut = job.attempt in self.seen and limit_s < job.limit_s
        if job.state == "running" and (cut or (marker and marker.limit_s)):
            self.queue.edit(job_id, limit_s=limit_s)
            self.theirs.add(job_id)

    def owner(self, job_id, extra_s, waits):
        request = self.stage.request(job_id, extra_s, waits)
        self.requests[request.serial] = request

    def set_clock(self, by_s):
        self.stage.set_clock(by_s)

    def wait(self):
        pass

    def rival_hook(self):
        with contextlib.suppress(LastlapError, Crash):
            self.stage.new_hook().cycle()


@pytest.mark.fuzz
@settings(max_examples=max(settings().max_examples, 80))
@given(
    st.sampled_from(["act", "act", "act", "observe"]),
    st.sampled_from(["nothing", "grace"]),
    st.sampled_from([(0.07, 10), (10, 0.07), (10, 10)]),
    st.sampled_from([450, 300]),
    st.lists(st.tuples(cycles, events, st.sampled_from(RESTARTS)), min_size=12, max_size=30),
)
@example(
    "act",
    "nothing",
    (0.07, 10),
    450,
    [((15, (CloseDecisions, Crash, 2)), ("administrator", "2", 551), "nothing")]
    + [((45, None), ("wait",), "controller")] * 11,
)
@example(
    "act",
    "grace",
    (10, 10),
    450,
    [((0, ("set_limit", UnreachableError, 0)), ("administrator", "1", 551), "standby")]
    + [((15, None), ("wait",), "hook and controller")] * 11,
)
@example(
    "act",
    "nothing",
    (10, 10),
    300,
    [((0, None), ("forecast", job_id, CHECKPOINTING[0]), "nothing") for job_id in JOBS]
    + [((90, ("set_limit", Crash, 1)), ("wait",), "hook")] * 4
    + [((15, None), ("forecast", "1", each), "controller") for each in CHECKPOINTING]
    + [((15, (CloseDecisions, Crash, 0)), ("wait",), "standby")] * 2,
)
@example(
    "act",
    "nothing",
    (10, 10),
    300,
    [((0, None), ("owner", job_id, 420, True), "nothing") for job_id in JOBS]
    + [((0, (AppendDecisions, Crash, 1)), ("owner", "3", 90, False), "controller")]
    + [((15, (CloseDecisions, Crash, 0)), ("owner", "3", 90, False), "standby")] * 4
    + [((15, ("set_limit", UnreachableError, 1)), ("owner", "1", 90, False), "hook")] * 4,
)
@example(
    "act",
    "grace",
    (10, 0.07),
    450,
    [((45, (CloseDecisions, Crash, 0)), ("owner", "1", 240, False), "controller")] * 5,
)
@example(
    "act",
    "grace",
    (10, 10),
    300,
    [((0, None), ("forecast", *each), "nothing") for each in zip("13", WASTING, strict=True)]
    + [((45, None), ("owner", "3", 90, False), "hook")] * 9,
)
def test_no_sequence_of_events_breaks_a_promise(mode, on_unknown, budgets, elapsed_s, sequence):
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder), mode, on_unknown, budgets, elapsed_s)
    for cycle, (name, *arguments), restarted in sequence:
        world.cycle(*cycle)
        getattr(world, name)(*arguments)
        world.stage.restart(restarted)
    world.stage.restart_hook()
    world.cycle(0, None)
    assert not any(decision.pending for decision in world.stage.decisions())
    charged = world.stage.controller.journal.drawn("user", 0)
    assert charged.amounts.get("ann", 0) >= world.owed()
    assert charged.gpu_s.get("ann", 0) >= world.owed("gpus") - 1e-6
