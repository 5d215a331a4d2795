"""The bundle was fitted on these runs, so the figures serve only to notice a change.

Update them when they improve.
"""

from dataclasses import replace

import pytest
from msgspec.structs import replace as amended
from threadpoolctl import threadpool_limits

from lastlap.core.profile_files import read_profiles
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.combiner import combiner_of
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.sources.table import opt_in_sources
from lastlap.progress.history import without_readers
from lastlap.training.folds import group_of, grouped, is_negative
from lastlap.training.held_out import held_out_runs
from lastlap.training.rescue.benchmark import BenchmarkTerms, ReplayForecaster, averaged, score_apps
from tests.shipped import CORPUS

KEPT, WASTE = 0.940, 0.319


@pytest.fixture(scope="module")
def groups():
    return grouped(read_profiles(CORPUS), group_of)


def scored(runs, without=()):
    with threadpool_limits(1):
        return averaged(score_apps(runs, ReplayForecaster(without), BenchmarkTerms()).values())


def test_the_shipped_bundle_rescues_the_shipped_corpus_no_worse_than_before(groups):
    """One run of each input is scored, and pace and history learn without that input."""
    shipped = Forecaster.of(load_bundle(shipped_bundle_path()))
    runs = {
        (run.profile.app, run.profile.input): replace(run, forecaster=shipped)
        for run in held_out_runs(groups["general"], "input")
        if run.profile.outcome == "completed" and not is_negative(run.profile)
    }
    score = scored([*runs.values()], opt_in_sources())
    assert score.kept >= KEPT - 0.005 and score.waste <= WASTE + 0.005, score


@pytest.mark.parametrize(
    ("hold_out", "readers", "kept", "waste"),
    [("input", False, 0.901, 0.059), ("app", True, 0.698, 0.047)],
    ids=["learned", "first run"],
)
def test_step_counts_are_rescued_no_worse_than_before(groups, hold_out, readers, kept, waste):
    profiles = [
        profile if readers else amended(profile, progress=without_readers(profile.progress))
        for profile in groups["step-count"]
    ]
    combiner = combiner_of(load_bundle(shipped_bundle_path()))
    score = scored([run.using(combiner) for run in held_out_runs(profiles, hold_out)])
    assert score.kept >= kept - 0.015 and score.waste <= waste + 0.015, score
