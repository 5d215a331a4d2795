"""Node daemon, controller and hook as separate processes on a real PBS, with real forecasts."""

import json
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from lastlap.plugin.scheduler import Marker
from tests.plugin.pbs.server import LASTLAP, live_server
from tests.plugin.stage import wait_for

pytestmark = pytest.mark.live

#: Says nothing for $2 seconds, and takes $1 in all. It goes by the clock, so load does not slow it.
SOLVER = """#!/bin/bash
total=$(($1 * 1000)) began=${EPOCHREALTIME/[.,]}
while ((gone = (${EPOCHREALTIME/[.,]} - began) / 1000, gone < total)); do
    for ((i = 0; i < 2000; i++)); do :; done
    ((gone < ${2:-0} * 1000)) || echo "step $gone/$total"
    sleep 0.2
done
"""
CONFIG = """
scheduler = "pbs"
controller = {{ listen = "ipc://{folder}/socket", metrics = "" }}
node = {{ scan = "500ms", cruise = "0", progress = true }}
hook.cycle = "2s"
extend = {{ mode = "act", max_extension = "400%", step = "400%", on_unknown = "grace" }}
end.mode = "act"
preempt.mode = "act"
backfill.mode = "off"
[[rules]]
name = "short"
backfill = "act"
"""


class Stack:
    def __init__(self, pbs, folder):
        self.pbs, self.folder = pbs, folder
        self.config = folder / "lastlap.toml"
        subprocess.run([LASTLAP, "init", folder, "--scheduler", "pbs"], check=True)
        self.config.write_text(CONFIG.format(folder=folder))
        (folder / "output").mkdir()
        shutil.chown(folder / "output", pbs.user)

    @contextmanager
    def running(self):
        with ExitStack() as services:
            for name in ("controller", "node", "hook"):
                command = [LASTLAP, name, "--config", self.config]
                services.callback(services.enter_context(subprocess.Popen(command)).terminate)
            wait_for(lambda: '"name"' in self.lastlap("nodes", "--json"), pause_s=2)
            yield

    def lastlap(self, *arguments):
        command = [LASTLAP, *arguments, "--config", self.config]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout

    def ask(self, what):
        return json.loads(self.lastlap(what, "--json"))[what]

    def applied(self, job_id):
        decisions = self.ask("decisions")
        return {d["action"]: d for d in decisions if d["job"] == job_id and d["applied"]}

    def solve(self, name, limit_s, *timing, cores=1, queue=()):
        # Each name is a program of its own, so that one's ending says nothing of the others.
        program = self.folder / name
        if not program.exists():
            program.write_text(SOLVER)
            program.chmod(0o755)
        command = (str(program), *map(str, timing))
        resources = (f"walltime={limit_s}", f"ncpus={cores}")
        # Its progress is read from the file that PBS spools, which /dev/null would do away with.
        options = ("-N", name, "-o", str(self.folder / "output"), *queue)
        return self.pbs.submit(*resources, options=options, command=command)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    # The jobs' owner must be able to reach the script.
    with (
        live_server(tmp_path_factory.mktemp("pbs"), cores=4) as pbs,
        tempfile.TemporaryDirectory() as folder,
    ):
        Path(folder).chmod(0o755)
        yield Stack(pbs, Path(folder))


@pytest.fixture
def pbs(stack):
    yield stack.pbs
    stack.pbs.clear()


def test_one_job_is_extended_one_is_ended_and_one_is_spared(stack, pbs):
    with stack.running():
        near, far = stack.solve("near", 45, 65), stack.solve("far", 30, 1800, 26)
        time.sleep(2)
        victim = stack.solve("victim", 9000, 5000)
        time.sleep(2)
        # Left to itself, PBS preempts the job that started last.
        spared = stack.solve("spared", 9000, 30)
        wait_for(lambda: spared in pbs.adapter.snapshot().markers, pause_s=1)
        wait_for((pbs.folder / "targets").exists)
        urgent = stack.solve("urgent", 600, 20, queue=("-q", "urgent"))
        pbs.await_state(urgent, "R")
        assert (pbs.record(victim)["job_state"], pbs.record(spared)["job_state"]) == ("S", "R")

        endings = {job: pbs.await_state(job, "F", 200) for job in (spared, near, far)}
        assert [each["Exit_status"] for each in endings.values()] == ["0", "0", "-29"]
        states = {spared: "completed", near: "completed", far: "timeout"}
        wait_for(lambda: states.items() <= {(j["id"], j["state"]) for j in stack.ask("jobs")})
        rows = {row["id"]: row for row in stack.ask("jobs")}
        assert [rows[job]["app"] for job in states] == ["spared", "near", "far"]
        assert all(rows[job]["windows"] for job in states)
        assert "shield" in stack.applied(spared)
        assert stack.applied(near)["extend"]["cause"] == "forecast"
        assert pbs.job(near).elapsed_s > 60
        assert {"extend", "end"} <= set(stack.applied(far))
        assert 30 <= pbs.job(far).limit_s < 150


def test_a_job_is_backfilled_on_its_owners_history(stack, pbs):
    with stack.running():
        for job in [stack.solve("short", 3600, 4) for _ in range(4)]:
            pbs.await_state(job, "F")
    pbs.start("walltime=600", "ncpus=3")
    top = pbs.submit("walltime=600", "ncpus=4")
    short = stack.solve("short", 3600, 4)
    assert wait_for(lambda: "top job" in pbs.record(short).get("comment", ""))
    assert pbs.job(top).planned_start
    with stack.running():
        assert pbs.await_state(short, "F")["Exit_status"] == "0"
        assert stack.applied(short)["estimate"]["after_s"] < 600
    assert pbs.record(top)["job_state"] == "Q"


def test_with_lastlap_stopped_qsub_works_and_no_urgent_job_waits_for_long(pbs):
    running = pbs.start("walltime=900", "ncpus=4")
    pbs.adapter.shield(pbs.job(running), Marker(hold="shield", until=time.time() + 8))
    pbs.adapter.flush()
    urgent = pbs.submit("walltime=60", options=("-q", "urgent"))
    assert wait_for(lambda: pbs.record(urgent).get("comment", "")).startswith("Not Running")
    # Only PBS's own periodic hook is there to clear its list.
    pbs.await_state(urgent, "R", 150)
    assert pbs.record(running)["job_state"] == "S"
