import gc
import math
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from itertools import pairwise

import pytest

from lastlap.core.config import load_config
from lastlap.core.errors import LastlapError
from lastlap.core.wire.client import Client
from lastlap.core.wire.node import Cadence
from lastlap.daemon.node import cadence, outbox
from lastlap.daemon.node.finders.base import FoundJob
from lastlap.daemon.node.inspection import owner_thread
from lastlap.daemon.node.inspection.processes import ProcessInspection
from lastlap.daemon.node.mica import Bursts
from lastlap.daemon.node.procfs import proc
from lastlap.daemon.node.service import NodeDaemon
from tests.daemon.node.jobs import (
    NOBODY,
    NODE,
    await_end,
    finish,
    in_user_namespace,
    map_every_user,
    needs_root,
    proceed,
    python,
    task_of,
)
from tests.daemon.node.listener import Listener, last, until

QUICK = 'scan = "0.02s"\nsample_share = 0.0\n'


class Listed:
    """A finder that finds what the test says."""

    def __init__(self):
        self.jobs = {}
        self.error = None
        self.calls = 0

    def add(self, key, process, **details):
        self.jobs = self.jobs | {key: FoundJob(key, os.geteuid(), (process.pid,), **details)}

    def find(self):
        self.calls += 1
        if self.error:
            raise self.error
        return list(self.jobs.values())


@contextmanager
def running(folder, settings=QUICK):
    finder, stop = Listed(), threading.Event()
    with closing(Listener(folder, node=settings)) as controller:
        daemon = NodeDaemon(load_config(controller.config), NODE, finder)
        thread = threading.Thread(target=daemon.run, args=[stop])
        thread.start()
        try:
            controller.until(lambda: controller.reports)
            yield controller, finder, daemon
        finally:
            stop.set()
            thread.join()


def start_command(processes, controller, folder, launcher=()):
    command = [*launcher, sys.executable, "-m", "lastlap", "node", "--name", NODE, "--config"]
    env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf")}
    controller.reports.clear()
    daemon = processes.start([*command, controller.config], env=env)
    controller.until(lambda: any(report.machine for report in controller.reports))
    return daemon


def test_a_heartbeat_describes_the_machine(folder):
    with running(folder) as (controller, _, _):
        assert controller.reports[0].machine.cores == os.cpu_count()


def test_continuous_windows_join_up_and_end_with_the_totals(folder, processes, monkeypatch):
    # One garbage collection of a large test run, on the watch's thread, would earn it a pause.
    monkeypatch.setattr(cadence, "MAX_DUTY", math.inf)
    with running(folder, QUICK + 'cruise = "0s"') as (controller, finder, _):
        job = processes.start(["sh", "-c", "read _; head -c 5000 /dev/zero >/dev/null"])
        finder.add("7", job, app="named")
        controller.until(lambda: len(controller.windows()) >= 2)
        finish(job)
        final = controller.final("7")
        calls = finder.calls
        controller.until(lambda: finder.calls > calls + 5)
    windows = controller.windows()
    assert [len(window.ages_s) for window in windows[:-1]] == [6] * (len(windows) - 1)
    assert all(a.ages_s[-1] == b.ages_s[0] for a, b in pairwise(windows))
    assert [window for window in windows if window.final] == [final] == windows[-1:]
    assert (final.app, last(final)["write-bytes"]) == ("named", 5000)


def test_a_cruising_job_is_sampled_when_asked_and_ends_at_once(folder, processes, monkeypatch):
    monkeypatch.setattr(cadence, "_YOUNG_SHARE", 1e6)
    with running(folder, QUICK + 'cruise = "1h"') as (controller, finder, _):
        asked, other = processes.start(["cat"]), processes.start(["cat"])
        finder.add("asked", asked)
        finder.add("other", other)
        controller.until(lambda: len(controller.windows()) == 2)
        controller.tell(Cadence(keys=("asked", "unknown"), for_s=3600))
        controller.until(lambda: len(controller.windows("asked")) >= 3)
        assert len(controller.windows("other")) == 1
        finish(other)
        assert controller.final("other").app == "cat"


def on_nodes(processes, count):
    return processes.start(["cat"], env={"PATH": os.defpath, "SLURM_JOB_NUM_NODES": count})


@pytest.mark.parametrize("nodes", ["1", "4", ""])
def test_only_a_job_on_one_node_takes_its_nodes_times(folder, processes, monkeypatch, nodes):
    moved = set()
    monkeypatch.setattr(cadence, "_YOUNG_SHARE", 1e6)
    monkeypatch.setattr(cadence, "hold_s", lambda *_: moved.add("held") or 0.0)
    monkeypatch.setattr(cadence, "common_start", lambda now, *_: moved.add("begun") or now)
    with running(folder, QUICK + 'cruise = "1.5s"') as (controller, finder, _):
        finder.add("a", on_nodes(processes, nodes))
        controller.until(lambda: len(controller.windows()) >= 2)
    assert moved == ({"held", "begun"} if nodes == "1" else set())


def test_a_last_window_is_sent_however_often_the_daemon_is_woken(folder, processes, monkeypatch):
    monkeypatch.setattr(outbox, "HEARTBEAT_S", 3600.0)
    with running(folder) as (controller, finder, daemon):
        find = finder.find
        finder.find = lambda: daemon.wake() or time.sleep(0.01) or find()
        finder.add("a", job := processes.start(["cat"]))
        controller.until(controller.windows)
        finish(job)
        assert controller.final("a").app == "cat"


def test_windows_wait_for_each_other_until_a_decision_is_near(folder, processes, monkeypatch):
    holds = []
    monkeypatch.setattr(cadence, "hold_s", lambda *_: holds.append(1) or 3600.0)
    monkeypatch.setattr(outbox, "HEARTBEAT_S", 3600.0)
    with running(folder, QUICK + 'cruise = "0s"') as (controller, finder, _):
        for key in "ab":
            finder.add(key, on_nodes(processes, "1"))
        controller.until(lambda: len(holds) >= 4)
        assert not controller.windows()
        controller.tell(Cadence(keys=("a",), for_s=3600))
        first = controller.until(lambda: [r for r in controller.reports if r.windows])[0]
        assert {window.key for window in first.windows} == {"a", "b"}
        sent = len(controller.windows("a"))
        controller.until(lambda: len(controller.windows("a")) > sent)


def test_a_daemon_that_stops_sends_the_windows_that_it_held(folder, processes, monkeypatch):
    monkeypatch.setattr(cadence, "hold_s", lambda *_: 3600.0)
    monkeypatch.setattr(outbox, "HEARTBEAT_S", 3600.0)
    sent = []
    with running(folder, QUICK) as (controller, finder, daemon):
        finder.add("a", on_nodes(processes, "1"))
        controller.until(lambda: len(daemon._outbox))
        monkeypatch.setattr(Client, "send", lambda _, report: sent.extend(report.windows) or True)
    assert {window.key for window in sent} == {"a"}


def test_a_job_whose_files_are_costly_to_look_at_gets_fewer_windows(folder, processes, monkeypatch):
    def costly_look(self, *request, look=ProcessInspection.look):
        end = time.thread_time() + 0.03
        while time.thread_time() < end:
            pass
        return look(self, *request)

    monkeypatch.setattr(ProcessInspection, "look", costly_look)
    monkeypatch.setattr(ProcessInspection, "quick_look", lambda *_: None)
    monkeypatch.setattr(owner_thread, "PATIENCE_S", 60)
    with running(folder, QUICK + 'cruise = "0s"') as (controller, finder, _):
        finder.add("7", processes.start(["cat"]))
        controller.until(lambda: len(controller.windows()) >= 2)
    first, second, *_ = controller.windows()
    assert second.ages_s[0] - first.ages_s[0] > 0.9 * 6 * 0.03 / cadence.MAX_DUTY
    assert second.ages_s[0] > first.ages_s[-1]


def test_a_job_that_comes_back_is_watched_anew(folder, processes):
    with running(folder) as (controller, finder, _):
        for count in (1, 2):
            job = processes.start(["cat"])
            finish(job)
            finder.add("7", job)
            controller.until(lambda n=count: len(controller.windows()) == n)
    assert all(window.final for window in controller.windows())


def test_a_job_with_a_cgroup_lasts_until_that_goes(folder, processes):
    with running(folder, 'scan = "1h"\ncruise = "0s"') as (controller, finder, daemon):
        job = processes.start(["cat"])
        finder.add("7", job, cgroup=folder)
        daemon.wake()
        controller.until(controller.windows)
        finish(job)
        controller.until(lambda: last(controller.windows()[-1])["processes"] == 0)
        assert not any(window.final for window in controller.windows())
        finder.jobs = {}
        daemon.wake()
        assert last(controller.final("7"))["processes"] == 1


def test_a_failed_search_ends_no_job(folder, processes):
    with running(folder, QUICK + 'cruise = "0s"') as (controller, finder, _):
        finder.add("7", processes.start(["cat"]))
        controller.until(controller.windows)
        finder.error = LastlapError("the spool is unreadable")
        controller.until(lambda: len(controller.windows()) >= 2)
        assert not any(window.final for window in controller.windows())
        finder.jobs, finder.error = {}, None
        controller.final("7")


def test_a_restarted_daemon_says_when_it_found_the_job(folder, processes):
    job, found = processes.start(["cat"]), []
    for name in "ab":
        (folder / name).mkdir()
        with running(folder / name) as (controller, finder, _):
            finder.add("7", job)
            found.append(controller.until(controller.windows)[0])
    assert found[0].began == found[1].began
    assert found[0].found_s <= found[0].ages_s[-1] < found[1].found_s


def test_a_job_that_opts_out_is_not_reported(folder, processes):
    with running(folder) as (controller, finder, _):
        for key, wish in {"private": "off", "open": ""}.items():
            job = processes.start(["cat"], env=os.environ | {"LASTLAP_WATCH": wish})
            proceed(job)
            finder.add(key, job)
        controller.until(lambda: len(controller.windows("open")) >= 2)
    assert not controller.windows("private")


@pytest.mark.footprint
def test_a_thousand_short_jobs_leak_nothing(folder, processes):
    def held():
        gc.collect()
        return len(os.listdir("/proc/self/fd")), threading.active_count()

    with running(folder) as (controller, finder, daemon):
        idle, spare, blocks = held(), daemon._budget.left, []
        for batch in range(20):
            keys = [f"{batch}.{n}" for n in range(50)]
            for key in keys:
                finder.add(key, processes.start(["cat"]))
            until(lambda keys=keys: all(key in daemon._watches for key in keys))
            processes.close()
            controller.until(lambda: sum(w.final for w in controller.windows()) == 50)
            finder.jobs = {}
            controller.reports.clear()
            if batch in (3, 19):
                until(lambda: not daemon._watches and not daemon._leaving)
                until(lambda: all(now <= then for now, then in zip(held(), idle, strict=True)))
                blocks.append(sys.getallocatedblocks())
        assert daemon._budget.left == spare
    # One object kept for each job would make 800.
    assert blocks[1] - blocks[0] < 400


@pytest.mark.footprint
def test_the_command_finds_a_job_when_woken_and_loads_no_ml_library(folder, processes):
    with closing(Listener(folder, node='scan = "1h"')) as controller:
        daemon = start_command(processes, controller, folder)
        processes.stepd("41.batch", ["cat"])
        daemon.send_signal(signal.SIGUSR1)
        assert controller.until(lambda: controller.windows("41"))[0].app == "cat"
        with open(f"/proc/{daemon.pid}/maps") as maps:
            assert not re.findall("numpy|onnx|_hashlib", maps.read())
        daemon.terminate()
        assert daemon.wait() == 0


@needs_root
@pytest.mark.parametrize("namespace", [False, True])
def test_a_daemon_with_capabilities_lends_none_to_a_job(folder, processes, namespace):
    for name, mode, size in (("open", 0o644, 100), ("secret", 0o600, 2000)):
        (folder / name).write_bytes(bytes(size))
        (folder / name).chmod(mode)
        os.utime(folder / name, (1e9, 1e9))
    powers = "+dac_read_search,+sys_ptrace,+setuid,+setgid"
    launcher = ["setpriv", "--reuid=65533", f"--inh-caps={powers}", f"--ambient-caps={powers}"]
    if subprocess.run([*launcher, "true"]).returncode:
        pytest.skip("root lacks some of these capabilities here")
    as_nobody = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    command = [*as_nobody, "sh", "-c", "echo; read _", "open", "secret"]
    if namespace:
        job = processes.stepd("8.batch", in_user_namespace(command))
        map_every_user(job, task_of(job))
    else:
        job = processes.stepd("8.batch", command)
    job.stdout.readline()
    with closing(Listener(folder, node=QUICK)) as controller:
        start_command(processes, controller, folder, launcher)
        window = controller.until(lambda: controller.windows("8"))[0]
    assert (window.uid, last(window)["input-bytes"]) == (NOBODY, 100)
    assert last(window)["write-bytes"] == 1 + namespace


def test_sigkill_at_random_moments_leaves_the_job_unchanged(folder, processes):
    work = """
import select, sys
sums = set()
while not (sums and select.select([0], [], [], 0)[0]):
    sums.add(sum(n * n % 7919 for n in range(20000)))
print(sums); sys.exit(3)"""
    expected = f"{ {sum(n * n % 7919 for n in range(20000))} }\n".encode()
    chance = random.Random(1)
    settings = QUICK + 'mica = true\nmica_sample = "2s"'
    wanted = 0 if Bursts().absent else 3
    plain = amid_bursts = 0
    with closing(Listener(folder, node=settings)) as controller:
        while plain < 2 or (amid_bursts < wanted and plain < 8):
            daemon = start_command(processes, controller, folder)
            job = processes.stepd("9.batch", python(work))
            copies = copies_under(daemon.pid, wait_s=3) if wanted and plain >= 2 else []
            time.sleep(chance.uniform(0, 0.3))
            daemon.kill()
            daemon.wait()
            time.sleep(0.1)
            await_end(*copies)
            assert proc.stat(task_of(job)).alive
            assert (job.communicate()[0], job.returncode) == (expected, 3)
            amid_bursts += bool(copies)
            plain += not copies
    if wanted and not amid_bursts:
        pytest.skip("the job was unharmed, but no burst could be taken here")


def copies_under(daemon, wait_s):
    """The throw-away copies that the daemon's workers are stepping."""
    deadline = time.monotonic() + wait_s
    while time.monotonic() < deadline:
        workers = [worker for tid in proc.threads(daemon) for worker in proc.children(daemon, tid)]
        if copies := [copy for worker in workers for copy in proc.children(worker, worker)]:
            return copies
        time.sleep(0.01)
    return []


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [('events = ["cylces"]', "did you mean 'cycles'"), ("sample_share = 2.0", "from 0 to 1")],
)
def test_a_bad_setting_is_one_line(folder, lastlap, setting, complaint):
    with closing(Listener(folder, node=setting)) as controller:
        done = lastlap("node", "--config", controller.config)
    assert done.returncode == 1 and complaint in done.stderr and done.stderr.count("\n") == 1
