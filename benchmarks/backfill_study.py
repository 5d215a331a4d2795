"""Backfill on the public logs against plain EASY, as means over seeds of 1% jitter.

It fails if a target is missed.
"""

import argparse
import sys
from functools import cache
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

from lastlap.training.accounting.log import Log
from lastlap.training.replay.scenario import Scenario, replay
from lastlap.training.replay.workload import workload

LOGS = ("KTH", "CTC", "SDSC")
CURIE = ("CEA-Curie",)
#: The published figures for Curie count only its thin nodes.
CORES = {"CEA-Curie": 80_640}
FIGURES = {
    "slowdown": "mean_bounded_slowdown",
    "mean wait": "mean_wait_s",
    "longest wait": "max_wait_s",
    "error": "mean_absolute_error_s",
}


class Row(NamedTuple):
    logs: tuple[str, ...]
    order: str
    scheduler: str
    #: The most for the geometric mean of the slowdown ratios.
    target: float | None = None
    #: A default must be no worse than plain EASY on any log.
    shipped: bool = False


ROWS = {
    "sjbf": Row(LOGS, "sjbf", "ideal", 0.65),
    "fcfs": Row(LOGS, "fcfs", "ideal", 0.87),
    "pbs": Row(LOGS, "fcfs", "pbs", shipped=True),
    "slurm-lift": Row(LOGS, "fcfs", "slurm-lift", shipped=True),
    "slurm": Row(LOGS, "fcfs", "slurm"),
    "pbs-unrevised": Row(LOGS, "fcfs", "pbs-unrevised"),
    "curie-sjbf": Row(CURIE, "sjbf", "ideal"),
    "curie-fcfs": Row(CURIE, "fcfs", "ideal"),
}
LONGEST_WAIT = 1.3
ERROR = 0.78


@cache
def load(folder, name):
    path = next(folder.glob(f"{name}*.swf*"), None)
    if path is None:
        sys.exit(f"{folder} has no {name} log; set LASTLAP_DATA (see docs/results/replay.md)")
    log = Log([path])
    return workload(list(log.jobs()), CORES.get(name, log.problems.cores), marks_timeouts=False)


@cache
def replayed(folder, log, **choices):
    return replay(load(folder, log), Scenario(**choices))


def measure(folder, log, seeds, **choices):
    """Each figure's value for each seed."""
    runs = [replayed(folder, log, seed=seed, **choices) for seed in seeds]
    return {name: [getattr(run, field) for run in runs] for name, field in FIGURES.items()}


def ratios(folder, log, row, seeds):
    """Against plain EASY; the error is against that of last-2."""
    last_two = measure(folder, log, (0,), predictor="last2", order="sjbf")
    base = measure(folder, log, seeds) | {"error": last_two["error"]}
    ours = measure(
        folder, log, seeds, predictor="lastlap", order=row.order, scheduler=row.scheduler
    )
    found = {name: fmean(ours[name]) / fmean(base[name]) for name in FIGURES}
    spread = " against ".join(
        f"{fmean(each):.1f} ({min(each):.1f}-{max(each):.1f})"
        for each in (ours["slowdown"], base["slowdown"])
    )
    print(f"  {log:10} {shown(found)}; slowdown {spread}", flush=True)
    return found


def shown(found):
    return ", ".join(f"{name} {ratio:.3f}" for name, ratio in found.items())


def meets_targets(name, folder, seeds):
    row = ROWS[name]
    by_log = [ratios(folder, log, row, seeds) for log in row.logs]
    mean = {figure: geometric_mean(each[figure] for each in by_log) for figure in FIGURES}
    print(f"{name}: {shown(mean)}", flush=True)
    if row.target:
        most = {"slowdown": row.target, "longest wait": LONGEST_WAIT, "error": ERROR}
        return all(mean[figure] <= most[figure] for figure in most)
    return not row.shipped or all(each["slowdown"] <= 1 for each in by_log)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the SWF logs")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    seeds = tuple(range(1, options.seeds + 1))
    missed = [name for name in options.rows if not meets_targets(name, options.folder, seeds)]
    if missed:
        sys.exit(f"missed the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
