"""The contract that every adapter meets, on the fake and on a real server."""

import subprocess
from contextlib import contextmanager

import pytest

from tests.plugin.contract import SchedulerContract
from tests.plugin.stage import wait_for


class Site:
    # qsub refuses spaces and quotes. These are the ones that its JSON takes for something else.
    odd_names = ("nan", "123", "007", "1e5", "1.50", "true", "null", "a+b_c.d")

    def __init__(self, server):
        self.server = server

    def submit(self, limit_s, name="job", held=False):
        if held:
            return self.server.submit(f"walltime={limit_s}", options=("-h", "-N", name))
        return self.server.start(f"walltime={limit_s}", options=("-N", name))

    def set_limit(self, job_id, limit_s):
        self.server.run("qalter", "-l", f"walltime={limit_s}", job_id)

    def shown(self, job_id):
        return self.server.programs.output("qstat", "-f", "-F", "json", job_id)

    def requeue(self, job_id):
        self.server.run("qrerun", job_id)

    def suspend(self, job_id):
        self.server.run("qsig", "-s", "suspend", job_id)

    def cancel(self, job_id):
        self.server.run("qdel", job_id)

    @contextmanager
    def outage(self):
        programs = self.server.programs
        if not self.server.user:
            programs.server_up = False
            yield
            programs.server_up = True
            return
        self.server.run("qterm", "-t", "quick")
        try:
            wait_for(lambda: programs.run("qstat", "-B").status)
            yield
        finally:
            # It refuses to start until the old one has let go of its database.
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            wait_for(lambda: subprocess.run(["pbs_server"], **quiet).returncode == 0, pause_s=2)
            wait_for(lambda: "state = free" in programs.run("pbsnodes", "-a").out)


@pytest.fixture
def scheduler(pbs):
    return pbs.adapter


@pytest.fixture
def site(pbs):
    return Site(pbs)


class TestPbs(SchedulerContract):
    pass
