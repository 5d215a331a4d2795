"""Turns recorded GPU training runs into profiles, through the node's own tally and progress code.

The folder has `index.csv`, and for each run a table of system metrics and one of printed lines.
"""

import csv
import gzip
import math
import re
from collections import defaultdict, deque

import numpy as np

from lastlap.core import channels as ch
from lastlap.core.beliefs import LayerBeliefs, ProgressHistory
from lastlap.core.profiles import Profile
from lastlap.daemon.node.gpu.driver import GpuSample
from lastlap.daemon.node.gpu.tally import GpuTally
from lastlap.forecast.trace import Trace
from lastlap.progress.history import note_change
from lastlap.progress.job import JobProgress
from lastlap.progress.reader_files import load_readers

CHANNELS = (ch.TASK_CLOCK, ch.RSS_BYTES, ch.THREADS, *ch.GPU_CHANNELS)
#: A longer run's readings are spaced out to this many. The tally still gets every sample.
MOST_READINGS = 240
#: The runs do not record a power limit. These are the makers' ratings; the first match counts.
RATED_WATTS = {
    "A4000": 140,
    "A40": 300,
    "A30": 165,
    "A100-SXM4": 400,
    "A100 80GB PCIe": 300,
    "A100-PCIE": 250,
    "RTX 3090": 350,
    "RTX 5000": 230,
    "TITAN Xp": 250,
    "80 Ti": 250,
}
_FRACTION = re.compile(r"(\d+) ?(?:/|of) ?(\d+)")
_NAMED_TOTAL = re.compile(r"epochs['\"]?\s*[:=]\s*\d|for \d+ epochs", re.IGNORECASE)
_READERS = load_readers()


def completed_runs(folder):
    with (folder / "index.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["outcome"] == "exit0"]
    return sorted(rows, key=lambda row: float(row["start_epoch"]))


def profile_of(folder, row):
    duration_s, lines = float(row["duration_s"]), printed_lines(folder, row)
    every = trace_of(folder, row)
    moments_s = np.linspace(0, duration_s, MOST_READINGS + 1)[1:]
    kept = np.unique(np.searchsorted(every.ages_s, moments_s).clip(max=len(every) - 1))
    trace = Trace(CHANNELS, every.ages_s[kept], every.values[kept])
    return Profile(
        app=f"{row['user']} {row['app']}",
        user=row["user"],
        input=row["file"],
        duration_s=duration_s,
        period_s=float(row["period_s"]),
        recorded_at=float(row["start_epoch"]),
        series=(trace.series("job"),),
        progress=_progress(lines, trace.ages_s.tolist()) if lines else None,
        tags={"total": "stated"} if states_total(lines, duration_s) else {},
    )


def trace_of(folder, row, rated_watts=None):
    """Every sample. Only sums over a host's GPUs were recorded, so they are taken as one GPU."""
    rated = (watts for model, watts in RATED_WATTS.items() if model in row["gpu"])
    rated_watts = rated_watts or next(rated, 0)
    duration_s, samples = float(row["duration_s"]), _table(folder / row["file"])
    samples = [{name: float(value or "nan") for name, value in one.items()} for one in samples]
    samples = [one for one in samples if 0 < one["seconds"] < duration_s]
    tally, cpu_ms, ages_s, rows = GpuTally(), 0.0, [0.0], []
    own = dict.fromkeys(CHANNELS, math.nan)
    for sample in (*samples, samples[-1] | {"seconds": duration_s}):
        if (age_s := sample["seconds"]) <= ages_s[-1]:
            continue
        # A row may hold only the process's metrics, or only the GPUs'.
        own |= {name: value for name, value in sample.items() if not math.isnan(value)}
        cpu_ms += 10 * own.get("cpu_pct", 0.0) * (age_s - ages_s[-1])
        if not math.isnan(sample["gpu_util_max_pct"] + sample["gpu_power_sum_w"]):
            gpu = GpuSample(
                id="0",
                busy=sample["gpu_util_max_pct"] / 100,
                watts=sample["gpu_power_sum_w"],
                limit_watts=rated_watts * max(math.ceil(sample["gpu_util_sum_pct"] / 100), 1),
                memory_bytes={0: None},
            )
            tally.add(age_s, [gpu])
        ages_s.append(age_s)
        process = [cpu_ms, own.get("rss_mb", math.nan) * 2**20, own[ch.THREADS]]
        rows.append([*process, *map(tally.values(age_s).get, ch.GPU_CHANNELS)])
    return Trace(CHANNELS, np.array(ages_s[1:]), np.array(rows, dtype=float))


def printed_lines(folder, row):
    lines = _table(folder / row["output"]) if row["output"] else []
    return [(float(one["seconds"]), one["line"]) for one in lines]


def states_total(lines, duration_s):
    """Judged apart from lastlap's own reading: a named number of epochs, or one long `N/M`."""
    counts = defaultdict(list)
    for age_s, line in lines:
        if age_s < duration_s / 2 and _NAMED_TOTAL.search(line):
            return True
        if found := _FRACTION.search(line):
            counts[found[2]].append((age_s, int(found[1])))
    for seen in counts.values():
        ages_s, done = np.array(seen).T
        if np.ptp(ages_s) > duration_s / 2 and np.ptp(done) and (np.diff(done) >= 0).all():
            return True
    return False


def _progress(lines, ages_s):
    """As a node that looked at those ages would have recorded it."""
    job, changes, waiting = JobProgress(_READERS), [], deque(lines)
    for age_s in ages_s:
        new = []
        while waiting and (waiting[0][0] <= age_s or age_s == ages_s[-1]):
            new.append(waiting.popleft())
        if not new:
            continue
        # A node dates what it reads by the file's time.
        written_s = min(max(new[-1][0], changes[-1].age_s if changes else 0.0), age_s)
        job.feed_output("stdout", "".join(f"{line}\n" for _, line in new), written_s)
        now = job.beliefs(written_s)
        layers = (now.reported, now.reader, now.guessed, job.allows_guesses)
        note_change(changes, LayerBeliefs(written_s, *layers))
    return ProgressHistory(job.numbers(), tuple(changes))


def _table(path):
    with gzip.open(path, "rt", newline="") as file:
        return list(csv.DictReader(file))
