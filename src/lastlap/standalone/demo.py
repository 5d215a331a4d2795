"""The demo: gives a new simulation and three taught programs limits that they cannot meet."""

import contextlib
import itertools
import os
import random
import sqlite3
import string
import sys
import tempfile
import time
import timeit
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

from lastlap.core.durations import Cap
from lastlap.core.errors import LastlapError
from lastlap.core.wire.admin import Explanation
from lastlap.plugin.local.scheduler import LocalJob
from lastlap.standalone import programs
from lastlap.standalone.cluster import Cluster, local_cluster
from lastlap.standalone.programs import heat

CAP = Cap("25%")
_FIRST_BYTES = 2 << 20
#: How long the teaching runs after the first should take.
_TEACHING_RUNS_S = (2.5, 4.0, 5.5)
_TIMED_STEPS = 300
_STATUS_EVERY_S = 0.25


@dataclass(frozen=True)
class DemoJob:
    """One program's run under a limit.

    Machines differ and drift, so its limit is set from its own speed: once it has done
    `timed_at` of its work, the limit becomes `limit` times its age then. Like any limit, that
    is hidden from the forecast.
    """

    program: str
    description: str
    length_s: float
    timed_at: float
    limit: float
    locked_out: bool = False
    #: Its size is a number of steps, not of bytes, and it has no earlier runs.
    counts_steps: bool = False


SIMULATION = DemoJob(
    "heat",
    "never seen before, slightly over its limit",
    16.0,
    0.7,
    1 / 0.7 / 1.11,
    counts_steps=True,
)
TAUGHT_JOBS = (
    DemoJob("compress", "slightly over its limit", 20.0, 0.7, 1 / 0.7 / 1.11),
    DemoJob("sort", "far over its limit", 24.0, 0.6, 1.4),
    DemoJob("sqlite", "stalled on a lock", 14.0, 0.6, 1 / 0.6, locked_out=True),
)


@dataclass(frozen=True, kw_only=True)
class DemoStatus:
    """A job as the controller sees it at one moment."""

    demo_job: DemoJob
    teaching: bool
    size: int
    over: bool
    explanation: Explanation


def run_demo() -> Generator[DemoStatus, None, None]:
    """Runs every job in turn, and yields its status a few times a second."""
    steps = _steps_in(SIMULATION.length_s)
    with tempfile.TemporaryDirectory(prefix="lastlap-demo-") as name:
        folder = Path(name)
        with (
            # A job's working folder is searched for its inputs, so it is not the user's.
            contextlib.chdir(folder),
            local_cluster(folder / ".state", cap=CAP, lead_s=0.5, progress=True) as cluster,
        ):
            yield from _run(cluster, folder, SIMULATION, steps, teaching=False)
            sizes = {}
            for demo_job in TAUGHT_JOBS:
                size, speed = _FIRST_BYTES, 0.0
                for next_s in (*_TEACHING_RUNS_S, demo_job.length_s):
                    for status in _run(cluster, folder, demo_job, size, teaching=True):
                        yield status
                    if status.explanation.job.state != "completed":
                        raise LastlapError(f"the demo's {demo_job.program} program failed")
                    # The best speed, or a busy spell would leave the next run too short to watch.
                    speed = max(speed, size / status.explanation.job.elapsed_s)
                    size = sizes[demo_job] = int(speed * next_s)
            for demo_job in TAUGHT_JOBS:
                yield from _run(cluster, folder, demo_job, sizes[demo_job], teaching=False)


def _run(
    cluster: Cluster, folder: Path, demo_job: DemoJob, size: int, teaching: bool
) -> Iterator[DemoStatus]:
    source, target = folder / "input.txt", folder / "output"
    target.unlink(missing_ok=True)
    if demo_job.counts_steps:
        source.write_text(f"[run]\nnsteps = {size}\n")
    else:
        _write_text(source, size)
    # A file that changed as its job began would be taken for the job's own output.
    os.utime(source, (time.time() - 60,) * 2)
    script = Path(programs.__file__).with_name(f"{demo_job.program}.py")
    command = [sys.executable, "-I", "-S", str(script), str(source), str(target)]
    # If the demo's own output goes to a file, its figures would be read as the job's progress.
    silenced = ["/bin/sh", "-c", 'exec "$@" >/dev/null 2>&1', "-", *command]
    task = cluster.scheduler.start(silenced, None, demo_job.program)

    def current(over: bool) -> DemoStatus:
        explanation = cluster.explain(task)
        return DemoStatus(
            demo_job=demo_job,
            teaching=teaching,
            size=size,
            over=over,
            explanation=explanation,
        )

    with contextlib.ExitStack() as held:
        reported = time.monotonic() + _STATUS_EVERY_S
        while cluster.scheduler.poll(task):
            if not teaching and task.limit_s is None:
                done = _steps_logged(target) if demo_job.counts_steps else _bytes_read(task, source)
                share = done / size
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


def _steps_in(length_s: float) -> int:
    rod = [0.5] * heat.CELLS
    step_s = timeit.timeit(lambda: heat.advance(rod), number=_TIMED_STEPS) / _TIMED_STEPS
    return heat.LOG_EVERY * max(round(length_s / step_s / heat.LOG_EVERY), 1)


def _steps_logged(log: Path) -> int:
    return heat.LOG_EVERY * log.read_text().count("\n") if log.exists() else 0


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
