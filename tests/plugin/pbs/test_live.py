"""What only a real server can show: its plans, its pbs_mom, and its own view of our hooks."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from lastlap.core.errors import UnreachableError
from lastlap.daemon.node.finders.pbs import settings
from lastlap.plugin.scheduler import Marker
from tests.plugin.pbs.fake import CORES
from tests.plugin.pbs.server import LASTLAP, TOO_MANY, install
from tests.plugin.pbs.test_adapter import EVERYONE, SOFT, TARGETS, URGENT, hold
from tests.plugin.pbs.test_site import tightest
from tests.plugin.stage import wait_for

pytestmark = [pytest.mark.live, pytest.mark.parametrize("pbs", ["live"], indirect=True)]


def test_a_queues_maximum_bounds_us_though_pbs_lets_a_manager_pass_it(pbs):
    job_id = pbs.start("walltime=600", options=URGENT)
    pbs.qmgr("set queue urgent resources_max.walltime=660")
    try:
        assert tightest(pbs, job_id)[:2] == (60, "maximum")
        pbs.run("qalter", "-l", "walltime=700", job_id)
    finally:
        pbs.qmgr("unset queue urgent resources_max.walltime")


def test_a_reservation_bounds_the_jobs_on_its_nodes(pbs):
    job = pbs.job(pbs.start("walltime=600"))
    start = time.strftime("%Y%m%d%H%M.%S", time.gmtime(job.start + 1000))
    said = pbs.run(*pbs.as_user("pbs_rsub", "-I", "30", "-R", start, "-D", "600"))
    try:
        room_s, cause, _ = tightest(pbs, job.id)
        assert (room_s, cause) == (1000 - 600 - 160, "reservation")
    finally:
        pbs.run("pbs_rdel", said.split()[0])


def test_a_top_job_bounds_the_job_that_it_waits_for(pbs):
    job_id = pbs.start("walltime=600")
    top = pbs.submit("walltime=600", f"ncpus={CORES}")
    wait_for(lambda: pbs.job(top).planned_start)
    room_s, cause, _ = tightest(pbs, job_id)
    assert room_s < 30 and cause == "planned start"


def test_an_extension_that_the_node_missed_holds_once_it_is_sent_again(pbs):
    job_id = pbs.start("walltime=40", command=("/bin/sleep", "55"))
    marker = Marker(requested_s=40, limit_s=200)
    pid = int(Path(settings()["PBS_HOME"], "mom_priv", "mom.lock").read_text())
    # On this signal it leaves its jobs running, and with -p it takes them up again.
    os.kill(pid, signal.SIGINT)
    try:
        wait_for(lambda: not pbs.adapter.snapshot().nodes)
        with pytest.raises(UnreachableError):
            pbs.adapter.set_limit(pbs.job(job_id), 200, marker)
        assert pbs.job(job_id).limit_s == 200
    finally:
        subprocess.run(["pbs_mom", "-p"], stdout=subprocess.DEVNULL, check=True)
        wait_for(lambda: pbs.adapter.snapshot().nodes)
    pbs.adapter.set_limit(pbs.job(job_id), 200, marker)
    pbs.await_state(job_id, "F", 120)
    job = pbs.job(job_id)
    assert job.state != "timeout" and job.end - job.start >= 54


def test_a_job_that_outlives_its_estimate_is_not_ended(pbs):
    job_id = pbs.start("walltime=600", command=("/bin/sleep", "12"))
    pbs.adapter.estimate(pbs.job(job_id), 1, hold("estimate"))
    pbs.adapter.flush()
    assert pbs.await_state(job_id, "F")["Exit_status"] == "0"
    pbs.start("walltime=600")


def test_steering_chooses_a_victim_that_pbs_would_not(pbs):
    old = pbs.start("walltime=600", f"ncpus={CORES // 2}")
    wait_for(lambda: time.time() > pbs.job(old).start + 2)
    new = pbs.start("walltime=600", f"ncpus={CORES // 2}")
    pbs.qmgr("set server scheduling=false")
    urgent = pbs.submit("walltime=600", options=URGENT)
    pbs.adapter.steer(pbs.job(urgent), [pbs.job(old)], hold("steer"))
    pbs.qmgr("set server scheduling=true")
    pbs.await_state(urgent, "R")
    assert (pbs.job(old).state, pbs.job(new).state) == ("suspended", "running")


def test_a_user_cannot_set_our_resources(pbs):
    for name in ("lastlap_tag", "lastlap_hold"):
        qsub = pbs.as_user("qsub", "-h", "-l", f"{name}=j1", "--", "/bin/true")
        assert pbs.programs.run(*qsub).status == 155


def test_removing_the_hooks_releases_every_hold(pbs):
    estimated = pbs.submit("walltime=600", TOO_MANY)
    urgent = pbs.submit("walltime=600", TOO_MANY, options=URGENT)
    pbs.adapter.estimate(pbs.job(estimated), 100, hold("estimate"))
    pbs.adapter.steer(pbs.job(urgent), [], hold("steer"))
    try:
        install("--remove")
        assert SOFT not in pbs.record(estimated) and pbs.record(urgent)[TARGETS] == EVERYONE
        assert "lastlap" not in pbs.programs.run("qmgr", "-c", "list hook").out
        pbs.start("walltime=600")
    finally:
        install(pbs.folder)
    command = [LASTLAP, "queue", "--scheduler", "pbs", "--features", "--json"]
    features = json.loads(subprocess.check_output(command))["features"]
    assert {state for name, state in features.items() if name != "version"} == {"yes"}
