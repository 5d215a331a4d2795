"""Times `lastlap status`, and what 200 watchers cost a controller that has 50,000 jobs.

It needs root, to connect as 200 users.
"""

import multiprocessing
import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from benchmarks.commands import LASTLAP, report, running
from benchmarks.meters import cpu_s
from lastlap.cli.owner.status import WATCH_S
from lastlap.core.config import load_config
from lastlap.core.errors import LastlapError
from lastlap.core.keys import load_credentials
from lastlap.core.users import user_name
from lastlap.core.wire.client import Client
from lastlap.core.wire.hook import MAX_JOBS, SnapshotChunk, Synced
from lastlap.core.wire.owner import AskOwnJobs, OwnJobs
from lastlap.core.wire.owner_client import ask_daemon
from lastlap.daemon.controller.dispatch import Dispatcher
from lastlap.daemon.controller.store.database import open_database

JOBS, REPEATS, FOR_S, PROCESSES = 50_000, 9, 40, 10
#: Root is one of them, and runs the command that is timed.
UIDS = [0, *range(700_001, 700_200)]


def prepare(config):
    """Every job has readings that no forecast has used yet, which is the slowest case."""
    with open_database(config.state) as db:
        dispatcher = Dispatcher(config, db, lambda *_: None)

        def start(jobs, share):
            dispatcher.answer(SnapshotChunk(read_at=time.time(), jobs=tuple(jobs)), time.time())
            for job in jobs:
                sent = report(
                    job, job.elapsed_s / share, [job.elapsed_s * i / 30 for i in range(31)]
                )
                sent = replace(sent, windows=(replace(sent.windows[0], uid=job.uid),))
                dispatcher.joiner.take(sent, b"", time.time())
                dispatcher.joiner.work(time.time(), 1)

        past = [running(number, 3000.0 + 500 * number) for number in range(5)]
        start(past, 1.0)
        ended = tuple(replace(job, state="completed", end=time.time()) for job in past)
        dispatcher.answer(SnapshotChunk(read_at=time.time(), jobs=ended), time.time())
        dispatcher.close_ended(time.time() + 60)
        # With a limit of a day, no job is due for a warning, whose forecasts would blur the cost.
        day = {"limit_s": 86400.0, "requested_s": 86400.0}
        owners = [{"uid": uid, "user": user_name(uid)} for uid in UIDS]
        for first in range(100, 100 + JOBS, MAX_JOBS):
            numbers = range(first, first + MAX_JOBS)
            jobs = [running(n, 2000.0 + n % 3000) for n in numbers]
            start([replace(j, **day, **owners[int(j.id) % len(UIDS)]) for j in jobs], 0.6)


def watch(uids, answered, forecast):
    """Asks as `status --watch` does in a pipe, for all of each user's jobs."""
    due = time.monotonic()
    while True:
        for uid in uids:
            time.sleep(max((due := due + WATCH_S / len(uids)) - time.monotonic(), 0))
            os.seteuid(uid)
            jobs = ask_daemon(AskOwnJobs(), OwnJobs).jobs
            os.seteuid(0)
            answered[UIDS.index(uid)] += 1
            forecast[UIDS.index(uid)] = sum(job.remaining_s is not None for job in jobs)


def time_status(label, pids):
    """The CPU time is that of the command, the daemon and the controller together."""
    spans_s, spent_s = [], []
    for _ in range(REPEATS):
        time.sleep(1)
        began, before_s = time.perf_counter(), sum(map(cpu_s, pids))
        command = subprocess.Popen([LASTLAP, "status"], stdout=subprocess.DEVNULL)
        _, command.returncode, used = os.wait4(command.pid, 0)
        if command.returncode:
            sys.exit("status failed")
        spans_s.append(time.perf_counter() - began)
        spent_s.append(used.ru_utime + used.ru_stime + sum(map(cpu_s, pids)) - before_s)
    for what, values in (("elapsed", sorted(spans_s)), ("of CPU", sorted(spent_s))):
        print(f"status, {label}: {values[REPEATS // 2]:.2f} s {what} (most {values[-1]:.2f})")


def shares(pids):
    before_s = [cpu_s(pid) for pid in pids]
    time.sleep(FOR_S)
    return [(cpu_s(pid) - then_s) / FOR_S for pid, then_s in zip(pids, before_s, strict=True)]


def measure(config, pids, stack):
    with Client(config.address, load_credentials(config.keys, "hook"), 600) as hook:
        hook.ask(SnapshotChunk(read_at=time.time()), Synced)
    with suppress(LastlapError):
        ask_daemon(AskOwnJobs(id="none"), OwnJobs)
    time_status("alone", pids)
    idle = shares(pids)
    answered, forecast = (multiprocessing.RawArray("q", len(UIDS)) for _ in range(2))
    for first in range(PROCESSES):
        uids = UIDS[first::PROCESSES]
        process = multiprocessing.get_context("fork").Process(
            target=watch, args=(uids, answered, forecast)
        )
        process.start()
        stack.callback(process.join)
        stack.callback(process.kill)
    for label in ("as they arrive", "after that"):
        before = sum(answered)
        controller, daemon = (busy - rest for busy, rest in zip(shares(pids), idle, strict=True))
        print(
            f"{len(UIDS)} watchers, {label}: {(sum(answered) - before) / FOR_S:.1f} answers a "
            f"second cost the controller {controller:.1%} of a core beyond its {idle[0]:.1%}, "
            f"and the login daemon {daemon:.1%}; {sum(forecast):,} jobs show a forecast"
        )
    time_status("among the watchers", pids)


def main():
    if os.geteuid():
        return print("skipped: only root can connect as other users")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        listen = f"ipc://@lastlap-bench-{secrets.token_hex(8)}"
        command = [LASTLAP, "init", folder, "--scheduler=slurm", "--listen", listen]
        subprocess.run(command, check=True, capture_output=True)
        path = folder / "lastlap.toml"
        text = path.read_text().replace("[controller]", '[controller]\nmetrics = ""')
        # Neither nodes nor hook go on reporting.
        path.write_text(f'{text}[hook]\nstale = "1h"\ncycle = "10m"\n')
        os.environ |= {"LASTLAP_CONFIG": str(path), "LASTLAP_SOCKET": str(folder / "socket")}
        prepare(config := load_config(path))
        pids = []
        for arguments in (["controller"], ["node", "--login", "--socket", folder / "socket"]):
            service = stack.enter_context(subprocess.Popen([LASTLAP, *arguments]))
            stack.callback(service.kill)
            pids.append(service.pid)
        return measure(config, pids, stack)


if __name__ == "__main__":
    main()
