"""The adapter over what three releases of Slurm really printed; `capture.py` made the jobs."""

import re
from pathlib import Path

import pytest

from lastlap.plugin.slurm.adapter import Slurm
from lastlap.plugin.subprocesses import Reply, Subprocesses
from tests.plugin.stage import configured

CAPTURED = Path(__file__).parent / "captured"


class Replay(Subprocesses):
    """Answers from the files. Like squeue, it refuses a field that its release lacks."""

    def __init__(self, series):
        super().__init__(1, {})
        self.texts = {path.stem: path.read_text() for path in (CAPTURED / series).iterdir()}

    def run(self, program, *arguments):
        if program != "squeue" or "--version" in arguments:
            name = program if program == "sinfo" else arguments[-1].lstrip("-")
            return Reply(program, 0, self.texts[name], "")
        if "--array" in arguments:
            return Reply(program, 0, self.texts["squeue-array"], "")
        table = self.texts["squeue-by-id" if "--jobs" in arguments else "squeue"]
        names, *rows = (line.split("|") for line in table.splitlines())
        layout = re.findall("([^,:]+):([^,]*)", arguments[arguments.index("--Format") + 1])
        if unknown := [name for name, _ in layout if name not in names]:
            return Reply(program, 1, "", f"Invalid job format specification: {unknown[0]}")
        lines = ("".join(row[names.index(name)] + end for name, end in layout) for row in rows)
        return Reply(program, 0, "".join(line + "\n" for line in lines), "")


@pytest.fixture(params=["22.05", "24.11", "26.05"])
def series(request):
    return request.param


@pytest.fixture
def slurm(series, tmp_path):
    slurm = Slurm(configured(tmp_path, 'slurm.client = "commands"'))
    slurm._programs = Replay(series)
    return slurm


@pytest.fixture
def jobs(slurm):
    snapshot = slurm.snapshot()
    assert snapshot.unreadable == 0
    return {job.id if job.array else job.name: job for job in snapshot.jobs}


def having(jobs, attribute):
    return {name for name, job in jobs.items() if getattr(job, attribute)}


def test_a_job_is_read_whole(jobs):
    plain, waits, held = jobs["plain"], jobs["waits"], jobs["held"]
    assert (plain.state, plain.nodes, plain.cores, plain.memory_mb) == ("running", ("n1",), 2, 300)
    assert (plain.limit_s, plain.user, plain.uid, plain.partition) == (600, "root", 0, "main")
    assert (waits.node_count, waits.cores, waits.planned_nodes) == (2, 16, ("n1", "n2"))
    assert waits.planned_start > plain.start + 500
    assert (held.cores, held.estimate_s, held.priority, held.start) == (2, 240, 0, None)
    assert (jobs["failed"].state, jobs["two-partitions"].partition) == ("failed", "main,short")
    assert set(jobs) - having(jobs, "requeueable") == {"running-exclusive"}


def test_only_jobs_that_take_whole_nodes_are_exclusive(jobs):
    wanted = {"running-exclusive", "exclusive", "exclusive-partition", "drained"}
    assert having(jobs, "exclusive") == wanted


def test_generic_resources_are_seen_without_accounting(jobs):
    assert {name: jobs[name].gpus for name in having(jobs, "gpus")} == {
        "running-gpu": 1,
        "gpu-per-node": 2,
        "gpu-per-job": 2,
        "gpu-per-task": 3,
        "gpu-per-socket": 1,
    }
    others = {"fpga", "exclusive-user", "drained", "plain", "running-exclusive"}
    assert having(jobs, "particular") == {"gpu-per-socket", "running-gpu"} | others
    assert {name: jobs[name].gpu_type for name in having(jobs, "gpu_type")} == {
        "gpu-per-node": "a100"
    }


def test_a_job_that_waits_for_drained_nodes_is_eligible(jobs):
    assert having(jobs, "eligible") == {"waits", "drained"}


def test_a_requeued_array_task_is_listed_with_its_marker(slurm, jobs):
    assert having(jobs, "array") == {"5_1", "5_2", "5_[1,3-9]"}
    task = jobs["5_1"]
    assert (task.raw_id, task.state, task.restarts, task.limit_s) == ("6", "pending", 1, 720)
    assert slurm.snapshot().markers["6"].requested_s == 600


@pytest.mark.parametrize("unreadable", ["version", "config"])
def test_one_readable_version_is_enough_to_choose_the_fields(slurm, series, unreadable):
    texts = slurm._programs.texts
    texts[unreadable] = texts[unreadable].replace(series, "trunk")
    snapshot = slurm.snapshot()
    assert "cannot be read" in snapshot.untested
    assert sum(job.exclusive for job in snapshot.jobs) == 4


def test_the_site_is_read(slurm, series):
    snapshot = slurm.snapshot()
    assert {
        name: (each.max_s, each.grace_s, each.tier, each.nodes)
        for name, each in snapshot.partitions.items()
    } == {
        "main": (3600, 0, 1, {"n1", "n2", "n3"}),
        "short": (300, 120, 3, {"n1", "n2"}),
        "whole": (None, 0, 1, {"n3"}),
    }
    nodes = {name: (n.cores, n.free, n.free_mb, n.draining) for name, n in snapshot.nodes.items()}
    assert nodes == {"n1": (8, 4, 680, False), "n2": (8, 0, 920, False), "n3": (8, 0, 1000, True)}
    (repair,) = snapshot.reservations
    assert (repair.name, repair.end - repair.start, repair.nodes) == ("repair", 600, {"n1", "n2"})
    assert (snapshot.late_s, snapshot.abilities) == (32, {"cancel", "requeue", "lift"})
    assert (slurm.features()["version"], slurm.features()["tested"]) == (series, "yes")
