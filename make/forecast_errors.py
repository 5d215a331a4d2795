"""Runs the rescue benchmark on a folder of profiles, and keeps its errors for the replay.

Every source is on, as in the configuration that `init` writes, and each run's input is held out.
"""

import gzip
from collections import defaultdict
from functools import partial
from pathlib import Path

import click
import msgspec

from lastlap.cli.offline.training_options import training_options
from lastlap.core.profile_files import read_profiles
from lastlap.training.held_out import Fitting
from lastlap.training.replay.forecast_errors import SHIPPED_ERRORS, ForecastErrors, errors_of
from lastlap.training.rescue.benchmark import BenchmarkTerms, ReplayForecaster, averaged, score_apps
from lastlap.training.rescue.evaluation import scored_runs


@click.command(help=__doc__)
@click.argument("folder", type=Path)
@training_options
def main(folder, settings, runner):
    fitting = Fitting(settings=settings, runner=runner)
    runs = scored_runs(read_profiles(folder), "input", fitting)
    forecast_at = ReplayForecaster(fitting.without)
    score = averaged(score_apps(runs, forecast_at, BenchmarkTerms()).values())
    by_app = defaultdict(list)
    for run in runs:
        by_app[run.profile.app].append(errors_of(partial(forecast_at, run), run.profile.duration_s))
    errors = ForecastErrors(kept=score.kept, waste=score.waste, runs=[*by_app.values()])
    SHIPPED_ERRORS.write_bytes(gzip.compress(msgspec.json.encode(errors), mtime=0))
    print(f"{len(runs)} runs of {len(by_app)} applications: {score}")


if __name__ == "__main__":
    main()
