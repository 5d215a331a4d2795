import json

import numpy as np
import pytest

from lastlap.core.config.hook import ExtendConfig
from lastlap.core.forecasts import Forecast
from lastlap.core.profile_files import write_profile
from lastlap.forecast.combine import belief, weigh_clues
from lastlap.forecast.likelihood import SHARES
from lastlap.forecast.onnx_sessions import open_session
from lastlap.training.combiner import fit as network
from lastlap.training.combiner.augment import contended
from lastlap.training.combiner.examples import _moments
from lastlap.training.held_out import held_out_runs
from lastlap.training.rescue.benchmark import (
    BenchmarkTerms,
    ReplayForecaster,
    averaged,
    limit_in_grace_s,
    oracle,
    score_apps,
)
from tests.paced import paced

PROFILES = [paced(length_s, reads_until=0.4) for length_s in (10, 15, 22)]


def blind(subject, moment_s):
    return Forecast(doubt="blind")


def score(seer, subjects=None, **rules):
    subjects = subjects or held_out_runs(PROFILES, "input")
    result = averaged(score_apps(subjects, seer, BenchmarkTerms(**rules)).values())
    return result.kept, result.waste


def test_flat_grace_never_extending_and_the_oracle_score_as_defined():
    assert score(blind, policy=ExtendConfig(on_unknown="grace")) == pytest.approx((1, 1), abs=1e-3)
    assert score(blind) == (0, 0)
    assert score(oracle) == (1, 0)


def test_within_a_flat_grace_doubt_ends_nothing_and_the_oracle_ends_only_the_doomed():
    subjects = held_out_runs(PROFILES, "input")
    doubting, knowing = (
        averaged(score_apps(subjects, seer, BenchmarkTerms(), limit_in_grace_s).values())
        for seer in (blind, oracle)
    )
    assert (doubting.kept, doubting.waste, knowing.kept, knowing.waste) == (1, 1, 1, 0)


def test_an_application_with_no_forecast_counts_as_refused():
    lonely = paced(10, app="lonely", sized=False)
    subjects = held_out_runs([*PROFILES, lonely], "input")
    apps = score_apps(subjects, ReplayForecaster(lambda app: None, ()), BenchmarkTerms())
    assert apps["lonely"].kept == 0
    assert apps["packer"].kept > 0.9
    assert averaged(apps.values()).kept == apps["packer"].kept / 2


@pytest.mark.parametrize(("hold_out", "known"), [("run", 4), ("input", 4), ("app", 0)])
def test_a_held_out_run_is_not_among_those_it_is_compared_with(hold_out, known):
    profiles = [paced(n + repeat / 10, input=str(n)) for n in (10, 15, 22) for repeat in (0, 1)]
    for subject in held_out_runs(profiles, hold_out):
        lengths_s = [run.curves[0, -1] for run in subject.runs]
        gap_s = 0.01 if hold_out == "run" else 1
        assert len(lengths_s) == known
        assert all(abs(length_s - subject.profile.duration_s) > gap_s for length_s in lengths_s)


@pytest.mark.parametrize("cruising", [False, True])
def test_a_decision_sees_nothing_after_its_moment(cruising):
    subject = held_out_runs(PROFILES, "input", cruising=cruising)[0]
    case, _ = subject.look(7.35)
    assert case.evidence.whole.ages_s[-1] == pytest.approx(5.5 if cruising else 7.3)


def test_the_fitted_combiner_gives_the_truth_more_chance_than_none():
    rng = np.random.default_rng(0)

    def busy(apps):
        runs = [paced(n, app=app, reads_until=0.01) for app in apps for n in (10, 15, 22)]
        return held_out_runs([contended(run, rng) for run in runs], "input")

    fitted = open_session(network.fit_combiner(list(_moments(busy("abcdefgh"), rng)), 0), "test")
    unseen = list(_moments(busy("uvwxyz"), rng))

    def log_chance(combiner):
        beliefs = (belief(weigh_clues([one.clues], combiner).sum(axis=0)) for one in unseen)
        places = (np.abs(SHARES - example.share).argmin() for example in unseen)
        return np.mean([np.log(b[place]) for b, place in zip(beliefs, places, strict=True)])

    assert log_chance(fitted) > log_chance(None) + 0.05


def test_the_command_reports_kept_waste_and_runs_and_draws_them(lastlap, tmp_path):
    for profile in PROFILES:
        write_profile(profile, tmp_path)
    picture = tmp_path / "rescue.png"
    options = ("--without", "lastphase", "--without", "equation", "--cache", tmp_path / "cache")
    done = lastlap("evaluate", "rescue", tmp_path, *options, "--plot", picture, "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["runs"] == 3
    assert result["kept"] > 0.8 and result["waste"] < 0.3
    assert result["details"]["without"]["pace"]["kept"] < result["kept"]
    assert picture.read_bytes().startswith(b"\x89PNG")
