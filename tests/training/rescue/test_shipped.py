from dataclasses import replace

from threadpoolctl import threadpool_limits

from lastlap.core.profile_files import read_profiles
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.sources.table import opt_in_sources
from lastlap.training.folds import is_negative
from lastlap.training.held_out import held_out_runs
from lastlap.training.rescue.benchmark import BenchmarkTerms, ReplayForecaster, averaged, score_apps
from tests.shipped import CORPUS

KEPT, WASTE = 0.950, 0.406


def test_the_shipped_bundle_rescues_the_shipped_corpus_no_worse_than_before():
    """The bundle was fitted on these runs, so the figures serve only to notice a change.

    One run of each input is scored, and pace and history learn without that input. Update the
    figures when they improve.
    """
    shipped = Forecaster.of(load_bundle(shipped_bundle_path()))
    runs = {
        (run.profile.app, run.profile.input): replace(run, forecaster=shipped)
        for run in held_out_runs(read_profiles(CORPUS), "input")
        if run.profile.outcome == "completed" and not is_negative(run.profile)
    }
    forecast_at = ReplayForecaster(opt_in_sources())
    with threadpool_limits(1):
        score = averaged(score_apps([*runs.values()], forecast_at, BenchmarkTerms()).values())
    assert score.kept >= KEPT - 0.005 and score.waste <= WASTE + 0.005, score
