"""Runs a controller through hours of job turnover on a fast clock; fails if it keeps growing."""

import argparse
import os
import secrets
import sys
import tempfile
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path

import zmq

from benchmarks.load import HOLDER, PATIENCE_S, Cluster, Hook, Nodes
from benchmarks.meters import memory_mb
from lastlap.core.config import load_config
from lastlap.core.decisions import Decision
from lastlap.core.keys import create_keys, load_credentials
from lastlap.core.wire.client import Client
from lastlap.core.wire.hook import AppendDecisions, Entries
from lastlap.core.wire.node import Cadence
from lastlap.daemon.controller.service import open_controller

NODES, APPS, STRETCH = 20, 5, 40
STEP_S = 30
#: Jobs forecast in turn at each step, which fills the forecast's cache early in the soak.
ASKED = 6
#: Everything that is kept by age is pruned within the soak, but for history.
SETTINGS = 'scheduler = "slurm"\n[controller]\nbundles = ["bundle"]\nretention = "1h"\n'
#: The most that the second half may add to the memory, and to the database beside history.
GROWTH = 0.02, 0.1


class Soak(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.now = 1_800_000_000.0
        listen = f'listen = "ipc://@lastlap-soak-{secrets.token_hex(8)}"\n'
        (folder / "lastlap.toml").write_text(SETTINGS + listen)
        self.config = load_config(folder / "lastlap.toml")
        create_keys(self.config.keys)
        cluster = Cluster(NODES, APPS, self.now, STRETCH)
        cluster.write_bundle(folder / "bundle")
        self.controller = self.enter_context(open_controller(self.config, lambda: self.now))
        self._client = self._connect("hook")
        self._hook = Hook(cluster, self._ask)
        self._clients = {name: self._connect("node") for name in cluster.nodes}
        self._nodes = Nodes(cluster, self._clients, self.now)
        self._slots = cycle(cluster.slots)
        self.ended = 0

    def step(self):
        self.now += STEP_S
        self._nodes.send_until(self.now, lambda: self.now, PATIENCE_S)
        while not self.controller.turn(0.002):
            pass
        # Left unread, these would pile up in this process and pass for the controller's.
        for client in self._clients.values():
            while client.receive(Cadence):
                pass
        self._hook.tell(self.now)
        near, nearing = self._hook.near(self.now)
        list(self._hook.forecasts(near + nearing, near=True))
        list(self._hook.forecasts(self._hook.attempts(islice(self._slots, ASKED))))
        decisions = [
            Decision(time=self.now, job=job.id, attempt=job.attempt, action="leave", reason="So.")
            for job in self._hook.ended
        ]
        self._ask(AppendDecisions(holder=HOLDER, decisions=decisions), Entries)
        self.ended += len(decisions)

    def sizes_mb(self):
        """The process, the database's file, and the part of that which is history."""
        db = self.controller.db
        (history,) = db.execute(
            "SELECT sum(pgsize) FROM dbstat WHERE name LIKE 'past_%'"
        ).fetchone()
        (whole,) = db.execute("SELECT * FROM pragma_page_count, pragma_page_size").fetchall()
        return memory_mb(os.getpid(), "VmRSS"), whole[0] * whole[1] / 1e6, history / 1e6

    def _connect(self, role):
        client = Client(self.config.address, load_credentials(self.config.keys, role))
        while not client.socket.poll(0, zmq.POLLOUT):
            self.controller.turn(0.002)
        return self.enter_context(client)

    def _ask(self, request, kind):
        self._client.send(request, 1)
        while (answer := self._client.receive(kind, serial=1)) is None:
            self.controller.turn(0.001)
        return answer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=int, default=4)
    hours = parser.parse_args().hours
    print("hour  jobs ended  memory MB  database MB  of which history")
    with tempfile.TemporaryDirectory() as folder, Soak(Path(folder)) as soak:
        sizes = []
        for hour in range(1, hours + 1):
            for _ in range(3600 // STEP_S):
                soak.step()
            memory, database, history = soak.sizes_mb()
            sizes.append((memory, database - history))
            print(
                f"{hour:4}{soak.ended:12}{memory:11.1f}{database:13.1f}{history:18.2f}", flush=True
            )
        print("windows:", dict(soak.controller.dispatcher.joiner.counts))
    for name, half, end, most in zip(
        ("memory", "the database"), sizes[hours // 2 - 1], sizes[-1], GROWTH, strict=True
    ):
        if end > half * (1 + most):
            sys.exit(f"{name} grew by {end / half - 1:.0%} in the second half")


if __name__ == "__main__":
    main()
