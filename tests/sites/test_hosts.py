"""Jobs that span two compute hosts, and a failover of slurmctld. Run by `make test-hosts`."""

import os
import statistics
import sys
import time

import pytest

from lastlap.core.channels import READ_BYTES
from tests.plugin.stage import wait_for
from tests.sites.hosts import Hosts

pytestmark = [
    pytest.mark.live,
    pytest.mark.timeout(900),
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can make the hosts"),
]

#: Each rank reads an input of its own, until the job is so many seconds old. One reports.
RANK = """
import os, socket, sys, time, zlib
host, reporter, end = socket.gethostname(), sys.argv[1], float(sys.argv[2])
steps = int(end - time.time())
with open(f"{host}.dat", "rb", buffering=0) as file:
    for step in range(1, steps + 1):
        zlib.compress(file.read(os.path.getsize(file.name) // steps))
        if host == reporter:
            print(f"LASTLAP_PROGRESS {step} {steps}", flush=True)
        time.sleep(max(end - steps + step - time.time(), 0))
"""
INPUT_BYTES = {"n1": 100_000_000, "n2": 200_000_000}
#: Decisions fall in the last minute, so the test can choose which slurmctld hears of each.
SETTINGS = 'early_from = "100%"\nshort_lead = "1m"\n[hook]\ncycle = "5s"\n'


@pytest.fixture
def hosts():
    with Hosts() as hosts:
        (hosts.folder / "rank.py").write_text(RANK)
        for node, size in INPUT_BYTES.items():
            with (hosts.folder / f"{node}.dat").open("wb") as file:
                file.truncate(size)
        hosts.install_lastlap(SETTINGS)
        yield hosts
        print(hosts.log("hook").read_text())


def submit(hosts, limit_m, needs_s, reporter):
    rank = f"{sys.executable} -S rank.py {reporter} $(($(date +%s) + {needs_s}))"
    return hosts.sbatch("-N2", f"-t{limit_m}", command=f"srun --output=%j.%t.out {rank}")


def changes(hosts, job):
    made = hosts.ask("decisions")["decisions"]
    return [(d["action"], d["after_s"]) for d in made if d["job"] == job and d["applied"]]


def test_jobs_on_two_hosts_are_forecast_from_both_and_extended_across_a_failover(hosts):
    # The batch script runs on n1. The first job's progress shows on n2 alone.
    before = submit(hosts, 2, 165, reporter="n2")
    after = submit(hosts, 4, 280, reporter="n1")
    hopeless = submit(hosts, 4, 1500, reporter="n2")
    wait_for(lambda: changes(hosts, before), 130, pause_s=3)
    assert {n["name"]: n["watched"] for n in hosts.ask("nodes")["nodes"]} == {"n1": 3, "n2": 3}
    # Slurm saves its state within five seconds of a change.
    saved = hosts.folder / "state/job_state"
    wait_for(lambda: b"requested_s=120" in saved.read_bytes())

    assert hosts.field(after, "TimeLimit") == "4:00"
    hook, off_at = hosts.processes["hook"], time.monotonic()
    hosts.power_off("primary")
    wait_for(lambda: "Running as primary" in hosts.log("backup").read_text(), 120)
    print(f"the backup took over after {time.monotonic() - off_at:.0f}s")
    wait_for(lambda: hosts.ask("jobs")["queue_age_s"] < 10, 120, pause_s=2)
    print(f"the hook had read the queue again after {time.monotonic() - off_at:.0f}s")
    began = time.monotonic()
    hosts.run("scontrol", "show", "partition")
    print(f"a request now takes {time.monotonic() - began:.1f}s")
    wait_for(lambda: hosts.ask("explain", hopeless)["state"] == "timeout", 300, pause_s=5)
    wait_for(lambda: hosts.ask("explain", after)["state"] != "running", 120, pause_s=5)
    print(*(hosts.lastlap("explain", job) for job in (before, after, hopeless)), sep="\n\n")

    assert hook.poll() is None
    assert changes(hosts, hopeless) == []
    for job, limit_m in ((before, 3), (after, 5)):
        assert hosts.field(job, "State") == "COMPLETED"
        # In its last seconds it may get one more minute, to be safe.
        made = changes(hosts, job)
        assert made == [("extend", 60 * limit_m), ("extend", 60 * limit_m + 60)][: len(made) or 1]
        assert hosts.field(job, "TimeLimit") == f"{made[-1][1] // 60:.0f}:00"
        assert f"requested_s={60 * limit_m - 60} " in hosts.field(job, "admin_comment")
        explained = hosts.ask("explain", job)
        assert (explained["state"], explained["app"]) == ("completed", "rank.py")
        # No one host reads this much.
        read = statistics.fmean(explained["rates"][READ_BYTES]) * explained["elapsed_s"]
        assert read == pytest.approx(sum(INPUT_BYTES.values()), rel=0.15)
