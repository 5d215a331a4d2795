"""Backfill on the public logs against plain EASY, as means over five seeds of 1% jitter.

Usage: backfill_study.py FOLDER_OF_SWF_LOGS [ROW...]. Without rows it runs all, and fails if a
target is missed.
"""

import sys
from pathlib import Path
from statistics import fmean, geometric_mean

from lastlap.training.accounting.log import Log
from lastlap.training.replay.scenario import Scenario, replay
from lastlap.training.replay.workload import workload

SEEDS = range(1, 6)
LOGS = {"KTH": None, "CTC": None, "SDSC": None}
CURIE = {"CEA-Curie": 80_640}

# By name: the logs, the order, the scheduler, and the most for the mean slowdown and the worst.
ROWS = {
    "sjbf": (LOGS, "sjbf", "ideal", 0.65, None),
    "fcfs": (LOGS, "fcfs", "ideal", 0.87, None),
    "pbs": (LOGS, "fcfs", "pbs", None, 1.0),
    "slurm-lift": (LOGS, "fcfs", "slurm-lift", None, 1.0),
    "slurm": (LOGS, "fcfs", "slurm", None, None),
    "pbs-unrevised": (LOGS, "fcfs", "pbs-unrevised", None, None),
    "curie-sjbf": (CURIE, "sjbf", "ideal", None, None),
    "curie-fcfs": (CURIE, "fcfs", "ideal", None, None),
}
LONGEST_WAIT = 1.3
ERROR = 0.78


def load(folder, name, cores):
    path = next(folder.glob(f"{name}*.swf*"), None)
    if path is None:
        sys.exit(f"{folder} has no {name} log; set LASTLAP_DATA (see docs/replay.md)")
    log = Log([path])
    return workload(list(log.jobs()), cores or log.tally.cores, marks_timeouts=False)


def means(work, seeds=SEEDS, **choices):
    runs = [replay(work, Scenario(seed=seed, **choices)) for seed in seeds]
    slowdowns = [run.mean_bounded_slowdown for run in runs]
    return {
        "slowdown": fmean(slowdowns),
        "range": f"{min(slowdowns):.1f}-{max(slowdowns):.1f}",
        "longest": fmean(run.max_wait_s for run in runs),
        "error": fmean(run.mean_absolute_error_s for run in runs),
    }


def main(folder, *names):
    missed = []
    baselines = {}
    for name in names or ROWS:
        logs, order, scheduler, most, worst = ROWS[name]
        ratios = {"slowdown": [], "longest": [], "error": []}
        for log, cores in logs.items():
            work = load(Path(folder), log, cores)
            if log not in baselines:
                last_two = means(work, [0], predictor="last2", order="sjbf")
                baselines[log] = means(work) | {"error": last_two["error"]}
            base = baselines[log]
            ours = means(work, predictor="lastlap", order=order, scheduler=scheduler)
            for key, values in ratios.items():
                values.append(ours[key] / base[key])
            print(
                f"  {log:10} slowdown {ours['slowdown']:.1f} ({ours['range']}) against "
                f"{base['slowdown']:.1f} ({base['range']}): {ratios['slowdown'][-1]:.2f}; "
                f"longest wait {ratios['longest'][-1]:.2f}"
            )
        slowdown, longest, error = map(geometric_mean, ratios.values())
        print(
            f"{name}: slowdown {slowdown:.3f}, longest wait {longest:.2f}, "
            f"error against last-2 {error:.3f}",
            flush=True,
        )
        if most and (slowdown > most or longest > LONGEST_WAIT or error > ERROR):
            missed.append(name)
        if worst and max(ratios["slowdown"]) > worst:
            missed.append(name)
    if missed:
        sys.exit(f"missed the target: {', '.join(missed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
