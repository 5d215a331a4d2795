"""Preemption and lifts for jobs that want GPUs."""

import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.plugin.policy import gpus
from lastlap.plugin.scheduler import Node, Partition
from tests.plugin.stage import Stage

COUNTED = "gpus.counted = true\n"


def full_node(folder, jobs, text=COUNTED, ability="requeue", free=0, free_gpus=None):
    """One node with these jobs: for each its age, cores, GPUs and their type."""
    settings = 'extend.mode = "off"\npreempt = { mode = "act", requeue = true, max_wait = "0" }\n'
    s, all_gpus = Stage(folder, settings + text), Counter(free_gpus)
    for name, (age_s, cores, count, kind) in jobs.items():
        fields = {"cores": cores, "gpus": count, "gpus_per_node": count, "gpu_type": kind}
        s.add(name, 30000, limit_s=40000, elapsed_s=age_s, **fields)
        all_gpus[kind] += count
    cores = free + sum(job[1] for job in jobs.values())
    s.queue.site |= {
        "abilities": {ability},
        "partitions": {"main": Partition(preemptible=True), "top": Partition(tier=5)},
        "nodes": {"n1": Node(cores=cores, free=free, gpus=+all_gpus, free_gpus=free_gpus or {})},
    }
    return s


def victims(s, **urgent):
    s.add("urgent", state="pending", partition="top", **urgent)
    s.run()
    return {job for _, job, _ in s.queue.changes}


MIXED = {"cpu": (60, 4, 0, ""), "t4": (600, 1, 1, "t4"), "a100": (9000, 4, 2, "a100")}


@pytest.mark.parametrize(
    ("urgent", "expected"),
    [
        ({"gpus": 1}, {"t4"}),
        ({"gpus": 1, "gpu_type": "a100"}, {"a100"}),
        ({"gpus": 3}, {"t4", "a100"}),
        ({"gpus": 1, "cores": 4}, {"t4", "cpu"}),
        ({"gpus": 1, "cores": 8}, {"a100", "cpu"}),
        ({"gpus": 2, "gpu_type": "t4"}, set()),
        ({"gpus": 1, "gpu_type": "h100"}, set()),
    ],
)
def test_victims_free_gpus_of_the_right_type(tmp_path, urgent, expected):
    assert victims(full_node(tmp_path, MIXED), **urgent) == expected


def test_an_older_configuration_makes_no_room_for_a_gpu_job(tmp_path):
    assert not victims(full_node(tmp_path, MIXED, text=""), gpus=1)


def test_a_free_gpu_is_used_before_any_is_freed(tmp_path):
    assert victims(full_node(tmp_path, MIXED, free_gpus={"t4": 1}), gpus=1) == {"cpu"}


def test_a_job_whose_type_is_in_doubt_is_not_taken_for_a_type(tmp_path):
    s = full_node(tmp_path, MIXED)
    s.queue.edit("t4", gpu_type="")
    assert not victims(s, gpus=1, gpu_type="t4")


def test_steering_names_the_same_victims_and_the_gpu_hours_lost(tmp_path):
    s = full_node(tmp_path, MIXED, ability="steer")
    victims(s, gpus=1, gpu_type="a100")
    assert s.queue.changes == [("steer", "urgent", ["a100"])]
    assert "GPU-hours" in s.decisions("urgent")[0].reason


@pytest.mark.parametrize(("text", "victim"), [("", "gpu"), (COUNTED, "cpu")])
def test_the_work_of_gpus_is_at_risk_too(tmp_path, text, victim):
    s = full_node(tmp_path, {"cpu": (5000, 2, 0, ""), "gpu": (1000, 2, 1, "")}, text)
    assert victims(s, cores=2) == {victim}


def test_a_job_on_several_nodes_frees_only_what_it_is_sure_to_hold(tmp_path):
    s = full_node(tmp_path, {"wide": (60, 2, 1, "")})
    nodes = {name: Node(cores=4, free=0, gpus={"t4": 4}) for name in ("n1", "n2")}
    for total, sure in ((4, 1), (7, 3), (8, 4)):
        s.queue.edit("wide", gpus=total, nodes=("n1", "n2"))
        assert gpus.freed(s.queue.jobs["wide"], "n1", nodes, "t4") == sure
    s.queue.edit("wide", gpus=0, gpus_per_node=0, cores=8, exclusive=True)
    assert gpus.freed(s.queue.jobs["wide"], "n1", nodes, "t4") == 4


kinds = st.sampled_from(["a100", "t4"])
running = st.tuples(st.integers(1, 20000), st.integers(1, 4), st.integers(0, 2), kinds)


@pytest.mark.fuzz
@given(
    st.lists(running, min_size=1, max_size=6),
    st.integers(0, 2),
    st.dictionaries(kinds, st.integers(0, 1)),
    st.tuples(st.integers(1, 6), st.integers(1, 3), kinds | st.just("")),
)
def test_the_victims_are_enough_and_each_is_needed(held, free, free_gpus, wanted):
    jobs, (cores, count, kind) = {str(i): job for i, job in enumerate(held)}, wanted

    def starts(leaving):
        freed = [(jobs[name][3], jobs[name][2]) for name in leaving] + [*free_gpus.items()]
        suitable = sum(number for each, number in freed if kind in ("", each))
        return suitable >= count and free + sum(jobs[name][1] for name in leaving) >= cores

    with tempfile.TemporaryDirectory() as folder:
        s = full_node(Path(folder), jobs, free=free, free_gpus=free_gpus)
    taken = victims(s, cores=cores, gpus=count, gpu_type=kind)
    assert starts(taken) if starts(jobs) else not taken
    assert not any(starts(taken - {name}) for name in taken)


@pytest.mark.parametrize(
    ("text", "wanted", "lifted"),
    [
        (COUNTED, {"gpus": 1}, True),
        (COUNTED, {"gpus": 1, "gpu_type": "t4"}, True),
        (COUNTED, {"gpus": 1, "gpu_type": "a100"}, False),
        (COUNTED, {"gpus": 2}, False),
        (COUNTED + "gpus.user = 0.1", {"gpus": 1}, False),
        ("", {"gpus": 1}, False),
    ],
)
def test_a_job_is_lifted_only_onto_free_gpus_that_it_can_pay_for(stage, text, wanted, lifted):
    s = stage(f'backfill.mode = "act"\n{text}', mode="off")
    idle = Node(cores=4, free=4, gpus={"t4": 1}, free_gpus={"t4": 1})
    full = Node(cores=4, free=0, gpus={"a100": 2}, free_gpus={"a100": 2})
    s.queue.site |= {"abilities": frozenset({"lift"}), "nodes": {"n1": full, "n2": idle}}
    s.add("first", 2600, elapsed_s=600, cores=4)
    plan = {"planned_nodes": ("n1", "n2"), "planned_start": s.queue.now + 3000}
    s.add("wide", state="pending", priority=90, cores=8, node_count=2, **plan)
    s.add("short", 900, state="pending", priority=50, limit_s=7200, cores=4, **wanted)
    s.run()
    assert s.queue.changes == [("lift", "short", 91)] * lifted
