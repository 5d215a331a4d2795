"""The hook and the controller as real processes, and a live Slurm, while things go wrong."""

import shutil
import signal
from contextlib import closing

import pytest
from msgspec.structs import replace

from lastlap.plugin.scheduler import Marker, RejectedError
from lastlap.plugin.slurm.adapter import Slurm
from tests import needs
from tests.plugin.contract import seen
from tests.plugin.slurm.cluster import Cluster
from tests.plugin.stage import configured, wait_for

pytestmark = pytest.mark.live

#: Every job is extended at once, and once only. These lines begin inside [extend].
SETTINGS = """
lead = "1h"
short_lead = "1h"
step = "2m"
[hook]
cycle = "1s"
timeout = "10s"
[slurm]
client = "commands"
"""


@pytest.fixture(scope="module")
def shared():
    with Cluster(nodes=1) as cluster:
        options = ("--mode=act", "--max-extension=2m", "--on-unknown=grace")
        cluster.initialise(*options, settings=SETTINGS)
        cluster.serve("controller")
        (cluster.folder / "bin").mkdir()
        yield cluster


@pytest.fixture
def cluster(shared):
    yield shared
    for name in ("first", "second"):
        shared.stop(name)
        shared.log(name).unlink(missing_ok=True)
    for stand_in in (shared.folder / "bin").iterdir():
        stand_in.unlink()
    shared.clear()


def start_hook(cluster, name):
    cluster.serve("hook", name=name, PATH=f"{cluster.folder}/bin:{cluster.env['PATH']}")


def stand_in(cluster, program, script):
    """Puts a script in the hook's way. In it, `$real` is Slurm's own program."""
    draft = cluster.folder / "draft"
    draft.write_text(f"#!/bin/sh\nreal={shutil.which(program)}\n{script}\n")
    draft.chmod(0o755)
    return draft.rename(cluster.folder / "bin" / program)


def started(cluster):
    job = cluster.submit(600)
    cluster.wait_until(job, "RUNNING")
    return job


def says(cluster, name, words):
    wait_for(lambda: words in cluster.log(name).read_text(), 120)


def extensions(cluster, job):
    """Whether each was applied, once the hook has found that the job has had its whole cap."""

    def journal():
        rows = [each for each in cluster.ask("decisions")["decisions"] if each["job"] == job]
        return rows if rows and rows[-1]["cause"] == "cap" else None

    wait_for(lambda: cluster.field(job, "TimeLimit") != "10:00", 120)
    rows = wait_for(journal, 120, pause_s=2)
    assert cluster.field(job, "TimeLimit") == "12:00"
    return [each["applied"] for each in rows if each["action"] != "refuse"]


@pytest.mark.parametrize(
    ("before", "limit", "applied"),
    [("true", "10:00", [False, True]), ('$real "$@"', "12:00", [True])],
)
def test_a_hook_killed_between_journal_and_result_extends_once(cluster, before, limit, applied):
    script = f'[ "$1" = update ] || exec $real "$@"\n{before}\nkill -KILL $PPID'
    killer, job = stand_in(cluster, "scontrol", script), started(cluster)
    start_hook(cluster, "first")
    assert cluster.processes["first"].wait(120) == -signal.SIGKILL
    assert cluster.field(job, "TimeLimit") == limit
    killer.unlink()
    start_hook(cluster, "second")
    assert extensions(cluster, job) == applied


def test_of_two_hooks_one_acts_and_the_other_takes_over_when_it_is_killed(cluster):
    start_hook(cluster, "first")
    assert extensions(cluster, started(cluster)) == [True]
    start_hook(cluster, "second")
    says(cluster, "second", "standing by")
    job = started(cluster)
    assert extensions(cluster, job) == [True]
    assert f"job {job}" not in cluster.log("second").read_text()
    cluster.stop("first", signal.SIGKILL)
    assert extensions(cluster, started(cluster)) == [True]


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [("down", "no action: "), ("hung", "did not answer within 10s"), ("garbage", "garbled")],
)
def test_a_scheduler_that_fails_causes_no_action_until_it_is_back(cluster, fault, complaint):
    job = started(cluster)
    if fault == "garbage":
        garbler = stand_in(cluster, "squeue", '$real "$@" | tr 0-9 a-j')
        start_hook(cluster, "first")
        says(cluster, "first", complaint)
        assert cluster.field(job, "TimeLimit") == "10:00"
        garbler.unlink()
    else:
        with cluster.outage() if fault == "hung" else cluster.shutdown():
            start_hook(cluster, "first")
            says(cluster, "first", complaint)
            assert job not in [each["job"] for each in cluster.ask("decisions")["decisions"]]
    assert extensions(cluster, job) == [True]
    says(cluster, "first", "working again")


def test_a_host_whose_clock_is_ahead_of_slurms_ends_no_job(cluster, tmp_path):
    library = cluster.run(needs.program("faketime"), "-f", "+1h", "printenv", "LD_PRELOAD")
    ahead = cluster.env | {"LD_PRELOAD": library, "FAKETIME": "+1h"}
    job_id = cluster.submit(1200)
    with closing(Slurm(configured(tmp_path, 'slurm.client = "commands"'), ahead)) as slurm:
        job = replace(seen(slurm, job_id, "running"), requested_s=600)
        assert job.elapsed_s >= 3600
        with pytest.raises(RejectedError, match="slurmctld's clock it is not past"):
            slurm.cancel(job, Marker())
        with pytest.raises(RejectedError, match="slurmctld's clock it is not past"):
            slurm.set_limit(job, 600, Marker())
    assert [cluster.field(job_id, name) for name in ("State", "TimeLimit")] == ["RUNNING", "20:00"]
