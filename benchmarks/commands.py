"""Times the administrator's commands against a controller that is watching 1,000 jobs."""

import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from lastlap.core.config import load_config
from lastlap.core.jobs import Job
from lastlap.core.keys import load_credentials
from lastlap.core.wire.admin import AskJobs, JobRows
from lastlap.core.wire.client import Client
from lastlap.core.wire.hook import SnapshotChunk, Synced
from lastlap.core.wire.node import Report, Window, pack_readings

JOBS, REPEATS = 1000, 7
LASTLAP = Path(sys.executable).with_name("lastlap")
CHANNELS = ("task-clock", "read-bytes", "write-bytes", "input-bytes", "input-offset")


def timed(*command: object, repeats: int = REPEATS, before=lambda: None, status: int = 0) -> str:
    spans_s = []
    for _ in range(repeats):
        before()
        began = time.perf_counter()
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        spans_s.append(time.perf_counter() - began)
        if done.returncode != status:
            sys.exit(f"{command} ended with status {done.returncode}: {done.stderr}")
    return f"{statistics.median(spans_s):.2f} s (slowest {max(spans_s):.2f})"


def report(job: Job, length_s: float, ages_s: list[float]) -> Report:
    """Readings of a job that works evenly through its input."""
    rows = tuple((1e3 * age, 1e6 * age, 3e5 * age, 1e6 * length_s, 1e6 * age) for age in ages_s)
    window = Window(
        key=job.raw_id,
        uid=1000,
        began=job.start,
        app="solver",
        channels=CHANNELS,
        readings=pack_readings(zip(ages_s, rows, strict=True)),
        final=ages_s[-1] >= length_s,
    )
    return Report(node=job.nodes[0], sent_at=time.time(), windows=(window,))


def running(number: int, elapsed_s: float) -> Job:
    who = {"id": str(number), "raw_id": str(number), "user": f"user{number % 20}", "uid": 1000}
    times = {"start": time.time() - elapsed_s, "elapsed_s": elapsed_s}
    limits = {"limit_s": 7200.0, "requested_s": 7200.0}
    return Job(state="running", nodes=(f"n{number // 8}",), **who, **times, **limits)


def measure(path: Path) -> None:
    config = load_config(path)
    hook, node, admin = (
        Client(config.address, load_credentials(config.keys, role), 60)
        for role in ("hook", "node", "admin")
    )

    def start(jobs: list[Job], share: float) -> None:
        hook.ask(SnapshotChunk(read_at=time.time(), jobs=tuple(jobs)), Synced)
        for job in jobs:
            ages_s = [job.elapsed_s * i / 30 for i in range(31)]
            node.send(report(job, job.elapsed_s / share, ages_s), wait_s=60)
        time.sleep(2)

    past = [running(number, 3000.0 + 500 * number) for number in range(5)]
    start(past, 1.0)
    ended = tuple(replace(job, state="completed", end=time.time()) for job in past)
    hook.ask(SnapshotChunk(read_at=time.time(), jobs=ended), Synced)
    jobs = [running(100 + number, 2000.0 + 3 * number) for number in range(JOBS)]
    start(jobs, 0.6)

    def renew() -> None:
        """Every forecast is out of date, which is the slowest case."""
        for job in jobs:
            age_s = time.time() - job.start
            node.send(report(job, job.elapsed_s / 0.6, [age_s - 0.2, age_s]), wait_s=60)
        time.sleep(1.5)  # One connection speaks for every node, and must keep to its rate.

    print("jobs, all outdated ", timed(LASTLAP, "jobs", "--config", path, before=renew))
    for command in ("jobs", "jobs --json", "explain 100", "nodes"):
        print(f"{command:19}", timed(LASTLAP, *command.split(), "--config", path))
    rows = admin.ask(AskJobs(), JobRows).jobs
    print(f"{sum(row.remaining_s is not None for row in rows)} of {JOBS} jobs had a forecast")


def main() -> None:
    print("python alone       ", timed(sys.executable, "-c", ""))
    print("--help             ", timed(LASTLAP, "--help"))
    print("jobs --help        ", timed(LASTLAP, "jobs", "--help"))
    with tempfile.TemporaryDirectory() as folder:
        listen = f"ipc://@lastlap-bench-{secrets.token_hex(8)}"
        command = [LASTLAP, "init", folder, "--scheduler=slurm", "--listen", listen]
        subprocess.run(command, check=True, capture_output=True)
        path = Path(folder, "lastlap.toml")
        path.write_text(path.read_text().replace("[controller]", '[controller]\nmetrics = ""'))
        with subprocess.Popen([LASTLAP, "controller", "--config", path]) as controller:
            try:
                measure(path)
            finally:
                controller.terminate()
        for command in ("jobs", "report", "doctor --part admin --part controller"):
            spent = timed(LASTLAP, *command.split(), "--config", path, repeats=1, status=1)
            print(f"controller down: {command}", spent)


if __name__ == "__main__":
    main()
