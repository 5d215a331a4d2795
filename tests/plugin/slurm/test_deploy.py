"""The scripts in deploy/slurm, inside a live Slurm."""

import os
import re
import time
from pathlib import Path

import pytest

from lastlap.core.jobs import Job
from lastlap.plugin.hook.estimates_file import FILE_LIFE_S, write_estimates
from lastlap.plugin.markers import read_marker
from tests.plugin.slurm.cluster import Cluster
from tests.plugin.stage import wait_for

pytestmark = pytest.mark.live

DEPLOY = Path(__file__).parents[3] / "deploy" / "slurm"
LIKE = Job(id="1", raw_id="1", state="pending", name="mesh%d", uid=os.getuid(), limit_s=600)


@pytest.fixture(scope="module")
def cluster():
    script = (DEPLOY / "job_submit.lua").read_text().replace("/var/lib/lastlap-hook", "{folder}")
    settings = "JobSubmitPlugins=lua\nProlog={folder}/prolog\nEpilog={folder}/prolog"
    partitions = ["short Nodes=ALL MaxTime=5", "long Nodes=ALL"]
    cluster = Cluster(1, partitions=partitions, settings=settings, files={"job_submit.lua": script})
    # The stand-in for systemctl notes its arguments, and then hangs.
    for name, text in {
        "prolog": f"PATH={cluster.folder} . {cluster.folder}/wake-node.sh",
        "systemctl": f'echo "$@" >>{cluster.folder}/calls; exec sleep 100',
        "wake-node.sh": (DEPLOY / "wake-node.sh").read_text(),
    }.items():
        (cluster.folder / name).write_text(f"#!/bin/sh\nexport PATH\n{text}\n")
        (cluster.folder / name).chmod(0o755)
    with cluster:
        yield cluster


def time_min(cluster, *options):
    job = cluster.sbatch("--hold", "-t10", f"-J{LIKE.name}", *options)
    shown = re.search(r"TimeMin=(\S+)", cluster.run("scontrol", "show", "job", job))[1]
    return shown, read_marker(cluster.field(job, "admin_comment"))


def test_a_job_like_a_forecast_one_gets_its_estimate_and_a_marker(cluster):
    write_estimates(cluster.folder / "estimates", [(LIKE, 180)], time.time(), 3600)
    shown, marker = time_min(cluster)
    assert (shown, marker.hold, marker.value) == ("00:03:00", "estimate", 3)
    assert abs(marker.until - time.time() - 3600) < 100
    assert time_min(cluster, "--time-min=7") == ("00:07:00", None)
    for other in ("-Jmesh1", "-t11", "--comment=lastlap:firm"):
        assert time_min(cluster, other) == ("N/A", None)


def test_a_job_gets_an_estimate_only_in_one_partition_that_its_limit_fits(cluster):
    write_estimates(cluster.folder / "estimates", [(LIKE, 180)], time.time(), 3600)
    assert time_min(cluster, "-plong")[0] == "00:03:00"
    for other in ("-pshort", "-plong,short"):
        assert time_min(cluster, other) == ("N/A", None)


def test_an_expired_damaged_or_missing_file_changes_nothing(cluster):
    path = cluster.folder / "estimates"
    write_estimates(path, [(LIKE, 180)], time.time() - FILE_LIFE_S - 1, 3600)
    assert time_min(cluster) == ("N/A", None)
    for content in (b"", b"\xff\x00" * 300_000, b"lastlap-estimates 2 99999999999 1\n"):
        path.write_bytes(content)
        assert time_min(cluster) == ("N/A", None)
    path.unlink()
    assert time_min(cluster) == ("N/A", None)


def test_the_prolog_wakes_the_daemon_and_holds_no_job_up(cluster):
    def run_a_job():
        cluster.wait_until(cluster.sbatch("-t1", command="true"), "COMPLETED")

    calls = cluster.folder / "calls"
    wait_for(lambda: calls.exists() and "USR1 lastlap-node" in calls.read_text(), each=run_a_job)
    assert cluster.run("sinfo", "-h", "-pmain", "-o", "%t") == "idle"
