"""The demo's script: teach three programs, then give each a limit that it cannot meet."""

import contextlib
import itertools
import os
import random
import sqlite3
import string
import sys
import tempfile
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from lastlap.core.durations import Cap
from lastlap.core.errors import LastlapError
from lastlap.core.wire.admin import Explanation
from lastlap.plugin.local.scheduler import LocalJob
from lastlap.standalone import programs
from lastlap.standalone.cluster import Cluster, local_cluster

CAP = Cap("25%")
_FIRST_BYTES = 2 << 20
#: How long the teaching runs after the first should take.
_TEACHING_RUNS_S = (2.5, 4.0, 5.5)
_STATUS_EVERY_S = 0.25


@dataclass(frozen=True)
class DemoJob:
    """One program's larger run.

    Machines differ and drift, so its limit is set from its own speed: once it has read
    `timed_at` of its input, the limit becomes `limit` times its age then. Like any limit, that
    is hidden from the forecast.
    """

    program: str
    description: str
    length_s: float
    timed_at: float
    limit: float
    locked_out: bool = False


DEMO_JOBS = (
    DemoJob("compress", "slightly over its limit", 20.0, 0.7, 1 / 0.7 / 1.11),
    DemoJob("sort", "far over its limit", 24.0, 0.6, 1.4),
    DemoJob("sqlite", "stalled on a lock", 14.0, 0.6, 1 / 0.6, locked_out=True),
)


@dataclass(frozen=True, kw_only=True)
class DemoStatus:
    """A job as the controller sees it at one moment."""

    demo_job: DemoJob
    teaching: bool
    input_bytes: int
    over: bool
    explanation: Explanation


def run_demo() -> Generator[DemoStatus, None, None]:
    """Runs every job in turn, and yields its status a few times a second."""
    with tempfile.TemporaryDirectory(prefix="lastlap-demo-") as name:
        folder = Path(name)
        with local_cluster(folder / "state", cap=CAP, lead_s=0.5, progress=False) as cluster:
            sizes = {}
            for demo_job in DEMO_JOBS:
                size, speed = _FIRST_BYTES, 0.0
                for next_s in (*_TEACHING_RUNS_S, demo_job.length_s):
                    for status in _run(cluster, folder, demo_job, size, teaching=True):
                        yield status
                    if status.explanation.job.state != "completed":
                        raise LastlapError(f"the demo's {demo_job.program} program failed")
                    # The best speed, or a busy spell would leave the next run too short to watch.
                    speed = max(speed, size / status.explanation.job.elapsed_s)
                    size = sizes[demo_job] = int(speed * next_s)
            for demo_job in DEMO_JOBS:
                yield from _run(cluster, folder, demo_job, sizes[demo_job], teaching=False)


def _run(
    cluster: Cluster, folder: Path, demo_job: DemoJob, size: int, teaching: bool
) -> Iterator[DemoStatus]:
    source, target = folder / "input.txt", folder / "output"
    target.unlink(missing_ok=True)
    _write_text(source, size)
    script = Path(programs.__file__).with_name(f"{demo_job.program}.py")
    command = [sys.executable, "-I", "-S", str(script), str(source), str(target)]
    task = cluster.scheduler.start(command, None, demo_job.program)

    def current(over: bool) -> DemoStatus:
        explanation = cluster.explain(task)
        return DemoStatus(
            demo_job=demo_job,
            teaching=teaching,
            input_bytes=size,
            over=over,
            explanation=explanation,
        )

    with contextlib.ExitStack() as held:
        reported = time.monotonic() + _STATUS_EVERY_S
        while cluster.scheduler.poll(task):
            if not teaching and task.limit_s is None:
                share = _bytes_read(task, source) / size
                if share >= demo_job.timed_at:
                    task.limit_s = round(
                        task.elapsed_s * demo_job.timed_at / share * demo_job.limit, 1
                    )
                    if demo_job.locked_out:
                        _lock(held.enter_context(contextlib.closing(sqlite3.connect(target, 0))))
            if time.monotonic() > reported + _STATUS_EVERY_S:
                reported = time.monotonic()
                # The hook may not have seen the job yet.
                with contextlib.suppress(LastlapError):
                    yield current(over=False)
            time.sleep(0.02)
    cluster.await_settled(task)
    yield current(over=True)
    cluster.scheduler.clear()


def _write_text(path: Path, size: int) -> None:
    """Lines of invented words, some common and most rare, different for each size."""
    chance = random.Random(size)
    letters = string.ascii_lowercase
    words = ["".join(chance.choices(letters, k=chance.randint(2, 9))) for _ in range(20_000)]
    weights = list(itertools.accumulate(1 / rank for rank in range(10, len(words) + 10)))
    lines = (" ".join(chance.choices(words, cum_weights=weights, k=8)) for _ in range(10_000))
    block = ("\n".join(lines) + "\n").encode()
    with path.open("wb") as file:
        for start in range(0, size, len(block)):
            file.write(block[: size - start])
    # A file that changed as its job began would be taken for the job's own output.
    os.utime(path, (time.time() - 60,) * 2)


def _bytes_read(task: LocalJob, source: Path) -> int:
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{task.pid}/fd").iterdir():
            if link.samefile(source):
                return int(Path(f"/proc/{task.pid}/fdinfo/{link.name}").read_text().split()[1])
    return 0


def _lock(db: sqlite3.Connection) -> None:
    """Slips in between two of the job's transactions."""
    for _ in range(20_000):
        try:
            db.execute("BEGIN EXCLUSIVE")
            return
        except sqlite3.OperationalError:
            time.sleep(0.0002)
