"""Scores forecasts of training that stops at a target score, on the MLPerf HPC logs.

Each run is held out from the repeats of its submission. The logs have no counters, so a run is
given only what its log shows. Its epochs come as a reader gives them, against a cap that no run
reaches. lastlap reads no score; the last row tries it as one more counter.
"""

import argparse
import csv
import gzip
from pathlib import Path

import numpy as np

from lastlap.core.beliefs import Belief, LayerBeliefs, ProgressHistory
from lastlap.core.channels import TASK_CLOCK
from lastlap.core.profiles import Profile
from lastlap.core.run_numbers import RunNumbers
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.combiner import combiner_of
from lastlap.forecast.trace import Trace
from lastlap.training.folds import grouped
from lastlap.training.held_out import Recording, with_earlier_runs
from lastlap.training.rescue.benchmark import BenchmarkTerms, ReplayForecaster, averaged, score_apps
from lastlap.training.rescue.calibration import calibration, grant_bands, is_longest, warning_rates

READINGS = 100
MOST_EPOCHS = 200
VARIANTS = {"time": (), "time and epochs": ("epochs",), "time, epochs, score": ("epochs", "score")}
COLUMNS = ("Known", "Kept", "Waste", "90% grants", "Coverage", "Longest", "Warned", "False")


def epochs_of(events):
    ends_s = [float(row["seconds"]) for row in events if row["event"] == "epoch_stop"]
    beliefs = (
        Belief(done / MOST_EPOCHS, done, MOST_EPOCHS, "reader", "log", cap=True, moved_s=end_s)
        for done, end_s in enumerate(ends_s, 1)
    )
    return ProgressHistory(RunNumbers(), tuple(LayerBeliefs(b.moved_s, reader=b) for b in beliefs))


def best_scores(events, ages_s):
    """Like any counter, it only rises."""
    scored = [row for row in events if row["event"].startswith("eval_") and row["value"]]
    scores = [float(row["value"]) ** (-1 if row["event"] == "eval_error" else 1) for row in scored]
    seen = np.searchsorted([float(row["seconds"]) for row in scored], ages_s, "right")
    return np.fmax.accumulate([0.0, *scores])[seen]


def profile_of(folder, row, known):
    with gzip.open(folder / row["file"], "rt") as file:
        events = list(csv.DictReader(file))
    duration_s = float(row["duration_s"])
    ages_s = np.linspace(0, duration_s, READINGS + 1)
    columns = {TASK_CLOCK: 1000 * ages_s}
    if "score" in known:
        columns["score"] = best_scores(events, ages_s)
    trace = Trace(tuple(columns), ages_s, np.column_stack([*columns.values()]))
    return Profile(
        app=row["app"],
        duration_s=duration_s,
        period_s=duration_s / READINGS,
        series=(trace.series("job"),),
        progress=epochs_of(events) if "epochs" in known else None,
    )


def held_out(folder, known):
    with (folder / "index.csv").open() as file:
        index = list(csv.DictReader(file))
    combiner = combiner_of(load_bundle(shipped_bundle_path()))
    for rows in grouped(index, lambda row: f"{row['repo']} {Path(row['path']).parent}").values():
        repeats = [Recording(profile_of(folder, row, known)) for row in rows]
        for one in repeats:
            (run,) = with_earlier_runs([one], [other for other in repeats if other is not one])
            yield run.using(combiner)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with index.csv and each run's table of events")
    folder, terms = parser.parse_args().folder, BenchmarkTerms()
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for name, known in VARIANTS.items():
        runs, forecast_at = list(held_out(folder, known)), ReplayForecaster(())
        score = averaged(score_apps(runs, forecast_at, terms).values())
        figures = (
            *(score.kept, score.waste, grant_bands(runs, forecast_at, terms)[-1].finished),
            calibration(runs, forecast_at).coverage,
            calibration([*filter(is_longest, runs)], forecast_at).coverage,
            *warning_rates(runs, forecast_at),
        )
        print(f"| {name} |", *("- |" if one is None else f"{one:.2f} |" for one in figures))


if __name__ == "__main__":
    main()
