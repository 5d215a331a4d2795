"""A controller and a node daemon as processes that can be killed, and a real hook."""

import os
import secrets
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

from lastlap.core.config import load_config
from lastlap.core.errors import LastlapError
from lastlap.core.keys import create_keys, load_credentials
from lastlap.core.wire import admin
from lastlap.core.wire.client import Client
from lastlap.core.wire.hook import Entries
from lastlap.plugin.hook.cycle import Hook
from tests.plugin.stage import MemoryScheduler, wait_for

#: It takes five minutes over its input, and next to no CPU.
_READER = """
import sys, time
with open(sys.argv[1], "rb", buffering=0) as file:
    while file.read(1 << 16):
        time.sleep(0.3)
"""
_NODE = """
import os, sys, threading, types, pathlib
from lastlap.core.config import load_config
from lastlap.daemon.node.finders.base import FoundJob
from lastlap.daemon.node.service import NodeDaemon
finder = types.SimpleNamespace(find=lambda: [FoundJob("1", os.getuid(), (int(sys.argv[2]),))])
NodeDaemon(load_config(pathlib.Path(sys.argv[1])), "n1", finder).run(threading.Event())
"""


class Cluster(ExitStack):
    def __init__(self, folder, listen=None):
        super().__init__()
        self.folder, self.path, self.log = folder, folder / "lastlap.toml", folder / "log"
        listen = listen or f"ipc://@lastlap-test-{secrets.token_hex(8)}"
        self.path.write_text(
            f'scheduler = "slurm"\n[node]\ncruise = 0\n[extend]\nmode = "act"\n'
            'on_unknown = "grace"\n[controller]\nmetrics = ""\n'
            f'listen = "{listen}"\n'
        )
        self.config = load_config(self.path)
        create_keys(self.config.keys)
        self.queue = MemoryScheduler()
        self.queue.now = time.time()
        self.hook = Hook(self.config, self.queue, self.dial("hook"), lambda: self.queue.now)
        self._admin = self.dial("admin")

    def dial(self, role, timeout_s=2.0):
        credentials = load_credentials(self.config.keys, role)
        return self.enter_context(Client(self.config.address, credentials, timeout_s))

    def spawn(self, *command, **options):
        with self.log.open("a") as log:
            process = self.enter_context(subprocess.Popen(command, stderr=log, **options))
        self.callback(process.kill)
        return process

    def start_controller(self, *launcher, **options):
        command = (sys.executable, "-m", "lastlap", "controller", "--config", self.path)
        self.controller = self.spawn(*launcher, *command, **options)
        self.ask(admin.AskStatus(), admin.Status)

    def kill_controller(self):
        self.controller.kill()
        self.controller.wait()

    def start_job(self):
        """A real process, which the queue knows as job 1."""
        with (self.folder / "input").open("wb") as file:
            file.truncate(1000 << 16)
        self.queue.now = time.time()
        self.queue.add("1", elapsed_s=0.0, uid=os.getuid())
        self.job = self.spawn(sys.executable, "-c", _READER, self.folder / "input")
        self.cycle()

    def start_node(self, *launcher, **options):
        command = (sys.executable, "-c", _NODE, self.path, str(self.job.pid))
        self.node = self.spawn(*launcher, *command, **options)

    def patiently(self, attempt):
        def once():
            assert self.controller.poll() is None, self.log.read_text()
            with suppress(LastlapError):
                return [attempt()]
            return None

        return wait_for(once, 120, pause_s=0.05)[0]

    def cycle(self):
        return self.patiently(self.hook.cycle)

    def ask(self, request, kind):
        return self.patiently(lambda: self._admin.ask(request, kind))

    def decisions(self):
        return self.ask(admin.AskDecisions(limit=10**6), Entries).decisions

    def drawn_core_s(self):
        drawn = self.ask(admin.AskBudgets(86400), admin.Budgets).drawn
        return sum(each.core_s for each in drawn if each.payer == "user")

    def explain(self):
        return self.ask(admin.AskExplanation("1"), admin.Explanation)

    def await_fresh_forecast(self):
        """One that pace has a part in, from readings that are yet to be taken."""
        since = time.monotonic()

        def fresh():
            forecast = self.explain().forecast
            paced = any(each.source == "pace" and each.answered for each in forecast.sources)
            return paced and forecast.data_age_s < time.monotonic() - since - 1

        wait_for(fresh, 120)
