from dataclasses import replace

import msgspec
import pytest

from lastlap.core import mica
from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.machine import Machine
from lastlap.core.profile_files import read_profiles
from lastlap.core.series import Series
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.sources.equation import Estimator
from lastlap.forecast.sources.equation.model import Formula, Term
from lastlap.training.bundle import write_bundle
from lastlap.training.equation.fitting import fit_equations
from lastlap.training.equation.train import DWARF_PROFILES, train_equations
from tests.training.equation.synthetic import CHANNELS, FAST, SLOW, corpus, early, run, true_s

PROFILES = corpus(FAST) + corpus(SLOW)


@pytest.fixture(scope="module")
def part():
    return train_equations(PROFILES)


def loaded(folder, *parts):
    write_bundle(folder, parts)
    return Estimator.of(load_bundle(folder))


@pytest.fixture(scope="module")
def equations(part, tmp_path_factory):
    return loaded(tmp_path_factory.mktemp("bundle"), part)


@pytest.mark.parametrize("machine", [FAST, SLOW])
@pytest.mark.parametrize(("app", "scope"), [("dense0", "application"), ("new", "dwarf")])
def test_the_equation_is_chosen_by_application_dwarf_and_machine(equations, machine, app, scope):
    estimate = equations.estimate(early(run("dense", 400, app=app, machine=machine)))
    assert (estimate.dwarf, estimate.scope) == ("dense", scope)
    assert estimate.total_s == pytest.approx(true_s("dense", 400, machine), rel=0.05)
    assert 0 < estimate.low_s < estimate.total_s < estimate.high_s
    assert "ln(size)" in estimate.equation
    assert estimate.equation not in estimate.says
    assert "dense" in estimate.says


def test_the_bundle_answers_as_the_fit_in_memory_does(equations):
    fitted = fit_equations(PROFILES)
    for dwarf in ("dense", "sparse", "grapht"):
        evidence = early(run(dwarf, 180, app="new", seed=9))
        assert equations.estimate(evidence) == fitted.estimate(evidence)


@pytest.mark.parametrize(("app", "scope"), [("sparse1", "application"), ("new", "pooled")])
def test_a_job_without_mica_metrics_still_has_an_estimate(equations, app, scope):
    estimate = equations.estimate(early(run("sparse", 200, app=app, mica={})))
    assert (estimate.dwarf, estimate.scope) == ("unknown", scope)
    assert estimate.low_s < true_s("sparse", 200) < estimate.high_s


def test_a_job_unlike_every_class_is_unknown(equations):
    evidence = early(run("dense", 200, app="new"))
    estimate = equations.estimate(replace(evidence, mica=evidence.mica | {mica.WORKING_SET: 2.0}))
    assert (estimate.dwarf, estimate.scope) == ("unknown", "pooled")


def test_one_users_equation_is_not_applied_to_anothers_program():
    fitted = fit_equations([run("dense", size, user="a") for size in (100, 200, 300)])
    assert fitted.estimate(early(run("dense", 250, user="a"))).scope == "application"
    assert isinstance(fitted.estimate(early(run("dense", 250, user="b"))), Abstention)


def test_what_happens_after_the_sample_changes_nothing(equations):
    profile = run("dense", 200, app="new")
    series = profile.series[0]
    rows = (*series.rows[:4], *(tuple(7 * value for value in row) for row in series.rows[4:]))
    changed = msgspec.structs.replace(
        profile,
        series=(Series("job", CHANNELS, series.ages_s, rows),),
        mica=profile.mica | {mica.WHOLE_RUN + mica.MULTIPLY_SHARE: 0.0},
    )
    assert equations.estimate(Evidence.of(changed)) == equations.estimate(early(profile))


def test_mica_metrics_are_not_used_before_they_were_known(equations):
    evidence = early(run("dense", 200, app="new"))
    late = replace(evidence, mica=evidence.mica | {mica.SAMPLED_UNTIL: 5.0})
    assert equations.estimate(late).dwarf == "unknown"


def test_the_interval_widens_beyond_the_fitted_sizes(equations):
    inside, beyond = (equations.estimate(early(run("sparse", size))) for size in (300, 1200))
    assert beyond.log_sigma > 3 * inside.log_sigma


@pytest.mark.parametrize(
    ("evidence", "reason"),
    [
        (Evidence.of(run("dense", 200)).until(2.0), "not yet 2.5s old"),
        (Evidence(app="dense0", parts=()), "not yet 2.5s old"),
        (early(run("dense", 50_000)), "computation is dense, but the job's size is far outside"),
        (early(run("dense", 200, machine=Machine(cpu="other"))), "machine type (other)"),
        (replace(Evidence.of(run("dense", 200, machine=SLOW)), machine=FAST), "long outlived"),
    ],
)
def test_it_abstains_with_a_reason(equations, evidence, reason):
    assert reason in equations.estimate(evidence).reason


def test_it_abstains_for_a_job_on_many_more_cores(equations):
    evidence = early(run("dense", 200))
    wide = replace(evidence, parts=evidence.parts * 16)
    assert "task-clock is far outside" in equations.estimate(wide).reason


def test_a_job_that_waited_at_its_start_still_has_an_estimate(equations):
    profile = run("dense", 200)
    (series,) = profile.series
    rows = tuple((cpu / 50, task / 50, *rest) for cpu, task, *rest in series.rows)
    slow = msgspec.structs.replace(profile, series=(Series("job", CHANNELS, series.ages_s, rows),))
    assert equations.estimate(early(slow)).total_s == equations.estimate(early(profile)).total_s


def test_a_negative_time_is_never_given(part):
    falling = Formula(10.0, (Term(-1.0, "linear", "size"),), log_time=False)
    changed = [msgspec.structs.replace(e, formula=falling) for e in part.data.equations]
    estimator = Estimator(msgspec.structs.replace(part.data, equations=tuple(changed)), None)
    assert "a time far outside" in estimator.estimate(early(run("dense", 200))).reason


def test_a_bundle_without_equations_abstains(tmp_path):
    assert "no runtime equations" in loaded(tmp_path).estimate(early(run("dense", 200))).reason


def test_equations_of_a_newer_format_are_refused(part, tmp_path):
    with pytest.raises(FormatError, match="newer lastlap"):
        loaded(tmp_path, replace(part, data=msgspec.structs.replace(part.data, format=99)))


def test_runs_that_were_cut_short_teach_nothing():
    with pytest.raises(LastlapError, match="3 completed runs"):
        train_equations([run("dense", size, outcome="timeout") for size in (100, 200, 300, 400)])


def test_the_shipped_bundle_knows_the_dwarf_corpus():
    shipped = Estimator.of(load_bundle(shipped_bundle_path()))
    for profile in read_profiles(DWARF_PROFILES):
        if profile.input == "size4":
            estimate = shipped.estimate(Evidence.of(profile))
            assert estimate.dwarf == profile.tags["dwarf"]
            assert estimate.total_s == pytest.approx(profile.duration_s, rel=0.3)


def test_the_model_card_prints_the_rules_and_equations(part):
    assert "dense if multiply-share > " in part.card
    assert "| dwarf sparse | x86_64 slow |" in part.card
