"""Puts a real controller under a large cluster's load on loopback, beside a bare ZeroMQ socket."""

import argparse
import multiprocessing
import re
import resource
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zmq

from benchmarks.load import BACK_S, PATIENCE_S, RUNS, Cluster, FirstReleaseNode, Hook, Node, Nodes
from benchmarks.meters import cpu_s, memory_mb, waited_s, written_mb
from lastlap.core.clock import steady_time
from lastlap.core.config import load_config
from lastlap.core.keys import create_keys, load_credentials, read_key
from lastlap.core.wire.admin import AskJobs, AskStatus, JobRows, Status
from lastlap.core.wire.client import Client
from lastlap.core.wire.node import Report
from lastlap.daemon.controller.dispatch import Dispatcher
from lastlap.daemon.controller.monitoring import MEASURE_S
from lastlap.daemon.controller.store.database import open_database
from lastlap.forecast.sources.pace.runs import PaceRun
from lastlap.forecast.thinning import PAST
from lastlap.plugin.hook.journal_client import batched

NODES_PER_MODEL = 20
#: Each connection takes two descriptors of the process that plays its node.
NODES_PER_PROCESS = 4000
#: ZeroMQ uses two blocks of 256 messages in turn.
QUEUE_SLOTS = 512


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def prepare(folder, cluster, now):
    """Leaves the state of a controller that has been watching this cluster for hours."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "lastlap.toml").write_text(
        'scheduler = "slurm"\nextend.early = true\n[controller]\nbundles = ["bundle"]\n'
        f'listen = "127.0.0.1:{free_port()}"\nmetrics = "127.0.0.1:{free_port()}"\n'
    )
    config = load_config(folder / "lastlap.toml")
    create_keys(config.keys)
    cluster.write_bundle(folder / "bundle")
    summary = cache(lambda recording: PaceRun.of(recording.trace))
    with open_database(config.state) as db:
        dispatcher = Dispatcher(config, db, lambda *_: None)
        for slot in {slot.user: slot for slot in cluster.slots}.values():
            for turn, recording in enumerate(cluster.apps[slot.app][:RUNS], 1):
                dispatcher.pace_runs.learn(slot.app, slot.user, summary(recording), now)
                dispatcher.history.observe(cluster.job(slot, -turn, now))
        Hook(cluster, lambda request, _: dispatcher.answer(request, now)).tell(now)
        for slot in cluster.slots:
            age_s = now - slot.start(0)
            newest_s = age_s - BACK_S
            past_s = np.linspace(0, newest_s[0] * (1 - (1 + slot.number % 97) / 3000), PAST + 1)
            halves_s = np.array_split(np.unique(np.append(past_s, newest_s)), 2)
            windows = [cluster.window(slot, 0, ages_s) for ages_s in halves_s]
            for node in slot.nodes:
                report = Report(node=node, sent_at=now, windows=windows, machine=cluster.machine)
                dispatcher.joiner.take(report, b"", now)
                dispatcher.joiner.work(now, len(windows))
    (folder / "epoch").write_text(str(now))


def run_nodes(cluster, kind, names, config, clock, sent, barrier, heartbeat):
    """One process's share of the nodes, each on a connection of its own."""
    zmq.Context.instance().max_sockets = len(names)
    credentials = load_credentials(config.keys, "node")
    clients = {name: Client(config.address, credentials) for name in names}
    for client in clients.values():
        client.socket.poll(None, zmq.POLLOUT)
    nodes = Nodes(cluster, clients, cluster.epoch, kind)
    # Once to say that all are connected, and once for the word to begin.
    barrier.wait()
    barrier.wait()
    while True:
        nodes.send_until(clock(), clock)
        sent[:] = nodes.windows, nodes.near, nodes.unsent, nodes.reports
        if heartbeat.acquire(timeout=0.001):
            for name, client in clients.items():
                client.send(Report(node=name, sent_at=clock()), wait_s=PATIENCE_S)
            barrier.wait()


def receive(config):
    """The floor: decrypts each message and throws it away."""
    router = zmq.Context().socket(zmq.ROUTER)
    router.curve_server = True
    router.curve_secretkey = read_key(config.keys / "controller.secret")
    router.backlog = 4096
    router.bind(f"tcp://{config.address}")
    while True:
        while router.poll(0):
            router.recv(copy=False)
            router.recv(copy=False)
        time.sleep(0.02)


class Spent(NamedTuple):
    wall_s: float
    cpu_s: float
    waited_s: float
    written_mb: float
    windows: int
    near: int
    unsent: int
    reports: int

    def speed(self, each_second=np.inf):
        """Of the windows sent, or of so many each second if that is fewer."""
        windows = min(self.windows - self.unsent, each_second * self.wall_s)
        return (
            f"{windows / self.cpu_s:,.0f} windows a CPU-second, "
            f"{self.cpu_s / self.wall_s:.0%} of a core"
        )


class Trial(ExitStack):
    def __init__(self, folder, cluster, kind=Node):
        super().__init__()
        self._kind = kind
        self.cluster, self.path = cluster, folder / "lastlap.toml"
        self.config = load_config(self.path)
        self._sent, self._heartbeats = [], []
        self._behind_s = multiprocessing.RawValue("d")

    def clock(self):
        """The cluster goes on from where its state was prepared; its clocks are simply behind."""
        return steady_time() - self._behind_s.value

    def fork(self, work, *arguments):
        process = multiprocessing.get_context("fork").Process(target=work, args=arguments)
        process.start()
        self.callback(process.join)
        self.callback(process.kill)
        return process

    def ask_as(self, role):
        credentials = load_credentials(self.config.keys, role)
        return self.enter_context(Client(self.config.address, credentials, PATIENCE_S)).ask

    def start(self):
        began = time.monotonic()
        command = [sys.executable, "-m", "lastlap", "controller", "--config", self.path]
        self.controller = self.enter_context(subprocess.Popen(command))
        self.callback(self.controller.kill)
        self.admin, self.hook = self.ask_as("admin"), Hook(self.cluster, self.ask_as("hook"))
        self.admin(AskStatus(), Status)
        spent_s = cpu_s(self.controller.pid)
        show("restart", f"{time.monotonic() - began:.1f} s, of which {spent_s:.1f} CPU-seconds")

        names = self.cluster.nodes
        shares = [
            names[at : at + NODES_PER_PROCESS] for at in range(0, len(names), NODES_PER_PROCESS)
        ]
        self._barrier = multiprocessing.Barrier(len(shares) + 1)
        for share in shares:
            self._sent.append(multiprocessing.RawArray("q", 4))
            self._heartbeats.append(multiprocessing.Semaphore(0))
            shared = (self._sent[-1], self._barrier, self._heartbeats[-1])
            self.fork(run_nodes, self.cluster, self._kind, share, self.config, self.clock, *shared)
        self.hook.tell(self.cluster.epoch)
        near, nearing = self.hook.near(self.cluster.epoch)
        list(self.hook.forecasts(near + nearing, near=True))
        self._barrier.wait(600)
        spent_s = cpu_s(self.controller.pid) - spent_s
        show("connections, queue and forecasts", f"{spent_s:.1f} CPU-seconds")

    def begin(self):
        self._behind_s.value = steady_time() - self.cluster.epoch
        self._barrier.wait(600)
        self.hook.tell(self.clock())

    def spent(self, pid, work):
        def meters():
            sent = map(sum, zip(*self._sent, strict=True))
            return time.monotonic(), cpu_s(pid), waited_s(pid), written_mb(pid), *sent

        before = meters()
        work()
        return Spent(*np.subtract(meters(), before))

    def cycle(self, every_s, for_s):
        """The cost, and each near forecast with its age on arrival and once all are in."""
        answers = []

        def work():
            began = self.clock()
            told_at = -np.inf
            while (now := self.clock()) < began + for_s - every_s / 2:
                if whole := now - told_at > self.config.hook.cycle - 0.5:
                    self.hook.tell(told_at := now)
                near, nearing = self.hook.near(now)
                asked_at, taken = self.clock(), []
                for batch in self.hook.forecasts(near, near=True):
                    taken += ((f, asked_at - f.data_age_s, self.clock()) for f in batch)
                    asked_at = self.clock()
                answers.extend((f, came - read, asked_at - read) for f, read, came in taken)
                if whole:
                    list(self.hook.forecasts(nearing, near=True))
                    list(self.hook.forecasts(self.hook.queue_head() + self.hook.early()))
                time.sleep(max(now + every_s - self.clock(), 0))

        return self.spent(self.controller.pid, work), answers

    def peak(self):
        return f"{memory_mb(self.controller.pid):,.0f} MB"

    def counts(self):
        """Windows by their fate, the age of forecasts, and when the controller measured them."""
        time.sleep(MEASURE_S)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.config.controller.metrics}/metrics") as answer:
            text = answer.read().decode()
        found = re.findall(r'windows_total\{fate="(\w+)"\} (\S+)', text)
        found += re.findall(r"(?m)^lastlap_(forecast_age|measured)_\w+ (\S+)", text)
        return Counter({name: float(count) for name, count in found})

    def send_heartbeats(self, rounds, pause_s):
        """Extra heartbeats from every node; with no pause, faster than the controller reads."""
        for count in range(rounds):
            if count % 32 == 0:
                self.hook.tell(self.clock())
            for heartbeat in self._heartbeats:
                heartbeat.release()
            self._barrier.wait(600)
            time.sleep(pause_s)
        self.admin(AskStatus(), Status)

    def listing(self):
        pages_s, after = [], 0
        while after is not None:
            began = time.monotonic()
            after = self.admin(AskJobs(after=after), JobRows).more_after
            pages_s.append(time.monotonic() - began)
        return f"{sum(pages_s):.1f} s, in pages of {max(pages_s):.2f} s at most"

    def bare(self, for_s):
        self.controller.kill()
        self.controller.wait()
        pid = self.fork(receive, self.config).pid
        while self.spent(pid, partial(time.sleep, 2)).unsent:
            pass
        return self.spent(pid, partial(time.sleep, for_s))


def show(what, figures):
    print(f"  {what:38}{figures}", flush=True)


def phase(trial, what, every_s, for_s):
    """Only the windows that were joined to a job count."""
    before = trial.counts()
    spent, answers = trial.cycle(every_s, for_s)
    counts = trial.counts()
    age = max(each.pop("forecast_age") for each in (before, counts))
    counts.subtract(before)
    span_s = counts.pop("measured")
    near = spent.near / spent.windows
    show(what, spent.speed(counts["joined"] / span_s))
    show("  kept waiting for a core", f"{spent.waited_s / spent.wall_s:.0%} of the time")
    show("  written", f"{spent.written_mb / spent.wall_s:.1f} MB a second")
    rate = f"{spent.windows / spent.wall_s:,.0f} windows a second"
    rate += f" in {spent.reports / spent.wall_s:,.0f} reports"
    show("  load", f"{rate}, {near:.1%} near a decision, {spent.unsent:.0f} unsent")
    show("  windows", ", ".join(f"{count:,.0f} {fate}" for fate, count in counts.items()))
    show("  of the near windows", f"{len(answers) / spent.near:.0%} forecast")
    show("  age of any job's forecast", f"99% within {age:.1%} of its limit")
    return answers


def measure(trial, seconds, brief):
    trial.start()
    trial.begin()
    answers = phase(trial, "a forecast in each cycle", trial.config.hook.cycle, seconds)
    _, *both = zip(*answers, strict=True)
    for what, ages_s in zip(("age of a near forecast", "  once all are in"), both, strict=True):
        show(what, "median {:.2f} s, 99% {:.2f} s".format(*np.percentile(ages_s, [50, 99])))
    for source in ("last phase", "pace"):
        heard = [any(s.answered for s in f.sources if s.source == source) for f, *_ in answers]
        show(f"  {source} answered in", f"{statistics.fmean(heard):.0%} of {len(answers)}")
    show("peak memory so far", trial.peak())
    if brief:
        return
    phase(trial, "a forecast each second", 1.0, 15)
    for slots in batched(trial.cluster.slots, 2000):
        trial.hook.tell(trial.clock())
        list(trial.hook.forecasts(trial.hook.attempts(slots)))
    show("listing every job", trial.listing())
    show("  with every job forecast", trial.peak())
    # ZeroMQ touches a queue's memory only as it is used, which takes half an hour's messages.
    trial.send_heartbeats(QUEUE_SLOTS, 0.4)
    show("  and every connection's queue used", trial.peak())
    trial.send_heartbeats(100, 0)
    show("  and after a flood from every node", trial.peak())
    show("bare ZeroMQ", trial.bare(10).speed())


@contextmanager
def prepared(nodes, kept):
    """A folder with the controller's state, and the cluster that it has been watching."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source = kept / str(nodes) if kept else folder
        ready = (source / "epoch").exists()
        epoch = float((source / "epoch").read_text()) if ready else steady_time()
        cluster = Cluster(nodes, max(nodes // NODES_PER_MODEL, 1), epoch)
        if not ready:
            prepare(source, cluster, epoch)
        if kept:
            shutil.copytree(source, folder, dirs_exist_ok=True)
        yield folder, cluster


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="*", default=[1000, 10_000])
    parser.add_argument("--seconds", type=float, default=60, help="of load at the default cycle")
    parser.add_argument("--brief", action="store_true", help="measure that alone")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the state between runs")
    parser.add_argument("--old-nodes", action="store_true", help="play the first release's nodes")
    options = parser.parse_args()
    kind = FirstReleaseNode if options.old_nodes else Node
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for nodes in options.nodes:
        if most < max(nodes, 2 * min(nodes, NODES_PER_PROCESS)) + 100:
            sys.exit(f"{nodes} connections need a higher `ulimit -Hn` than {most}")
        with (
            prepared(nodes, options.keep) as (folder, cluster),
            Trial(folder, cluster, kind) as trial,
        ):
            jobs, models = len(cluster.slots), len(cluster.apps)
            print(f"{nodes:,} connections, {jobs:,} running and as many waiting, {models} models")
            if options.seconds:
                measure(trial, options.seconds, options.brief)


if __name__ == "__main__":
    main()
