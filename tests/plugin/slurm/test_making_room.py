"""Preemption and backfill on a live Slurm."""

import time

import pytest

from tests.plugin.slurm.cluster import NEEDS_PYSLURM, Cluster, slurm_version
from tests.plugin.slurm.hooked import Hooked
from tests.plugin.stage import needs, wait_for

pytestmark = pytest.mark.live

URGENT = "urgent Nodes=ALL PriorityTier=5"
COMMANDS = 'slurm.client = "commands"\n'
REQUEUE = COMMANDS + '[preempt]\nmode = "act"\nrequeue = true\nmax_wait = "0"'
TIME_MIN = COMMANDS + '[backfill]\nmode = "act"\ntime_min = true\n'


def needs_slurm(*version):
    if slurm_version() < version:
        pytest.skip("this needs Slurm {}.{:02}; see `make test-slurm-24`".format(*version))


def two_running(cluster):
    jobs = [cluster.sbatch("-t30", "-n2") for _ in range(2)]
    for job in jobs:
        cluster.wait_until(job, "RUNNING")
        wait_for(lambda job=job: cluster.field(job, "TimeUsed") >= "0:03")
    return jobs


def test_the_job_with_most_to_lose_is_spared_when_we_requeue():
    with Cluster(nodes=1, partitions=[URGENT]) as cluster:
        hook = Hooked(cluster, REQUEUE)
        # Slurm itself would take the first job. That one is to finish; the other would time out.
        nearly, doomed = two_running(cluster)
        hook.script |= {nearly: needs(30), doomed: needs(9000)}
        urgent = cluster.sbatch("-t5", "-n2", "-purgent")
        cluster.wait_until(urgent, "RUNNING", each=hook.cycle)
        assert [cluster.field(job, "RestartCnt") for job in (nearly, doomed)] == ["0", "1"]
        assert cluster.field(nearly, "State") == "RUNNING"
        assert [(d.job, d.applied) for d in hook.decisions(None, "requeue")] == [(doomed, True)]


def test_one_core_for_an_urgent_job_costs_one_victim():
    with Cluster(nodes=1, partitions=[URGENT]) as cluster:
        hook = Hooked(cluster, REQUEUE)
        for job in [cluster.sbatch("-t30") for _ in range(4)]:
            cluster.wait_until(job, "RUNNING")
        cluster.wait_until(cluster.sbatch("-t5", "-purgent"), "RUNNING", each=hook.cycle)
        assert len(hook.decisions(None, "requeue")) == 1


@pytest.mark.parametrize(
    "client", ["commands", pytest.param("pyslurm", marks=NEEDS_PYSLURM)], ids=str
)
def test_no_job_is_requeued_for_one_that_waits_for_a_generic_resource(client):
    with Cluster(nodes=1, partitions=[URGENT], gres=True) as cluster:
        hook = Hooked(cluster, "gpus.counted = true\n" + REQUEUE.replace("commands", client))
        for options in (("--gres=gpu:1,fpga:2", "--no-requeue"), ("-n3",)):
            cluster.wait_until(cluster.sbatch("-t30", *options), "RUNNING")
        for demand in ("--gres=gpu:1", "--gpus=1", "--gpus-per-task=1", "--gres=fpga", None):
            urgent = cluster.sbatch("-t5", "-n1", "-purgent", demand or "--ntasks-per-gpu=1")
            wait_for(lambda urgent=urgent: cluster.field(urgent, "Reason") == "Resources")
            hook.cycle()
            assert not [d for d in hook.decisions(None, "requeue") if d.applied], demand
            cluster.cancel(urgent)
        cluster.wait_until(cluster.sbatch("-t5", "-purgent"), "RUNNING", each=hook.cycle)


def test_a_shielded_job_survives_slurms_preemption_until_it_is_released():
    needs_slurm(23, 2)
    settings = "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\n"
    settings += "PriorityType=priority/multifactor\nPreemptParameters=min_exempt_priority=1000000"
    with Cluster(nodes=1, partitions=[URGENT], settings=settings) as cluster:
        hook = Hooked(cluster, COMMANDS + 'preempt.mode = "act"')
        nearly, other = two_running(cluster)
        hook.script |= {nearly: needs(1), other: needs(1000)}
        assert hook.decision(nearly, "shield").applied
        cluster.wait_until(cluster.sbatch("-t5", "-n2", "-purgent"), "RUNNING")
        assert [cluster.field(job, "RestartCnt") for job in (nearly, other)] == ["0", "1"]

        second = cluster.sbatch("-t5", "-n2", "-purgent")
        wait_for(lambda: cluster.field(second, "Reason") == "Resources")
        assert f"job {nearly}: its shield is released" in cluster.lastlap(
            "release", "--scheduler=slurm"
        )
        cluster.wait_until(second, "RUNNING")
        assert cluster.field(nearly, "RestartCnt") == "1"


def blocked_queue(cluster):
    """One node idles until a wide job starts, and neither job behind that one may use it."""
    running = cluster.sbatch("-t10", "-N1", "-n4")
    cluster.wait_until(running, "RUNNING")
    wide = cluster.sbatch("-t10", "-N2", "-n8")
    wait_for(lambda: cluster.field(wide, "SchedNodes") == "n[1-2]")
    long, short = (cluster.sbatch("-t30", "-N1", "-n4") for _ in range(2))
    # Once backfill has planned it for later, it has passed it over.
    wait_for(lambda: cluster.field(short, "SchedNodes") not in ("(null)", "N/A"))
    assert cluster.field(short, "State") == "PENDING"
    return running, long, short


@pytest.mark.parametrize("priorities", ["basic", "multifactor"])
def test_a_lift_backfills_a_job_that_otherwise_waits(priorities):
    with Cluster(settings=f"PriorityType=priority/{priorities}") as cluster:
        running, long, short = blocked_queue(cluster)
        priority = cluster.field(short, "PriorityLong")
        hook = Hooked(cluster, COMMANDS + 'backfill.mode = "act"')
        hook.script |= {running: needs(20), long: 1500, short: 60}
        hook.cycle()
        assert not hook.decisions(None, "lift"), "the gap is about to close"
        hook.script[running] = needs(500)
        cluster.wait_until(short, "RUNNING", each=hook.cycle)
        assert hook.decision(short, "release").applied
        assert cluster.field(short, "TimeLimit") == "30:00"
        assert cluster.field(short, "PriorityLong") == priority
        assert cluster.field(long, "State") == "PENDING"


def test_time_min_backfills_a_job_and_leaves_its_limit_whole():
    needs_slurm(23, 11)
    with Cluster(scheduling="time_min_as_soft_limit") as cluster:
        _, long, short = blocked_queue(cluster)
        hook = Hooked(
            cluster, COMMANDS + '[backfill]\nmode = "act"\ntime_min = true\nexpiry = "1s"'
        )
        hook.script |= {long: 1450, short: 100}
        hook.cycle()
        cluster.wait_until(short, "RUNNING")
        assert cluster.field(short, "TimeLimit") == "30:00"
        assert "TimeMin=00:25:00" in cluster.run("scontrol", "show", "job", long)
        time.sleep(2)
        assert long in cluster.lastlap("release", "--scheduler=slurm", "--expired")
        assert "TimeMin=N/A" in cluster.run("scontrol", "show", "job", long)


def test_no_time_min_lets_a_job_start_too_close_to_a_reservation():
    needs_slurm(23, 11)
    with Cluster(nodes=1, scheduling="time_min_as_soft_limit") as cluster:
        running = cluster.sbatch("-t2", "-n4")
        cluster.wait_until(running, "RUNNING")
        hook, waiting = Hooked(cluster, TIME_MIN), cluster.sbatch("-t30")
        hook.script[waiting] = 100
        assert hook.decision(waiting, "estimate").applied
        reservation = ("StartTime=now+600", "Duration=10", "Users=daemon", "Flags=maint")
        cluster.run("scontrol", "create", "reservation", *reservation, "Nodes=n1")
        assert "reservation" in hook.decision(waiting, "release").reason
        assert "TimeMin=N/A" in cluster.run("scontrol", "show", "job", waiting)

        # This is what it was spared.
        cluster.run("scontrol", "update", f"JobId={waiting}", "TimeMin=2")
        cluster.cancel(running)
        cluster.wait_until(waiting, "RUNNING")


def test_no_time_min_lets_a_job_into_a_partition_that_its_limit_is_too_long_for():
    needs_slurm(23, 11)
    short = ["short Nodes=n2 MaxTime=5", "long Nodes=n1"]
    with Cluster(partitions=short, scheduling="time_min_as_soft_limit") as cluster:
        cluster.wait_until(cluster.sbatch("-t10", "-n4", "-plong"), "RUNNING")
        hook = Hooked(cluster, TIME_MIN)
        either, only = (cluster.sbatch("-t500", f"-p{each}") for each in ("long,short", "long"))
        hook.script |= {either: 100, only: 100}
        wait_for(lambda: cluster.field(either, "Reason") in ("Resources", "Priority"))
        assert hook.decision(only, "estimate").applied
        assert not hook.decisions(either)

        # This is what it was kept from.
        cluster.run("scontrol", "update", f"JobId={either}", "TimeMin=2")
        cluster.wait_until(either, "RUNNING")
        assert cluster.field(either, "Partition") == "short"


def test_a_job_cut_short_by_the_options_removal_gets_its_limit_back():
    needs_slurm(23, 11)
    with Cluster(scheduling="time_min_as_soft_limit") as cluster:
        running, _, short = blocked_queue(cluster)
        # Too long for the gap, so that it waits until the gap has grown.
        hook = Hooked(cluster, TIME_MIN)
        hook.script[short] = 850
        assert hook.decision(short, "estimate").applied
        settings = cluster.folder / "slurm.conf"
        settings.write_text(settings.read_text().replace(",time_min_as_soft_limit", ""))
        with cluster.shutdown():
            pass
        cluster.set_limit(running, 1200)
        cluster.wait_until(short, "RUNNING")
        assert cluster.field(short, "TimeLimit") < "30:00"
        assert hook.decision(short, "restore").applied
        assert cluster.field(short, "TimeLimit") == "30:00"
