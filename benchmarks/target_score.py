"""Scores forecasts of training that stops at a target score, on the MLPerf HPC logs.

Each run is held out from the repeats of its submission. The logs have no counters, so a run is
given only what its log shows: its age, its epochs, and the best score so far.
"""

import argparse
import csv
import gzip
from pathlib import Path

import numpy as np

from lastlap.core.channels import TASK_CLOCK
from lastlap.core.profiles import Profile
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.combiner import combiner_of
from lastlap.forecast.trace import Trace
from lastlap.training.folds import grouped
from lastlap.training.held_out import Recording, with_earlier_runs
from lastlap.training.rescue.benchmark import BenchmarkTerms, ReplayForecaster, averaged, score_apps
from lastlap.training.rescue.calibration import calibration, grant_bands, warning_rates

READINGS = 200
VARIANTS = {
    "time alone": (TASK_CLOCK,),
    "and epochs": (TASK_CLOCK, "epochs"),
    "and the score": (TASK_CLOCK, "epochs", "score"),
}


def columns_of(path, duration_s):
    """Ages, and each channel as it was known at them. Like any counter, each only rises."""
    with gzip.open(path, "rt") as file:
        events = list(csv.DictReader(file))
    ages_s = np.linspace(0, duration_s, READINGS + 1)
    epochs_s = [float(row["seconds"]) for row in events if row["event"] == "epoch_stop"]
    scored = [row for row in events if row["event"].startswith("eval_") and row["value"]]
    values = [float(row["value"]) for row in scored]
    gains = [
        1 / v if r["event"] == "eval_error" else v for r, v in zip(scored, values, strict=True)
    ]
    seen = np.searchsorted([float(row["seconds"]) for row in scored], ages_s, "right")
    return ages_s, {
        TASK_CLOCK: 1000 * ages_s,
        "epochs": np.searchsorted(epochs_s, ages_s, "right"),
        "score": np.fmax.accumulate([0.0, *gains])[seen],
    }


def held_out(folder, channels):
    with (folder / "index.csv").open() as file:
        index = list(csv.DictReader(file))
    combiner = combiner_of(load_bundle(shipped_bundle_path()))
    for rows in grouped(index, lambda row: f"{row['repo']} {Path(row['path']).parent}").values():
        repeats = []
        for row in rows:
            duration_s = float(row["duration_s"])
            ages_s, columns = columns_of(folder / row["file"], duration_s)
            trace = Trace(channels, ages_s, np.column_stack([columns[name] for name in channels]))
            profile = Profile(app=row["app"], duration_s=duration_s, series=(trace.series("job"),))
            repeats.append(Recording(profile))
        for one in repeats:
            (run,) = with_earlier_runs([one], [other for other in repeats if other is not one])
            yield run.using(combiner)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="with index.csv and a table of events for each run"
    )
    folder, terms = parser.parse_args().folder, BenchmarkTerms()
    print("| Known | Kept | Waste | Coverage | Warned | False warnings | 90% grants that finish |")
    print("|---|---|---|---|---|---|---|")
    for name, channels in VARIANTS.items():
        runs, forecast_at = list(held_out(folder, channels)), ReplayForecaster(())
        score = averaged(score_apps(runs, forecast_at, terms).values())
        figures = (
            *(score.kept, score.waste, calibration(runs, forecast_at).coverage),
            *warning_rates(runs, forecast_at),
            grant_bands(runs, forecast_at, terms)[-1].finished,
        )
        print(f"| {name} |", *("- |" if one is None else f"{one:.2f} |" for one in figures))


if __name__ == "__main__":
    main()
