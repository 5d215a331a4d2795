"""GPUs as Slurm lists them for jobs and nodes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.jobs import Job
from lastlap.plugin.slurm import gres
from lastlap.plugin.slurm.jobs import read_job
from tests.plugin.slurm.rows import row


@pytest.mark.parametrize(
    ("fields", "nodes", "expected"),
    [
        ({"per-node": "gres:gpu"}, 1, (1, "", 1, False)),
        ({"per-node": "gres/gpu:2080ti"}, 1, (1, "2080ti", 1, False)),
        ({"per-node": "gres/gpu:1g.5gb:2"}, 3, (6, "1g.5gb", 2, False)),
        ({"per-job": "gres/gpu:a100=4"}, 2, (4, "a100", 1, False)),
        ({"per-task": "cpu=4,gres/gpu=1"}, 2, (6, "", 1, False)),
        ({"per-node": "gres/gpu:0"}, 1, (0, "", 0, False)),
        # With accounting, which knows the type that a job was given.
        ({"per-job": "gres:gpu:2", "alloc": "gres/gpu=2,gres/gpu:t4=2"}, 1, (2, "t4", 2, False)),
        ({"per-job": "gres:gpu:2", "alloc": "gres/gpu=2,gres/gpu:t4=1"}, 1, (2, "", 2, False)),
        ({"per-job": "gres:gpu:2", "alloc": "gres/gpu:t4=1,gres/gpumem=9"}, 1, (2, "", 2, False)),
        ({"per-job": "gres:gpu:5"}, 2, (5, "", 1, True)),
        ({"per-socket": "gres:gpu:1"}, 1, (1, "", 1, True)),
        ({"per-node": "gres:gpu:t4:1,gres:gpu:a100:1"}, 1, (2, "", 2, True)),
        ({"per-node": "gres:gpu:1,gres:fpga:1"}, 1, (1, "", 1, True)),
        ({"per-node": "gres/shard:4"}, 1, (0, "", 0, True)),
    ],
)
def test_a_jobs_gpus_are_read_with_and_without_accounting(fields, nodes, expected):
    named = {f"tres-{name}": text for name, text in fields.items()}
    job = read_job(row(NumNodes=str(nodes), NumTasks="6", **named))
    assert (job.gpus, job.gpu_type, job.gpus_per_node, job.particular) == expected


@pytest.mark.parametrize(
    ("configured", "used", "free"),
    [
        ("(null)", "gpu:0", {}),
        ("gpu:4(S:0-1)", "gpu:(null):3(IDX:0,2-3)", {"": 1}),
        ("gpu:a100:2,gpu:t4:1", "gpu:a100:0(IDX:N/A),gpu:t4:1(IDX:2)", {"a100": 2, "t4": 0}),
        ("gpu:a100:2(S:0),gpu:a100:2(S:1),fpga:2", "gpu:1,fpga:2", {"a100": 3}),
        ("gpu:t4:2,shard:t4:8", "gpu:t4:0(IDX:N/A),shard:t4:0(0/4,0/4)", {"t4": 2}),
        ("gpu:t4:2,shard:t4:8", "gpu:t4:0(IDX:N/A),shard:t4:1(1/4,0/4)", {}),
    ],
)
def test_a_nodes_free_gpus_are_counted_by_type(configured, used, free):
    assert gres.of_node(configured, used)[1] == free


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("7|gres:gpu:4|N/A|", (8, 100, False)),
        ("7|gpu:3|gpu:200|", (6, 400, False)),
        ("7|N/A|gpu:20|", (1, 100, False)),
        ("7|gres/fpga:4|N/A|", (1, 100, True)),
        ("8|N/A|N/A|", (1, 100, True)),
    ],
)
def test_cores_and_memory_for_each_gpu_are_added_to_a_waiting_job(listed, expected):
    job = Job(id="7", raw_id="7", state="pending", eligible=True, gpus=2, memory_mb=100)
    (job,) = gres.with_per_gpu_demands([job], listed)
    assert (job.cores, job.memory_mb, job.particular) == expected


texts = st.lists(st.sampled_from([*":,=()017", "gpu", "t4", "(null)", "shard"])).map("".join)


@given(texts, texts)
def test_no_listing_frees_more_gpus_than_a_node_has(configured, used):
    gpus, free = gres.of_node(configured, used)
    assert all(0 <= count <= gpus[kind] for kind, count in free.items())
