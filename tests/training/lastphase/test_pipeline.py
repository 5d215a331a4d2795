"""Trains real networks on made-up runs, and asks them as the controller does."""

import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from lastlap.cli import lastlap as command
from lastlap.core.errors import LastlapError
from lastlap.core.profile_files import write_profile
from lastlap.forecast.bundle import load_bundle
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.sources.lastphase import STRATEGIES, LastPhaseModels
from lastlap.forecast.trace import Trace
from lastlap.training.combiner.augment import scaled
from lastlap.training.lastphase.cross_validation import CrossValidation, merged, out_of_fold
from lastlap.training.lastphase.fitting import FitSpec, fit
from lastlap.training.lastphase.runs import prepare
from lastlap.training.lastphase.scores import confusion
from lastlap.training.lastphase.settings import TrainSettings
from lastlap.training.parallel import Runner
from tests.simulated import simulated_corpus, simulated_run

QUICK = TrainSettings(steps=20)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for profile in simulated_corpus():
        write_profile(profile, folder / "profiles")
    return folder


def invoke(site, *arguments):
    shared = ("--steps", QUICK.steps, "--jobs", 1, "--cache", site / "cache")
    return CliRunner().invoke(
        command, [str(a) for a in (*arguments, *shared)], catch_exceptions=False
    )


def train(site, name):
    return invoke(site, "train", site / "profiles", "-o", site / name, "--only", "lastphase")


@pytest.fixture(scope="module")
def bundle(site):
    assert train(site, "bundle").exit_code == 0
    return load_bundle(site / "bundle")


def ask(bundle, profile, share, strategy="aggregate", **changes):
    evidence = Evidence.of(profile).until(share * profile.duration_s)
    return LastPhaseModels(bundle, strategy).judge([replace(evidence, **changes)])[0]


def says_yes(answer):
    return not isinstance(answer, Abstention) and answer.verdict == "yes"


def test_a_wrap_up_is_told_from_the_middle_of_a_run(bundle):
    answers = [ask(bundle, simulated_run("writer", 100, seed=9), s) for s in (0.3, 0.7, 0.98)]
    assert [(one.verdict, one.model) for one in answers] == [
        (v, "own") for v in ("no", "no", "yes")
    ]


def test_a_new_application_gets_a_yes_only_where_its_wrap_up_shows(bundle):
    for wrap_up in (0.93, None):
        profile = simulated_run("newcomer", 100, seed=9, wrap_up=wrap_up)
        answers = [says_yes(ask(bundle, profile, share)) for share in (0.3, 0.7, 0.98)]
        assert answers == [False, False, wrap_up is not None]


@pytest.mark.parametrize(
    ("profile", "share", "changes", "says"),
    [
        (simulated_run("steady", wrap_up=None, faults=40), 0.5, {}, "under 0.7"),
        (simulated_run("newcomer", 100, seed=9), 0.3, {}, "whose end does not show"),
        (simulated_run(), 0.04, {}, "no five fresh samples"),
        (simulated_run(), 0.5, {"parts": ()}, "no five fresh samples"),
        (simulated_run(), 0.5, {"silent_nodes": 2}, "too few of its nodes"),
    ],
)
def test_it_cannot_say_and_says_why(bundle, profile, share, changes, says):
    assert says in ask(bundle, profile, share, **changes).reason


@pytest.mark.parametrize("app", ["writer", "newcomer"])
def test_a_job_far_longer_than_any_in_training_goes_to_the_general_classifier(bundle, app):
    profile = scaled(simulated_run(app, 100, seed=9), 2000)
    answers = [ask(bundle, profile, share, period_s=400.0) for share in (0.5, 0.98)]
    assert [says_yes(one) for one in answers] == [False, True]
    assert answers[1].model == "general"


def test_the_papers_variant_keeps_to_its_period_and_to_the_ages_that_it_saw():
    paper = replace(QUICK, variant="paper", steps=1)
    runs = tuple(prepare(profile, paper) for profile in simulated_corpus()[:3])
    classifier = fit(FitSpec("general", runs, paper)).classifier
    assert classifier.suits(0.2) and not classifier.suits(2.0)
    assert classifier.ceilings["age"] == pytest.approx(3 * 23.8)
    assert all(name.endswith(" rate") for name in classifier.features.names)


def test_a_missing_counter_is_not_zero_and_an_extra_one_is_ignored(bundle):
    profile = simulated_run()
    (trace,) = Evidence.of(profile).until(8).parts
    fewer = Trace(trace.channels[1:], trace.ages_s, trace.values[:, 1:])
    more = Trace(("cycles", *trace.channels), trace.ages_s, trace.values[:, [0, 0, 1, 2, 3]])
    assert ask(bundle, profile, 0.5, parts=(fewer,)) == Abstention("task-clock was not measured")
    assert ask(bundle, profile, 0.5, parts=(more,)) == ask(bundle, profile, 0.5)


def test_other_jobs_in_the_batch_change_no_answer_and_a_thinned_past_hardly_any(bundle):
    apps = ("writer", "new", "solver", "writer")
    # The general classifier may not answer in the middle of a steady run.
    runs = [simulated_run(app, wrap_up=0.76 if app == "new" else 0.93) for app in apps]
    jobs = [Evidence.of(run).until(12 + n) for n, run in enumerate(runs)]
    kept = np.r_[0:50:10, -6:0]
    thinned = [
        replace(
            job, parts=tuple(Trace(p.channels, p.ages_s[kept], p.values[kept]) for p in job.parts)
        )
        for job in jobs
    ]
    alone = [LastPhaseModels(bundle).judge([job])[0].probability for job in jobs]
    for batch, tolerance in ((jobs, 1e-5), (thinned, 0.03)):
        together = LastPhaseModels(bundle).judge([Evidence(app="writer", parts=()), *batch])[1:]
        assert [answer.probability for answer in together] == pytest.approx(alone, abs=tolerance)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_judges_a_job_split_over_nodes(bundle, strategy):
    profile = simulated_run(samples=100, seed=9)
    for share, verdict in ((0.5, "no"), (0.98, "yes")):
        (whole,) = Evidence.of(profile).until(share * profile.duration_s).parts
        third = replace(whole, values=whole.values / 3)
        answer = ask(bundle, profile, share, strategy, parts=(third, third), silent_nodes=1)
        assert answer.verdict == verdict


def test_the_bundle_answers_live_as_its_network_did_in_training(site, bundle):
    validation = CrossValidation(simulated_corpus(), QUICK, Runner(cache=None))
    fitted = fit(
        validation.spec("own", [run for run in validation.trainable if run.app == "writer"])
    )
    profile = simulated_run(seed=9)
    run = prepare(profile, QUICK)
    live = LastPhaseModels(bundle).judge(
        [Evidence.of(profile).until(age_s) for age_s in run.moments_s]
    )
    assert [one.probability for one in live] == pytest.approx(fitted.chances(run), abs=1e-4)


@pytest.mark.parametrize("nodes", [1, 2])
def test_changing_a_runs_future_changes_no_earlier_prediction(nodes):
    known = [simulated_run(samples=samples, nodes=nodes) for samples in (70, 90)]
    first = simulated_run(samples=120, nodes=nodes, input="unseen")
    # From 12 s on it works ten times as fast, and it ends at 16 s.
    series = tuple(
        msgspec.structs.replace(
            one,
            ages_s=one.ages_s[:81],
            rows=one.rows[:61] + tuple(tuple(10 * v for v in row) for row in one.rows[61:81]),
        )
        for one in first.series
    )
    second = msgspec.structs.replace(first, series=series, duration_s=16.0)
    answers = []
    for held_out in (first, second):
        validation = CrossValidation([*known, held_out], QUICK, Runner(cache=None))
        (chances,) = validation.own(validation.splits(validation.runs, "input")[2:])[0].values()
        answers.append(chances)
    early = validation.runs[-1].moments_s <= 12
    before, after = (chances[: len(early)] for chances in answers)
    assert np.isfinite(before).all()
    np.testing.assert_allclose(before[early], after[early], atol=1e-6)
    assert not np.allclose(before[~early], after[~early], atol=1e-3)


def test_shuffled_labels_score_no_better_than_always_yes():
    runs = [prepare(simulated_run(samples=n, seed=s), QUICK) for n in (200, 300) for s in range(5)]
    random = np.random.default_rng(0)

    def scores(runs):
        fitted = fit(FitSpec(kind="own", runs=tuple(runs[::2]), settings=QUICK))
        chances = [fitted.chances(run) for run in runs[1::2]]
        return confusion(
            runs[1::2], {r.digest: c for r, c in zip(runs[1::2], chances, strict=True)}
        )

    shuffled = scores([replace(run, labels=random.permutation(run.labels)) for run in runs])
    assert shuffled.f2 <= shuffled.always_yes.f2 + 0.02
    assert scores(runs).f2 > 0.85


def test_a_site_trains_on_long_runs_as_its_controller_keeps_them(tmp_path):
    def collected(seed):
        """A window for each 8% of growth in age, and the ending in full."""
        profile = simulated_run(samples=1500 + 40 * seed, seed=seed, input="")
        (whole,) = profile.series
        starts = np.unique((1.08 ** np.arange(94)).astype(int))
        tail = np.arange(len(whole.rows) - 120, len(whole.rows))
        kept = np.unique(np.r_[0, (starts[:, None] + np.arange(6)).ravel(), tail])
        ages_s, rows = ([column[n] for n in kept] for column in (whole.ages_s, whole.rows))
        series = msgspec.structs.replace(whole, ages_s=tuple(ages_s), rows=tuple(rows))
        return msgspec.structs.replace(profile, series=(series,))

    for seed in range(3):
        write_profile(collected(seed), tmp_path / "profiles" / "writer")
    result = invoke(tmp_path, "train", tmp_path / "profiles", "-o", tmp_path / "bundle")
    assert "combiner: left out, because it needs completed runs of 8" in result.stderr
    bundle, new = load_bundle(tmp_path / "bundle"), simulated_run(samples=1560, seed=9)
    assert [ask(bundle, new, share).verdict for share in (0.5, 0.97)] == ["no", "yes"]


def test_training_resumes_and_gives_the_same_bundle(site, bundle):
    exports = sorted((site / "cache").iterdir(), key=lambda path: path.stat().st_size)
    exports[-1].write_bytes(b"cut short")
    result = train(site, "again")
    assert "gates: 12 to fit, 12 already done" in result.stderr
    assert "final models: 5 to fit, 4 already done" in result.stderr
    assert load_bundle(site / "again").version == bundle.version
    assert "| steady | 3 | 3 | 8 to 32 s | 0 |" in (site / "again" / "MODEL_CARD.md").read_text()


def test_evaluation_scores_beside_its_baselines_and_draws_the_runs(site):
    arguments = ("--app", "writer", "--importance", "--heatmaps", site / "maps", "--json")
    result = json.loads(invoke(site, "evaluate", "lastphase", site / "profiles", *arguments).stdout)
    assert min(result["f2"], result["f2_counters"], result["f2_paper"], result["f2_xgboost"]) > 0.6
    assert result["f2_always_yes"] == pytest.approx(0.25, abs=0.03)
    assert result["apps"]["writer"]["changes"] == 3
    falls = result["importance"]["writer"]
    assert max(falls.values()) > falls["rss-bytes"] == 0
    assert (site / "maps" / "writer.png").read_bytes().startswith(b"\x89PNG")


def test_holding_out_applications_reports_the_gate_and_false_alarms(site):
    arguments = ("evaluate", "lastphase", site / "profiles", "--hold-out", "app", "--leave-one-out")
    result = json.loads(invoke(site, *arguments, "--json").stdout)
    assert result["predictability"]["predictable"] == ["mesher", "solver", "writer"]
    assert (
        result["predictability"]["f2_general_on_predictable"] > 0.7 > result["apps"]["steady"]["f2"]
    )
    assert result["false_alarms"]["stall"]["runs"] == 1
    assert "3 programs are predictable" in invoke(site, *arguments).stdout


def test_folds_that_share_a_spec_all_get_their_answers():
    validation = CrossValidation(simulated_corpus()[:3], QUICK, Runner(cache=None))
    spec, tested = validation.spec("own", validation.runs[:1]), validation.runs[1:]
    results = validation.runner.answers("", [(spec, [run]) for run in tested])
    assert all(run.digest in result for run, result in zip(tested, results, strict=True))


def test_a_gate_never_sees_the_held_out_group(site):
    # Two runs are too few to pass a gate, so the third must not help them to.
    answers = out_of_fold(simulated_corpus()[:3], "input", QUICK, Runner(cache=site / "cache"))
    assert all(np.isnan(one.chances).all() and len(one.chances) for one in answers)


def test_folds_on_a_dask_cluster_give_the_same_answers():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "protocol": "tcp://", "scheduler_kwargs": {"dashboard": False}}
    options |= dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")

    def answers(**where):
        validation = CrossValidation(simulated_corpus()[:3], QUICK, Runner(cache=None, **where))
        return merged(validation.own(validation.splits(validation.runs, "input")))

    with distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        remote = answers(dask=cluster.scheduler_address)
        assert cluster.workers[0].state.executed_count >= 3
    np.testing.assert_equal(remote, answers())


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (("train", "-o", "out"), "too little data: a program needs 3 .* is 2"),
        (("train", "-o", "out", "--machine", "sparc"), "there are: x86_64 Test CPU"),
        (("evaluate", "lastphase"), "no program has a second input; try --hold-out run"),
        (("evaluate", "lastphase", "--hold-out", "app"), "takes 3, not 1"),
        (("evaluate", "lastphase", "--app", "xz"), "no profile of xz"),
        (("evaluate", "lastphase", "--hold-out", "run", "--dask", "nothing"), "neither a Dask"),
    ],
)
def test_what_cannot_be_done_is_said_plainly(tmp_path, monkeypatch, arguments, says):
    monkeypatch.chdir(tmp_path)
    for seed in range(2):
        write_profile(simulated_run(seed=seed), tmp_path)
    with pytest.raises(LastlapError, match=says):
        invoke(tmp_path, *arguments, tmp_path)
    assert not (tmp_path / "out").exists()
