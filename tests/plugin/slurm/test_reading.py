"""Slurm's output, without a Slurm."""

import json
import math
import os
import sys
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.errors import FormatError, LastlapError
from lastlap.plugin.markers import read_marker, with_marker
from lastlap.plugin.scheduler import Marker
from lastlap.plugin.slurm import pyslurm_worker, site
from lastlap.plugin.slurm.commands import SlurmCommands
from lastlap.plugin.slurm.fields import duration_s, hosts, limit_s
from lastlap.plugin.slurm.jobs import read_job, row_of
from lastlap.plugin.slurm.pyslurm_client import PyslurmClient
from lastlap.plugin.subprocesses import Subprocesses
from tests.plugin.slurm.rows import CONFIG, row

MARKER = Marker(requested_s=600, limit_s=660, hold="shield", until=99, was=1, value=2, reason="So.")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("7:30", 450), ("3-06", 280800), ("45", 2700), ("1-00:30", 88200), ("40-00:00:01", 3456001)],
)
def test_durations_are_read_as_slurm_means_them(text, seconds):
    assert duration_s(text) == seconds


def test_a_bad_limit_is_never_taken_for_no_limit():
    assert limit_s("UNLIMITED") is limit_s("Partition_Limit") is None
    with pytest.raises(ValueError, match="3-xx"):
        limit_s("3-xx")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("r7-[098-101]", "r7-098 r7-099 r7-100 r7-101"),
        ("n[9-10]", "n10 n9"),
        ("io02,io7", "io02 io7"),
        ("c[1-2]n[07,09],fat3", "c1n07 c1n09 c2n07 c2n09 fat3"),
        ("None assigned", ""),
    ],
)
def test_host_lists_expand(text, names):
    assert sorted(hosts(text)) == names.split()


@pytest.mark.parametrize("text", ["n[1-99999999999]", "a[1-9999]b[1-9999]", "n[2-1]", "n[1"])
def test_a_huge_or_broken_host_list_is_refused(text):
    with pytest.raises(ValueError, match="hosts"):
        hosts(text)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"ArrayJobID": "5200", "ArrayTaskID": "2"}, {"id": "5200_2", "raw_id": "5217"}),
        ({"HetJobID": "5216", "HetJobOffset": "1"}, {"id": "5216+1", "leader": "5216"}),
        ({"State": "CANCELLED", "NodeList": "", "TimeUsed": "0:00"}, {"start": None, "nodes": ()}),
        ({"State": "COMPLETING", "RestartCnt": "1", "TimeUsed": "0:00"}, {"state": "pending"}),
        ({"State": "CONFIGURING"}, {"state": "pending", "eligible": False}),
        ({"State": "EXPEDITING", "RestartCnt": "1"}, {"state": "pending", "start": None}),
        ({"State": "PENDING", "Reason": "None"}, {"eligible": True, "particular": True}),
        ({"State": "PENDING", "Reason": "Resources,BeginTime"}, {"eligible": True}),
        ({"tres-per-node": "gres/gpu:1g.5gb:2,gres/gpu:2080ti,gres/gpumem:9"}, {"gpus": 3}),
        ({"Exclusive": "TOPO"}, {"exclusive": True, "particular": True}),
        ({"CronJob": "Yes"}, {"fixed": "Slurm lets nobody change a scrontab job"}),
        ({"State": "LEVITATING"}, {"state": "unknown"}),
        ({"TimeLimit": "UNLIMITED", "TimeUsed": "2:10:00"}, {"limit_s": None, "elapsed_s": 7800}),
        ({"NumCPUs": "2K", "NumNodes": "2-4"}, {"cores": 2048, "node_count": 2}),
        ({"tres-alloc": "cpu=8,gres/gpu:a100=2,gres/gpu=2"}, {"gpus": 2}),
        ({"Name": "caf\udce9"}, {"name": "caf?"}),
        ({"tres-alloc": "cpu=8,mem=1.50G,node=1"}, {"memory_mb": 1536}),
        ({"Deadline": "1700009000"}, {"firm": True}),
        ({"Comment": "run 7, lastlap:signal=600"}, {"signal_s": 600}),
        ({"Comment": "lastlap:signal=10m"}, {"signal_s": 0}),
        ({"Name": "submitit"}, {"signal_s": 90}),
        ({"Name": "submitit", "Comment": "lastlap:signal=0"}, {"signal_s": 0}),
        ({"BatchFlag": "0"}, {"requeueable": False}),
    ],
)
def test_a_row_becomes_a_job(fields, expected):
    job = read_job(row(**fields))
    assert {key: getattr(job, key) for key in expected} == expected


@given(st.text(max_size=60), st.text(max_size=400))
def test_a_marker_comes_and_goes_without_touching_other_text(comment, reason):
    marked = with_marker(with_marker(comment, Marker(reason=reason)), MARKER)
    assert read_marker(marked) == MARKER
    assert with_marker(marked, None) == comment


@pytest.mark.parametrize("comment", ["{}", '{"a": {"b": 1}}\n'])
def test_a_comment_in_json_stays_json(comment):
    marked = with_marker(comment, MARKER)
    assert read_marker(json.loads(marked)["lastlap"]) == MARKER
    assert with_marker(marked, None) == comment


@pytest.mark.parametrize(
    "comment",
    [
        "[lastlap/2 x=1]",
        "[lastlap/1 limit_s=60]",
        "[lastlap/1 cut",
        "[lastlap/1 was=9 value=1 hold=lift]",
    ],
)
def test_a_marker_that_cannot_be_trusted_is_an_error(comment):
    with pytest.raises(ValueError, match="marker"):
        read_marker(comment)


def test_an_old_slurm_that_ignores_an_option_is_not_taken_to_have_it():
    options = (
        "SchedulerParameters = time_min_as_soft_limit\nPreemptParameters = min_exempt_priority=9\n"
    )
    old = site.read_settings(CONFIG + options + "OverTimeLimit = UNLIMITED")
    new = site.read_settings(CONFIG + options + "SLURM_VERSION = 24.11.5")
    assert (old.soft_time_min, old.exempt_priority, old.grace_s) == (False, None, math.inf)
    assert (new.soft_time_min, new.exempt_priority) == (True, 9)


@pytest.mark.parametrize(
    "text", ["", "Segmentation fault", "ReservationName=r StartTime=12:00 Nodes=n1"]
)
def test_garbled_reservations_are_not_no_reservations(text):
    with pytest.raises(FormatError):
        site.read_reservations(text)


def test_qos_maxima_are_read_in_minutes():
    text = "QOS Records\nQOS=normal(1) UsageRaw=0.0 MaxWallPJ= MaxTRESPJ=\n"
    text += "QOS=short(2) UsageRaw=0.0 GrpWall=N(0.00) MaxWallPJ=12 MaxTRESPJ=\n"
    assert site.read_qos(text) == {"short": 720}


def test_the_maxima_of_users_associations_are_read_in_minutes():
    line = "ClusterName=c Account=a UserName={} Partition={} ID=4 MaxWallPJ={} MaxTRESPJ=\n"
    lines = [("", "", 5), ("ann(7)", "", 10), ("ann(7)", "gpu", 20), ("bob(8)", "", "")]
    text = "Association Records\n" + "".join(line.format(*each) for each in lines)
    assert site.read_associations(text) == {("a", "ann", ""): 600, ("a", "ann", "gpu"): 1200}


def programs(folder, script, timeout_s=60):
    (folder / "squeue").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "squeue").chmod(0o755)
    return Subprocesses(timeout_s, {"PATH": f"{folder}:/usr/bin:/bin", "PYTHONPATH": str(folder)})


@pytest.mark.parametrize(
    ("script", "timeout_s", "complaint"),
    [
        ("echo JOBID PARTITION", 60, "garbled"),
        ("echo no controller >&2; exit 1", 60, "no controller"),
        ("echo 'squeue: error: Invalid job format specification: Nice' >&2", 60, "Nice"),
        ("exec sleep 100", 0.2, "did not answer"),
    ],
)
def test_a_failed_listing_is_not_an_empty_queue(tmp_path, script, timeout_s, complaint):
    with pytest.raises(LastlapError, match=complaint):
        SlurmCommands(programs(tmp_path, script, timeout_s)).rows((22, 5))


@pytest.mark.parametrize(
    ("module", "timeout_s", "complaint"),
    [
        ("import os; os._exit(1)", 60, "process ended"),
        ("import time; time.sleep(99)", 0.5, "no answer"),
    ],
)
def test_a_library_that_exits_or_hangs_costs_only_its_own_process(
    tmp_path, module, timeout_s, complaint
):
    (tmp_path / "pyslurm.py").write_text(module)
    runner = programs(tmp_path, "", timeout_s)
    with closing(PyslurmClient(runner)) as library:
        with pytest.raises(LastlapError, match=complaint):
            library.rows((22, 5))
        (tmp_path / "pyslurm.py").write_text("print('noise'); __version__ = '22.5.3'")
        runner.timeout_s = 60
        assert library.version() == (22, 5)


class LibraryJob:
    """A job of pyslurm's, without the attribute that pyslurm has marked for removal."""

    id, state, cpus, time_limit, resource_sharing, licenses = 7, "PENDING", 2, 10, "NO", "ansys"
    is_requeueable, is_batch_job, requeue_count = True, True, 0

    def __getattr__(self, name):
        if name == "gres_per_node":
            raise AttributeError(name)


def test_pyslurms_jobs_are_read_without_its_deprecated_attribute():
    job = read_job(row_of(pyslurm_worker._row(LibraryJob())))
    assert (job.id, job.cores, job.limit_s, job.fixed) == ("7", 2, 600, "")
    assert job.exclusive and job.particular and job.requeueable


def test_without_slurm_the_queue_command_says_so_in_one_line(lastlap):
    done = lastlap(
        "queue",
        "--scheduler=slurm",
        "--json",
        env={"PATH": os.path.dirname(sys.executable) + "/none"},
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "lastlap: cannot run scontrol: No such file or directory\n"
