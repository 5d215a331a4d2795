"""The hook's rules against a live Slurm."""

import json

import pytest

from tests.plugin.slurm.cluster import Cluster
from tests.plugin.slurm.hooked import EAGER, Hooked
from tests.plugin.stage import wait_for

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def shared():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared):
    yield shared
    shared.clear()


def started(cluster, *options):
    job = cluster.sbatch("-t10", *options)
    cluster.wait_until(job, "RUNNING")
    return job


def test_a_job_on_several_nodes_is_extended_and_restored_when_requeued(cluster):
    hook, job = Hooked(cluster), started(cluster, "-N2")
    hook.script[job] = 640
    assert hook.decision(job, "extend").applied
    assert cluster.field(job, "TimeLimit") == "11:00"
    assert "requested_s=600" in cluster.field(job, "admin_comment")
    (row,) = json.loads(cluster.lastlap("queue", "--scheduler=slurm", "--json"))["jobs"]
    assert (row["id"], row["state"], row["nodes"]) == (job, "running", ["n1", "n2"])
    assert (row["limit_s"], row["requested_s"]) == (660, 600)

    cluster.requeue(job)
    wait_for(lambda: cluster.field(job, "TimeLimit") == "10:00", each=hook.cycle)
    assert hook.decisions(job, "restore")[-1].applied


def test_one_task_of_an_array_is_extended_alone(cluster):
    hook, array = Hooked(cluster), cluster.sbatch("-t10", "--array=1-3")
    tasks = [f"{array}_{i}" for i in (1, 2, 3)]
    cluster.wait_until(tasks[2], "RUNNING")
    hook.script |= dict(zip(tasks, (3000, 100, 640), strict=True))
    hook.decision(tasks[2], "extend")
    assert [cluster.field(task, "TimeLimit") for task in tasks] == ["10:00", "10:00", "11:00"]


def test_the_parts_of_a_heterogeneous_job_are_extended_together(cluster):
    hook, leader = Hooked(cluster), cluster.sbatch("-t10", "-n1", ":", "-t10", "-n1")
    cluster.wait_until(f"{leader}+1", "RUNNING")
    hook.script[f"{leader}+0"] = 640
    hook.decision(f"{leader}+1", "extend")
    assert [cluster.field(f"{leader}+{i}", "TimeLimit") for i in (0, 1)] == ["11:00", "11:00"]


def test_a_reservation_stops_the_extension_of_the_job_on_its_node(cluster):
    hook, blocked, free = Hooked(cluster), started(cluster, "-wn1"), started(cluster, "-wn2")
    reservation = ("ReservationName=repair", "StartTime=now+660", "Duration=10", "Users=root")
    cluster.run("scontrol", "create", "reservation", *reservation, "Nodes=n1")
    try:
        hook.script |= {blocked: 640, free: 640}
        refusal = hook.decision(blocked, "refuse")
    finally:
        cluster.run("scontrol", "delete", "ReservationName=repair")
    assert (refusal.cause, "repair" in refusal.reason) == ("reservation", True)
    assert [cluster.field(job, "TimeLimit") for job in (blocked, free)] == ["10:00", "11:00"]


def test_a_planned_start_stops_an_extension_until_that_job_has_gone(cluster):
    hook, job = Hooked(cluster), started(cluster, "-N2", "-n8")
    waiting = cluster.sbatch("-t5", "-N2")
    wait_for(lambda: cluster.field(waiting, "SchedNodes") == "n[1-2]")
    hook.script[job] = 640
    refusal = hook.decision(job, "refuse")
    assert (refusal.cause, f"job {waiting} " in refusal.reason) == ("planned start", True)
    assert cluster.field(job, "TimeLimit") == "10:00"
    cluster.cancel(waiting)
    assert hook.decision(job, "extend").applied


def test_a_spent_budget_stops_the_next_extension():
    # On the shared cluster, the other tests' extensions would be charged too.
    with Cluster(nodes=1) as cluster:
        hook = Hooked(cluster, EAGER + "[budgets]\nuser = 0.02")
        first, second = started(cluster), started(cluster)
        hook.script[first] = 640
        hook.decision(first, "extend")
        hook.script[second] = 640
        hook.cycle()
        assert hook.decisions(second)[-1].cause == "budget"
        assert [cluster.field(job, "TimeLimit") for job in (first, second)] == ["11:00", "10:00"]
