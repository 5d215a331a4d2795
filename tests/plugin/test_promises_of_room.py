"""The same promises, for preemption and backfill."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.errors import UnreachableError
from lastlap.core.forecasts import Forecast
from lastlap.core.wire.hook import AppendDecisions, CloseDecisions
from lastlap.plugin.hook.release import release_holds
from lastlap.plugin.policy.reconcile import held
from lastlap.plugin.scheduler import Node, Partition
from tests.plugin.stage import RESTARTS, Crash, Stage, needs

LIMIT_S, LONGEST_HOLD_S, BUDGET_S, GPU_BUDGET_S = 40_000, 3600, 3600, 900
SETTINGS = """
extend.mode = "off"
preempt = {{ mode = "{mode}", requeue = {requeue} }}
backfill.mode = "{mode}"
budgets.user = 1
gpus = {{ counted = true, user = 0.25 }}
rules = [{{ user = "vip", never = true }}]
"""
GPU = {"gpus": 1, "gpus_per_node": 1}
RUNNING = {"a": {}, "b": GPU, "c": GPU, "vip": {"user": "vip"}, "fragile": {"requeueable": False}}
WAITING = ("short", "other")

faults = st.tuples(
    st.sampled_from(
        [AppendDecisions, CloseDecisions, "snapshot", "requeue", "shield", "lift", "estimate"]
    ),
    st.sampled_from([Crash, UnreachableError]),
    st.integers(0, 3),
)
cycles = st.tuples(st.sampled_from([15, 0, 130, 700]), st.none() | faults)
forecasts = st.sampled_from([needs(100), needs(700), needs(30_000), Forecast()])
events = st.one_of(
    st.tuples(st.just("forecast"), st.sampled_from([*RUNNING, *WAITING]), forecasts),
    st.tuples(st.just("submit"), st.just("top"), st.sampled_from([2, 4, 6])),
    st.tuples(st.just("submit"), st.sampled_from(["top", "main"]), st.sampled_from([2, 8])),
    st.tuples(st.just("submit"), st.just("top"), st.just(2), st.sampled_from([1, 2, 3])),
    st.tuples(st.sampled_from(["withdraw", "wait"])),
)


class World:
    """One node is full, and the other idles until a wide job starts."""

    def __init__(self, folder, mode, requeue, abilities):
        self.stage = Stage(folder, SETTINGS.format(mode=mode, requeue=str(requeue).lower()))
        self.queue, self.mode, self.requeue = self.stage.queue, mode, requeue
        self.queue.site |= {
            "abilities": frozenset(abilities),
            "nodes": {
                "n1": Node(cores=10, free=0, gpus={"": 2}),
                "n2": Node(cores=2, free=2, gpus={"": 1}, free_gpus={"": 1}),
            },
            "partitions": {
                "main": Partition(preemptible=True),
                "top": Partition(tier=5, nodes=frozenset({"n1"})),
            },
        }
        usual = {"limit_s": LIMIT_S, "cores": 2}
        for job_id, fields in RUNNING.items():
            self.stage.add(job_id, needs(30_000), elapsed_s=9000, **usual | fields)
        self.stage.script |= dict.fromkeys(("c", "vip"), needs(100))
        plan = {"planned_nodes": ("n1", "n2"), "planned_start": self.queue.now + 31_000}
        self.stage.add("wide", state="pending", priority=90, cores=12, node_count=2, **plan)
        for job_id in WAITING:
            self.stage.add(job_id, needs(700), state="pending", priority=50, gpus=1, **usual)
        #: The job that outranks the others, if there is one, and the cores freed for it.
        self.urgent, self.freed, self.submitted = None, 0, 0
        self.change, self.queue._change = self.queue._change, self.checked

    def checked(self, verb, job, marker, value=None, **fields):
        assert self.mode == "act"
        assert job.user != "vip"
        assert [d.action for d in self.stage.decisions(job.id) if d.pending] == [verb]
        assert verb in ("release", *self.queue.site["abilities"])
        if verb == "requeue":
            assert self.requeue and job.requeueable
            assert self.urgent and self.urgent.gpus <= 2
            assert self.freed < self.urgent.cores * max(self.urgent.gpus, 1)
            assert job.gpus or not self.urgent.gpus
        changes = len(self.queue.changes)
        try:
            self.change(verb, job, marker, value, **fields)
        finally:
            if verb == "requeue" and len(self.queue.changes) > changes:
                self.freed += job.cores

    def forecast(self, job_id, forecast):
        self.stage.script[job_id] = forecast

    def submit(self, partition, cores, gpus=0):
        self.withdraw()
        self.submitted += 1
        job_id = f"new{self.submitted}"
        since = self.queue.now - 590
        self.stage.add(
            job_id, state="pending", partition=partition, cores=cores, gpus=gpus, submit=since
        )
        self.urgent, self.freed = self.queue.jobs[job_id] if partition == "top" else None, 0

    def withdraw(self):
        self.queue.jobs.pop(f"new{self.submitted}", None)
        self.urgent = None

    def wait(self):
        pass


@pytest.mark.fuzz
@given(
    st.sampled_from(["act", "act", "act", "observe"]),
    st.sampled_from([True, True, False]),
    st.sampled_from([("requeue", "lift"), ("shield", "lift"), ("requeue", "estimate")]),
    st.lists(st.tuples(cycles, events, st.sampled_from(RESTARTS)), min_size=8, max_size=20),
)
def test_no_sequence_of_events_takes_a_needless_victim_or_leaves_a_hold(
    mode, requeue, abilities, sequence
):
    with tempfile.TemporaryDirectory() as folder:
        world = World(Path(folder), mode, requeue, abilities)
    for cycle, (name, *arguments), restarted in sequence:
        world.stage.stumble(*cycle)
        getattr(world, name)(*arguments)
        world.stage.restart(restarted)
    queue = world.queue
    assert world.stage.controller.journal.spent("user", 0).get("ann", 0) <= BUDGET_S
    assert world.stage.controller.journal.drawn("user", 0).gpu_s.get("ann", 0) <= GPU_BUDGET_S

    # Hook and controller are gone, and only the timer runs.
    queue._change, queue.fault = world.change, lambda verb: None
    list(release_holds(queue, expired_by=queue.now + LONGEST_HOLD_S))
    assert not list(held(queue.snapshot()))
    for job in map(queue.jobs.get, WAITING):
        assert (job.limit_s, job.priority, job.estimate_s) == (LIMIT_S, 50, None)
