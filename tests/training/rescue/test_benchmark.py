import json
from dataclasses import replace

import pytest

from lastlap.core.channels import PROGRESS
from lastlap.core.config.hook import ExtendConfig
from lastlap.core.forecasts import Forecast
from lastlap.core.profile_files import read_profile, write_profile
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.forecaster import Forecaster
from lastlap.training.held_out import Fitting, Recording, held_out_runs, with_earlier_runs
from lastlap.training.lastphase.settings import TrainSettings
from lastlap.training.parallel import Runner
from lastlap.training.rescue.benchmark import (
    BenchmarkTerms,
    ReplayForecaster,
    averaged,
    limit_in_grace_s,
    oracle,
    score_apps,
)
from lastlap.training.rescue.evaluation import evaluate
from tests.daemon.controller.site import Site
from tests.paced import paced
from tests.shipped import CORPUS
from tests.stepping import stepping

PROFILES = [paced(length_s, reads_until=0.4) for length_s in (10, 15, 22)]


def blind(run, moment_s):
    return Forecast(doubt="blind")


def score(forecast_at, runs=None, **terms):
    runs = runs or held_out_runs(PROFILES, "input")
    result = averaged(score_apps(runs, forecast_at, BenchmarkTerms(**terms)).values())
    return result.kept, result.waste


def test_flat_grace_never_extending_and_the_oracle_score_as_defined():
    assert score(blind, policy=ExtendConfig(on_unknown="grace")) == pytest.approx((1, 1), abs=1e-3)
    assert score(blind) == (0, 0)
    assert score(oracle) == (1, 0)


def test_within_a_flat_grace_doubt_ends_nothing_and_the_oracle_ends_only_the_doomed():
    runs = held_out_runs(PROFILES, "input")
    doubting, knowing = (
        averaged(score_apps(runs, forecast_at, BenchmarkTerms(), limit_in_grace_s).values())
        for forecast_at in (blind, oracle)
    )
    assert (doubting.kept, doubting.waste, knowing.kept, knowing.waste) == (1, 1, 1, 0)


def test_an_application_with_no_forecast_counts_as_refused():
    lonely = paced(10, app="lonely", sized=False)
    runs = held_out_runs([*PROFILES, lonely], "input")
    apps = score_apps(runs, ReplayForecaster(()), BenchmarkTerms())
    assert apps["lonely"].kept == 0
    assert apps["packer"].kept > 0.9
    assert averaged(apps.values()).kept == apps["packer"].kept / 2


@pytest.mark.parametrize(("hold_out", "known"), [("run", 4), ("input", 4), ("app", 0)])
def test_a_held_out_run_is_not_among_those_it_is_compared_with(hold_out, known):
    profiles = [paced(n + repeat / 10, input=str(n)) for n in (10, 15, 22) for repeat in (0, 1)]
    for run in held_out_runs(profiles, hold_out):
        lengths_s = [one.curves[0, -1] for one in run.earlier]
        gap_s = 0.01 if hold_out == "run" else 1
        assert len(lengths_s) == known
        assert all(abs(length_s - run.profile.duration_s) > gap_s for length_s in lengths_s)


@pytest.mark.parametrize("cruising", [False, True])
def test_a_decision_sees_nothing_after_its_moment(cruising):
    run = held_out_runs(PROFILES, "input", cruising=cruising)[0]
    inputs = run.inputs(run.recording.age_at(7.35))
    assert inputs.evidence.whole.ages_s[-1] == pytest.approx(5.5 if cruising else 7.3)


@pytest.mark.parametrize(("hold_out", "layer"), [("input", "learned"), ("app", None)])
def test_progress_is_learned_from_the_other_folds_alone(hold_out, layer):
    profiles = [stepping(n, command="sim {total}", line="at {done}") for n in (40, 70, 130)]
    for run in held_out_runs(profiles, hold_out):
        belief = run.inputs(run.recording.age_at(30)).evidence.belief
        assert (belief and belief.layer) == layer
        assert belief is None or belief.done <= 30


def test_groups_and_readers_are_reported_apart(lastlap, tmp_path):
    tags = {"group": "step-count"}
    known = {"header": " CP2K| version\n MD| Number of time steps {total}\n", "command": "cp2k"}
    made = [
        stepping(90, app="cp2k", line=" MD| Step number {done}", tags=tags, **known),
        stepping(90, command="sim {total}", line="at {done}", tags=tags),
    ]
    for profile in (*PROFILES, *made):
        write_profile(profile, tmp_path)
    options = ("--without", "lastphase", "--without", "equation", "--cache", tmp_path / "cache")
    command = ("evaluate", "rescue", tmp_path, "--hold-out", "app", "--with", "progress", *options)
    groups = json.loads(lastlap(*command, "--json").stdout)["groups"]
    read, unread = (groups[f"step-count, with {kind} reader"] for kind in ("a", "no"))
    assert (read["kept"], unread["kept"], groups["general"]["runs"]) == (1, 0, 3)
    assert read["error_at_quarter"] < 0.05 and unread["error_at_quarter"] == 1
    result = json.loads(lastlap(*command, "--group", "step-count", "--no-readers", "--json").stdout)
    assert (result["runs"], list(result["groups"])) == (2, ["step-count"])


def test_without_progress_no_source_sees_what_a_job_printed(monkeypatch):
    seen, ask = [], Forecaster.ask
    monkeypatch.setattr(Forecaster, "ask", lambda self, jobs: seen.extend(jobs) or ask(self, jobs))
    profiles = [stepping(length_s, line="step {done}/{total}") for length_s in (30, 60)]
    for unread in (set(), {"progress"}):
        seen.clear()
        without = frozenset({"last phase", "equation", *unread})
        fitting = Fitting(settings=TrainSettings(), runner=Runner(cache=None), without=without)
        evaluate(profiles, "run", fitting)
        printed = [job.evidence.belief or PROGRESS in job.evidence.whole.channels for job in seen]
        assert printed and any(printed) == (not unread)


def test_a_replay_makes_the_forecast_that_a_controller_makes(tmp_path):
    job, *earlier = (read_profile(path) for path in sorted(CORPUS.glob("xz-*"))[::2])
    site = Site(tmp_path)
    site.teach(*earlier, user="bob")
    live = site.forecast(site.start(job, 0.95))
    site.close()
    (run,) = with_earlier_runs([Recording(job)], [Recording(one) for one in earlier])
    run = replace(run, forecaster=Forecaster.of(load_bundle(shipped_bundle_path())))
    # The controller knows neither this user nor the node's machine type.
    replayed = ReplayForecaster({"history", "equation"})(run, live.ran_s)
    assert replayed.quantiles_s == pytest.approx(live.quantiles_s, rel=1e-3)
    assert replayed.last_phase == live.last_phase == "yes"


def test_the_command_reports_kept_waste_and_runs_and_draws_them(lastlap, tmp_path):
    for profile in PROFILES:
        write_profile(profile, tmp_path)
    picture = tmp_path / "rescue.png"
    options = ("--without", "lastphase", "--without", "equation", "--cache", tmp_path / "cache")
    done = lastlap("evaluate", "rescue", tmp_path, *options, "--plot", picture, "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["runs"] == 3
    assert result["coverage"] > 0.7 and result["warned"] > 0.8 > 0.1 > result["false_warnings"]
    assert result["kept"] > 0.8 and result["waste"] < 0.3
    assert result["details"]["without"]["pace"]["kept"] < result["kept"]
    assert picture.read_bytes().startswith(b"\x89PNG")
