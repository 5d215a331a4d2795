"""A real controller and hook on real sockets, over a queue in memory, with the CLI in-process."""

import io
import json
import os
import secrets
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import pytest

from lastlap.admin.next_action import NextActions
from lastlap.cli import main
from lastlap.cli.common import client
from lastlap.cli.setup import doctor
from lastlap.core.config import load_config
from lastlap.core.keys import load_credentials
from lastlap.core.machine import Machine
from lastlap.core.users import user_name
from lastlap.core.wire.admin import AskExplanation, AskModels, Explanation, ModelsStatus
from lastlap.core.wire.client import Client
from lastlap.core.wire.hook import AskForecasts, Forecasts, SnapshotChunk, Synced
from lastlap.core.wire.node import Report
from lastlap.daemon.controller.service import open_controller
from lastlap.daemon.node import owner_socket
from lastlap.plugin.hook.cycle import Hook
from tests.daemon.controller.site import windows_of
from tests.paced import paced
from tests.plugin.stage import MemoryScheduler, wait_for

HOSTILE = '=</td><script>document.title="owned"</script><img src=x onerror=alert(1)>\x1b[2J\u202e'

#: Makes a job that of whoever runs the tests.
MINE = {"user": user_name(os.getuid()), "uid": os.getuid()}


class Result(NamedTuple):
    status: int
    out: str
    err: str


def cli(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["lastlap", *map(str, arguments)]),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Result(ended.value.code, out.getvalue(), err.getvalue())


def initialised(folder, *options, settings=""):
    """The configuration's path. `settings` begin inside [extend]."""
    listen = f"ipc://@lastlap-test-{secrets.token_hex(8)}"
    done = cli("init", folder, "--scheduler=slurm", "--listen", listen, *options)
    assert done.status == 0, done.err
    path = folder / "lastlap.toml"
    text = path.read_text().replace("[controller]", '[controller]\nmetrics = ""')
    path.write_text(text + settings)
    return path


@contextmanager
def patience():
    """On a busy machine, a controller that runs may take longer to connect to than users wait."""
    with mock.patch.object(client, "CONNECT_S", 30), mock.patch.object(doctor, "CONNECT_S", 30):
        yield


class Rig(ExitStack):
    def __init__(self, folder, mode="act", settings=""):
        super().__init__()
        self.enter_context(patience())
        self.path = initialised(folder / "etc", "--mode", mode, settings=settings)
        self.config = load_config(self.path)
        self.controller = self.enter_context(open_controller(self.config))
        self.controller.dispatcher.site_policy = NextActions
        self.background(self.controller.run)
        self.queue = MemoryScheduler()
        self.node, self.admin = self._client("node"), self._client("admin")
        self._line = self._client("hook")
        self.hook = Hook(self.config, self.queue, self._line)

    def _client(self, role):
        credentials = load_credentials(self.config.keys, role)
        return self.enter_context(Client(self.config.address, credentials, 30))

    def background(self, serve):
        stop = threading.Event()
        thread = threading.Thread(target=serve, args=[stop])
        thread.start()
        self.callback(thread.join)
        self.callback(stop.set)

    def serve_owners(self, path, node=None):
        keys = load_credentials(self.config.keys, "node" if node else "login")
        self.enter_context(mock.patch.object(owner_socket, "_CONNECT_S", 30))
        served = owner_socket.OwnerSocket(path, self.config.address, keys, node)
        self.enter_context(served.serving())
        self.enter_context(mock.patch.dict(os.environ, LASTLAP_SOCKET=str(path)))
        return served

    def keep_cycling(self):
        def serve(stop):
            while not stop.wait(0.05):
                self.hook.cycle()

        self.background(serve)

    def cli(self, *arguments):
        return cli(*arguments, "--config", self.path)

    def ask(self, *arguments):
        done = self.cli(*arguments, "--json")
        assert done.status == 0, done.err
        return json.loads(done.out)

    def add(self, job_id, **fields):
        self.queue.now = time.time()
        self.queue.add(job_id, **fields)

    def start(self, job_id, length_s, share, limit_s=36_000.0, **fields):
        """A job that is that far through a paced run, and was forecast all the way."""
        self.add(job_id, limit_s=limit_s, elapsed_s=share * length_s, **fields)
        job = self.queue.jobs[job_id]
        # Past the hook, which would decide on it before its windows were in.
        self._line.ask(SnapshotChunk(read_at=time.time(), jobs=(job,)), Synced)
        for count, window in enumerate(windows_of(paced(length_s), job, job.start, share), 1):
            self.report(window)
            wait_for(lambda: self._windows(job_id) == count, pause_s=0.001)  # noqa: B023
            self._line.ask(AskForecasts(attempts=(job.attempt,)), Forecasts)

    def report(self, *windows, node="n1", ahead_s=0.0, absent=None):
        machine = Machine(arch="x86_64", cpu="Test processor")
        sent = {"node": node, "sent_at": time.time() + ahead_s, "absent": absent or {}}
        assert self.node.send(Report(windows=windows, machine=machine, **sent), wait_s=30)

    def end(self, job_id, state, **fields):
        self.queue.edit(job_id, state=state, end=time.time(), **fields)
        self.hook.cycle()

    def teach(self):
        for number, length_s in enumerate((1000, 2000, 3000)):
            self.start(f"{number + 1}", length_s, 1.0)
            self.end(f"{number + 1}", "completed")
        wait_for(
            lambda: self.admin.ask(AskModels(), ModelsStatus).learned == {"packer": 3}, pause_s=0.01
        )

    def _windows(self, job_id):
        return self.admin.ask(AskExplanation(job_id), Explanation).row.windows
