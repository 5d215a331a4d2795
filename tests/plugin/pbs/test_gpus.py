"""GPUs as PBS lists them for jobs and vnodes."""

import pytest

from lastlap.plugin.pbs.jobs import read_job
from lastlap.plugin.pbs.site import PbsSite


def vnode(host, gpus, assigned, kind=None):
    available = {"host": host, "ncpus": "8", "ngpus": gpus} | ({"gpu_model": kind} if kind else {})
    fields = {f"resources_available.{name}": text for name, text in available.items()}
    return fields | {"state": "free", "resources_assigned.ngpus": assigned}


SITE = PbsSite(
    vnodes={
        "a[0]": vnode("a", "2", "1", "a100"),
        "a[1]": vnode("a", "2", "2", "t4"),
        "a[2]": vnode("a", "@a[0]", "1"),
        "b": vnode("b", "4", "1"),
    }
)


def test_a_hosts_gpus_are_summed_over_its_vnodes_by_type():
    a, b = SITE.nodes.values()
    assert (a.gpus, a.free_gpus) == ({"a100": 2, "t4": 2}, {"a100": 1})
    assert (b.gpus, b.free_gpus) == ({"": 4}, {"": 3})


@pytest.mark.parametrize(
    ("select", "gpus", "expected"),
    [
        ("2:ncpus=4:ngpus=1", 2, ("", False)),
        ("1:ngpus=1:gpu_model=a100", 1, ("a100", False)),
        ("1:ngpus=1:gpu_type=t4+1:ngpus=1", 2, ("", True)),
        ("1:ngpus=1:accelerator=t4", 1, ("", True)),
        ("1:ncpus=1:gpu_type=t4", 0, ("", True)),
        ("1:ncpus=1:ngpus=1", 0, ("", True)),
        ("1:ncpus=1:ngpus=0", 0, ("", False)),
    ],
)
def test_a_waiting_jobs_gpus_are_read(select, gpus, expected):
    record = {"job_state": "Q", "Resource_List.select": select, "Resource_List.ngpus": str(gpus)}
    job = read_job("1", record, 0, SITE)
    assert (job.gpu_type, job.particular) == expected


@pytest.mark.parametrize(
    ("chunks", "least"),
    [
        ("(a[0]:ncpus=1:ngpus=1+a[1]:ngpus=2)", 3),
        ("(a[0]:ngpus=1)+(b:ngpus=2:ncpus=2)", 1),
        ("(a[0]:ngpus=3)+(b:ncpus=2)", 0),
    ],
)
def test_a_running_job_is_sure_of_the_least_that_it_has_on_a_host(chunks, least):
    record = {"job_state": "R", "exec_vnode": chunks, "Resource_List.ngpus": "3"}
    assert read_job("1", record, 0, SITE).gpus_per_node == least
