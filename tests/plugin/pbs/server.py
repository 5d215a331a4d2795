"""Works a PBS server as its administrator would, be it the fake or a real one."""

import fcntl
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from lastlap.plugin.backends import default_config
from lastlap.plugin.pbs.adapter import Pbs
from lastlap.plugin.pbs.commands import PbsCommands, pbs_programs
from tests.plugin.pbs.fake import CORES, DEPLOY, FakePbs
from tests.plugin.stage import wait_for

LASTLAP = str(Path(sys.executable).with_name("lastlap"))
#: No server has this many, so such a job waits.
TOO_MANY = f"ncpus={CORES + 1}"


class Server:
    def __init__(self, programs, folder, user=None):
        self.programs, self.folder, self.user = programs, folder, user
        self.adapter = self.new_adapter()
        self.submitted = []

    def new_adapter(self):
        return Pbs(default_config("pbs"), self.programs, getattr(self.programs, "clock", time.time))

    def run(self, *command):
        return self.programs.output(*command)

    def qmgr(self, command):
        return self.run("qmgr", "-c", command)

    def as_user(self, *command):
        return ["runuser", "-u", self.user, "--", "env", "-C", "/", *command]

    def submit(self, *resources, options=(), command=("/bin/sleep", "900")):
        options = [*options, *(word for each in resources for word in ("-l", each))]
        qsub = ["qsub", *options, "--", *command]
        if self.user:
            qsub[1:1] = ["-o", "/dev/null", "-e", "/dev/null"]
            qsub = self.as_user(*qsub)
        self.submitted.append(self.run(*qsub).strip())
        return self.submitted[-1]

    def start(self, *resources, **options):
        job_id = self.submit(*resources, **options)
        self.await_state(job_id, "R")
        return job_id

    def record(self, job_id):
        return next(PbsCommands(self.programs).finished([job_id])).records[job_id]

    def await_state(self, job_id, state, patience_s=60):
        def reached():
            record = self.record(job_id)
            # In substate 41 it has yet to reach its node.
            return record["job_state"] == state and record.get("substate") != "41" and record

        return wait_for(reached, patience_s, pause_s=0.25)

    def look(self, job_id):
        """The job and its marker, from a new snapshot."""
        snapshot = self.adapter.snapshot()
        return next(job for job in snapshot.jobs if job.id == job_id), snapshot.markers.get(job_id)

    def job(self, job_id):
        return self.look(job_id)[0]

    def clear(self):
        if self.submitted:
            self.programs.run("qdel", *self.submitted)
            wait_for(
                lambda: not set(self.submitted) & set(PbsCommands(self.programs).queue().records)
            )
        self.submitted = []


def fake_server(folder):
    return Server(FakePbs(folder), folder)


def install(*arguments):
    command = [DEPLOY / "install.sh", "--lastlap", LASTLAP, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@contextmanager
def live_server(folder, cores=CORES):
    """Takes over an idle server of one node, and puts its settings back afterwards."""
    user = os.environ.get("LASTLAP_TEST_PBS")
    if not user:
        pytest.skip("LASTLAP_TEST_PBS does not name the account that submits to a scratch PBS")
    assert os.geteuid() == 0 and shutil.which("qmgr"), "this needs root, and PBS on PATH"
    # Test files run side by side, and there is one server.
    with open(shutil.which("qmgr")) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield from _borrowed(folder, cores, user)


def _borrowed(folder, cores, user):
    programs = pbs_programs(60, os.environ)
    site = PbsCommands(programs).site()
    assert len(site.vnodes) == 1 and not PbsCommands(programs).queue().records, "PBS is in use"
    ((node, settings),) = site.vnodes.items()
    server = Server(programs, folder, user)
    server.qmgr("create queue urgent queue_type=e,enabled=true,started=true,Priority=150")
    try:
        server.qmgr("set server job_history_enable=true")
        server.qmgr(f"set node {node} resources_available.ncpus={cores}")
        install(folder)
        yield server
    finally:
        server.qmgr("set server scheduling=true")
        server.clear()
        install("--remove")
        server.qmgr(f"set server job_history_enable={site.server.get('job_history_enable', 0)}")
        cores = settings["resources_available.ncpus"]
        server.qmgr(f"set node {node} resources_available.ncpus={cores}")
        server.qmgr("delete queue urgent")
