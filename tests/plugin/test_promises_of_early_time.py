"""No sequence of events breaks a promise about early grants, returns or reserved budgets."""

import contextlib
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lastlap.core.decisions import Order
from lastlap.core.errors import LastlapError, UnreachableError
from lastlap.core.forecasts import LEVELS, Forecast
from lastlap.core.wire.hook import CloseDecisions
from tests.plugin.stage import RESTARTS, Crash, Stage, check_each_change, needs
from tests.plugin.test_promises import faults

ASKED_S, CAP_S, SIGNAL_S = 6000, 1500, 1200
SETTINGS = """
budgets.user = {budget}
[extend]
mode = "{mode}"
early = true
longest_signal = "20m"
"""
#: A job is planned on the second one's node, 700 s after its walltime.
JOBS = {"1": ("n1",), "2": ("n2",), "3": ("n3",)}
DOUBTS = [needs(200, data_age_s=999), Forecast()]
#: Near the limit, so vague a forecast gets one step, and a reserve for the rest.
VAGUE = Forecast(quantiles_s=tuple(500 + 1200 * level for level in LEVELS), data_age_s=1)

ids = st.sampled_from(list(JOBS))
runtimes = st.sampled_from([4000, 5500, 6400, 6600, 7200, 20000, VAGUE, *DOUBTS])
cycles = st.tuples(st.sampled_from([400, 15, 900, 0]), st.none() | st.none() | faults)
events = st.one_of(
    st.tuples(st.sampled_from(["wait", "rival_hook"])),
    st.tuples(st.just("forecast"), ids, runtimes),
    st.tuples(st.just("forecast"), ids, runtimes),
    st.tuples(st.sampled_from(["requeue", "gift", "administrator"]), ids),
)


class World:
    """Checks each change as the scheduler gets it, and the ledger after each cycle."""

    def __init__(self, folder, mode, budget, start):
        self.age_s, runtime = start
        self.stage = Stage(folder, SETTINGS.format(mode=mode, budget=budget))
        self.queue, self.mode, self.budget_s = self.stage.queue, mode, budget * 3600
        for job_id, nodes in JOBS.items():
            self.stage.add(job_id, runtime, limit_s=ASKED_S, elapsed_s=self.age_s, nodes=nodes)
        self.planned_at = self.queue.now + ASKED_S - self.age_s + 700
        plan = {"planned_start": self.planned_at, "planned_nodes": JOBS["2"]}
        self.stage.add("9", state="pending", **plan)
        #: By job: the time that its earlier attempts ran past the request.
        self.used_s = Counter()
        #: Jobs whose limit an administrator set, and attempts that one has extended through us.
        self.theirs, self.gifted = set(), set()
        check_each_change(self.queue, self.check)

    def check(self, before, after):
        assert self.mode == "act" and before.id not in self.theirs
        (intent,) = (d for d in self.stage.decisions(before.id) if d.pending)
        assert (intent.attempt, intent.after_s) == (before.attempt, after.limit_s)
        assert after.limit_s >= ASKED_S and after.limit_s % 60 == 0
        if before.state == "pending":
            return
        if intent.by:
            self.gifted.add(before.attempt)
            return
        assert self.stage.script[before.id] not in DOUBTS
        if after.limit_s < before.limit_s:
            assert after.limit_s - after.elapsed_s > SIGNAL_S + 30
            assert before.attempt not in self.gifted
            return
        assert self.used_s[after.id] + after.limit_s - ASKED_S <= CAP_S
        if after.id == "2" and not after.restarts:
            assert self.queue.now + after.limit_s - after.elapsed_s <= self.planned_at
        assert self.gifted or self.committed_s() <= self.budget_s

    def committed_s(self):
        """What has been run past requests, and what running jobs hold or have been promised."""
        total_s = self.used_s.total()
        for job in (self.queue.jobs[job_id] for job_id in JOBS.keys() - self.theirs):
            if job.state == "running":
                made = self.stage.decisions(job.id, "extend", "return")
                ours = [d for d in made if d.attempt == job.attempt and d.stands]
                paid_s = [d.paid_s for d in ours if d.after_s == job.limit_s][-1:]
                total_s += max([job.limit_s, *paid_s]) - ASKED_S
            elif job.start:
                total_s += past_request_s(job)
        return total_s

    def charged_s(self):
        return self.stage.controller.journal.spent("user", 0).get("ann", 0)

    def check_unused_time_is_free(self):
        jobs = [self.queue.jobs[job_id] for job_id in JOBS]
        late_s = sum(max(job.elapsed_s - job.limit_s, 0) for job in jobs)
        if not any(decision.pending for decision in self.stage.decisions()):
            assert self.charged_s() <= self.committed_s() + late_s

    def cycle(self, seconds, fault):
        whole = self.stage.stumble(seconds, fault)
        assert self.charged_s() >= self.committed_s()
        if whole and not (self.used_s or self.theirs or self.gifted):
            self.check_unused_time_is_free()
        for job in (self.queue.jobs[job_id] for job_id in JOBS):
            runtime = self.stage.script[job.id]
            if job.state == "pending" and whole and job.limit_s == ASKED_S:
                self.queue.start(job.id)
                start = self.queue.now - self.age_s
                self.queue.edit(job.id, elapsed_s=self.age_s, start=start, nodes=JOBS[job.id])
            elif job.state == "running" and isinstance(runtime, int) and job.elapsed_s >= runtime:
                self.queue.edit(job.id, state="completed")

    def forecast(self, job_id, runtime):
        self.stage.script[job_id] = runtime

    def requeue(self, job_id):
        if (job := self.queue.jobs[job_id]).state == "running" and job_id not in self.theirs:
            self.used_s[job_id] += past_request_s(job)
            self.queue.send_back(job_id)

    def gift(self, job_id):
        if job_id not in self.theirs:
            attempt = self.queue.jobs[job_id].attempt
            order = Order(attempt=attempt, action="extend", by="root", extra_s=120)
            self.stage.controller.journal.order(order)

    def administrator(self, job_id):
        """Before we have set a limit, a raise is a new request. That is left out."""
        marker, job = self.queue.markers.get(job_id), self.queue.jobs[job_id]
        ordered = self.stage.controller.journal.orders(job_id)
        if marker and marker.limit_s and job.state == "running" and not ordered:
            self.queue.edit(job_id, limit_s=9001)
            self.theirs.add(job_id)

    def wait(self):
        pass

    def rival_hook(self):
        with contextlib.suppress(LastlapError, Crash):
            self.stage.new_hook().cycle()


def past_request_s(job):
    return max(min(job.elapsed_s, job.limit_s) - ASKED_S, 0)


def scripted(*steps):
    """Each step is the seconds until a cycle, its fault, and the event that follows it."""
    return [((seconds, fault), event, "hook") for seconds, fault, event in steps]


#: The age at which the jobs are first seen, and their forecast then.
FAR, NEAR = (1500, 6600), (5450, VAGUE)
WAIT, FASTER = ("wait",), ("forecast", "1", 4000)


@pytest.mark.fuzz
@settings(max_examples=max(settings().max_examples, 80))
@given(
    st.sampled_from(["act", "act", "act", "observe"]),
    st.sampled_from([0.3, 0.6, 10]),
    st.sampled_from([FAR, NEAR, FAR]),
    st.lists(st.tuples(cycles, events, st.sampled_from(RESTARTS)), min_size=12, max_size=30),
)
@example("act", 0.3, FAR, scripted((0, None, FASTER), (15, ("set_limit", Crash, 0), WAIT)))
@example(
    "act", 0.6, FAR, scripted((0, None, FASTER), (15, (CloseDecisions, UnreachableError, 0), WAIT))
)
@example("act", 10, FAR, scripted((0, None, ("gift", "1")), (15, None, FASTER), (15, None, WAIT)))
@example("act", 10, FAR, scripted((0, None, ("forecast", "1", 5900)), (3500, None, WAIT)))
@example("observe", 10, FAR, scripted((0, None, FASTER), (15, None, WAIT)))
@example("act", 0.22, NEAR, scripted((0, ("set_limit", Crash, 1), WAIT), *[(300, None, WAIT)] * 4))
def test_no_sequence_of_events_breaks_a_promise(mode, budget, start, sequence):
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder), mode, budget, start)
    for cycle, (name, *arguments), restarted in sequence:
        world.cycle(*cycle)
        getattr(world, name)(*arguments)
        world.stage.restart(restarted)
    world.stage.restart_hook()
    world.cycle(0, None)
    assert not any(decision.pending for decision in world.stage.decisions())
    changes = world.stage.decisions(None, "extend", "return")
    assert all(decision.observed == (mode == "observe") for decision in changes)
