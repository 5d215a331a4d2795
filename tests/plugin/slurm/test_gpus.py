"""GPU jobs on a live Slurm, with dummy devices and a stand-in for NVIDIA's library."""

import sys

import pytest

from tests.gpus.stand_in import STUCK_COLLECTIVE, TRAINING
from tests.plugin.slurm.cluster import Cluster
from tests.plugin.slurm.hooked import Hooked
from tests.plugin.slurm.test_end_to_end import private_cluster
from tests.plugin.slurm.test_making_room import REQUEUE, URGENT
from tests.plugin.stage import wait_for

pytestmark = pytest.mark.live

RUNTIME_S = 75
#: Goes by the clock, and so makes up for a slow start on a loaded machine. It only prints.
TRAIN = f"""
import sys, time
began, stops_s = map(float, sys.argv[1:])
while (ran_s := time.time() - began) < {RUNTIME_S} or stops_s < {RUNTIME_S}:
    if ran_s < stops_s:
        print("LASTLAP_PROGRESS", int(10 * ran_s), {10 * RUNTIME_S}, flush=True)
    time.sleep(0.5)
"""
BILLING = 'billed Nodes=ALL TRESBillingWeights="CPU=100"'


def test_one_is_extended_for_gpu_hours_and_those_that_hang_or_idle_are_refused_and_told(gpus):
    with private_cluster(1, gpus=["a100"] * 4, partitions=[BILLING]) as cluster:
        (cluster.folder / "train.py").write_text(TRAIN)
        settings = 'early_from = "100%"\n[hook]\ncycle = "5s"\n[end]\nmode = "act"\n'
        cluster.initialise("--mode", "act", "--max-extension", "1m", settings=settings)
        cluster.serve("controller")
        cluster.ask("jobs")
        cluster.serve("hook")
        cluster.serve("node", "--name", cluster.nodes[0], **gpus.environment)
        wait_for(lambda: cluster.ask("nodes")["nodes"], 120, pause_s=1)
        for index, behaviour in enumerate((TRAINING, TRAINING, STUCK_COLLECTIVE)):
            gpus.set(index, behaviour)

        def train(count, used, stops_s):
            program = f"exec {sys.executable} -S train.py $(date +%s.%N) {stops_s} >$$.out"
            command = "; ".join([*map(gpus.claim, used), program])
            return cluster.sbatch("-t1", "-pbilled", f"--gpus={count}", command=command)

        working, hung, idle = train(2, (0, 1), 999), train(1, (2,), 5), train(1, (), 999)
        wait_for(lambda: not cluster.run("squeue", "-h"), 240, pause_s=2)

        assert cluster.field(working, "State") == "COMPLETED"
        assert cluster.field(working, "TimeLimit") == "2:00"
        for job, cause, told in (
            (hung, "stalled", "It seems to have hung"),
            (idle, "idle gpus", "Its GPUs have been idle"),
        ):
            decisions = cluster.ask("explain", job)["decisions"]
            assert ("refuse", cause) in [(each["action"], each["cause"]) for each in decisions]
            assert cluster.field(job, "TimeLimit") == "1:00" <= cluster.field(job, "TimeUsed")
            assert told in cluster.field(job, "admin_comment")

        minutes, seconds = map(int, cluster.field(working, "TimeUsed").split(":"))
        extra_s = 60 * (minutes - 1) + seconds

        def charged():
            (row,) = cluster.ask("budgets")["budgets"]
            return row["spent_gpu_s"], row["spent_core_s"]

        # Two GPUs and one core, whose billing weight is not charged as well.
        wait_for(lambda: charged() == pytest.approx((2 * extra_s, extra_s)), 120, pause_s=2)
        assert extra_s > 0 and "In GPU-hours" in cluster.lastlap("budgets")


def test_an_urgent_gpu_job_displaces_only_a_job_that_frees_a_gpu_of_its_type():
    with Cluster(nodes=1, partitions=[URGENT], gpus=["a100", "t4"]) as cluster:
        hook = Hooked(cluster, "gpus.counted = true\n" + REQUEUE)
        jobs = []
        # The node is full, and the job that must go is the oldest.
        for option in ("--gres=gpu:a100:1", "--gpus=t4:1", "-n2"):
            jobs.append(cluster.sbatch("-t30", option))
            cluster.wait_until(jobs[-1], "RUNNING")
        wait_for(lambda: cluster.field(jobs[-1], "TimeUsed") >= "0:01")
        urgent = cluster.sbatch("-t5", "-purgent", "--gpus=a100:1")
        cluster.wait_until(urgent, "RUNNING", each=hook.cycle)
        assert [cluster.field(job, "RestartCnt") for job in jobs] == ["1", "0", "0"]
        assert [(d.job, d.applied) for d in hook.decisions(None, "requeue")] == [(jobs[0], True)]


def test_cores_that_go_by_the_gpu_are_freed_too():
    with Cluster(nodes=1, partitions=[URGENT], gpus=["a100"]) as cluster:
        hook = Hooked(cluster, "gpus.counted = true\n" + REQUEUE)
        for option in ("--gpus=1", "-n3"):
            cluster.wait_until(cluster.sbatch("-t30", option), "RUNNING")
        urgent = cluster.sbatch("-t5", "-purgent", "--gpus=1", "--cpus-per-gpu=3")
        cluster.wait_until(urgent, "RUNNING", each=hook.cycle)
        assert len(hook.decisions(None, "requeue")) == 2
