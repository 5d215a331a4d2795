"""Several hooks on one Slurm, each with its own partitions and controller."""

import dataclasses

import pytest

from lastlap.admin.doctor.scheduler import partition_share
from lastlap.core.errors import FormatError
from lastlap.plugin.scheduler import Marker, Node, Partition, Snapshot
from lastlap.plugin.slurm.partition_share import share_of
from tests.plugin.slurm.cluster import Cluster
from tests.plugin.stage import configured, wait_for

#: Every job gets one minute at once, with no need of a forecast.
SETTINGS = """short_lead = "100%"
[hook]
cycle = "1s"
[slurm]
partitions = ["{}"]
"""


def serving(stage, *partitions):
    whole = stage.queue.snapshot
    stage.queue.snapshot = lambda: share_of(whole(), partitions)
    return stage


def test_another_hooks_jobs_are_neither_reported_nor_extended_nor_restored_nor_released(stage):
    stage = serving(stage(), "main")
    stage.add("1", 3700)
    stage.add("2", 3700, partition="other")
    stage.add("3", state="pending", partition="other,main", limit_s=3780)
    stage.add("4", state="pending", partition="other")
    stage.add("5", state="pending", partition="main,other", limit_s=3780)
    stage.queue.markers["4"] = Marker(hold="lift", until=0)
    stage.queue.markers |= dict.fromkeys("35", Marker(requested_s=3600, limit_s=3780))
    stage.run()
    assert [job for _, job, _ in stage.queue.changes] == ["1", "5"]
    assert {job.id for job in stage.controller.jobs.values()} == {"1", "5"}
    assert {decision.job for decision in stage.decisions()} == {"1", "5"}


def test_no_extension_delays_the_planned_start_of_another_hooks_job(stage):
    stage = serving(stage(), "main")
    stage.add("1", 3700)
    plan = {"planned_start": stage.queue.now + 200, "planned_nodes": ("n1",)}
    stage.add("2", state="pending", partition="other,main", **plan)
    stage.run()
    assert stage.said("1") == [("refuse", "planned start")]


def test_a_heterogeneous_job_across_shares_is_not_extended_in_part(stage):
    stage = serving(stage(), "main")
    stage.add("1", 3700, leader="1")
    stage.add("2", 3700, leader="1", partition="other")
    stage.run()
    assert (stage.said("1"), stage.queue.changes) == ([("refuse", "fixed")], [])


@pytest.mark.parametrize("name", ["cpu,gpu", "cpu*", " cpu", ""])
def test_a_partition_is_named_exactly(tmp_path, name):
    with pytest.raises(FormatError, match="is not one name"):
        configured(tmp_path, f'slurm.partitions = ["{name}"]')


def test_doctor_finds_a_misspelt_partition_and_nodes_that_are_shared():
    partitions = {name: Partition(nodes=frozenset({name})) for name in "ab"}
    apart = Snapshot(
        jobs=(), partitions=partitions, nodes=dict.fromkeys("ab", Node(cores=1, free=1))
    )
    spanned = dataclasses.replace(apart, partitions=partitions | {"all": Partition()})
    found = [partition_share(*each) for each in (("a", apart), ("ac", apart), ("a", spanned))]
    assert [check.state for check in found] == ["ok", "fail", "warn"]
    assert "no partition c" in found[1].says and "jobs of all " in found[2].says


@pytest.mark.live
def test_two_controllers_and_hooks_on_one_slurm_leave_each_others_jobs_alone():
    with Cluster(partitions=["a Nodes=n1", "b Nodes=n2"]) as cluster:

        def ask(share, command):
            return cluster.ask(command, "--config", cluster.folder / share / "lastlap.toml")[
                command
            ]

        def install(share):
            options = ("--mode=act", "--on-unknown=grace", "--max-extension=1m")
            cluster.initialise(*options, settings=SETTINGS.format(share), name=share)
            for service in ("controller", "hook"):
                cluster.serve(service, name=f"{service}-{share}")

        def extensions(share):
            made = ask(share, "decisions")
            return sorted((d["job"], d["after_s"]) for d in made if d["applied"])

        jobs = {name: cluster.sbatch("-t10", f"-p{name}") for name in ("a", "b", "main")}
        for job in jobs.values():
            cluster.wait_until(job, "RUNNING")
        install("a")
        wait_for(lambda: extensions("a"), 120, pause_s=2)
        assert cluster.field(jobs["b"], "TimeLimit") == "10:00"
        install("b")
        wait_for(lambda: extensions("b"), 120, pause_s=2)

        assert extensions("a") == [(jobs["a"], 660)]
        assert extensions("b") == [(jobs["b"], 660)]
        limits = {name: cluster.field(job, "TimeLimit") for name, job in jobs.items()}
        assert limits == {"a": "11:00", "b": "11:00", "main": "10:00"}
        for share in "ab":
            assert [row["id"] for row in ask(share, "jobs")] == [jobs[share]]
