import json
from collections import Counter
from pathlib import Path

import msgspec
import pytest

from lastlap.core import mica
from lastlap.core.profile_files import read_profiles, write_profile
from lastlap.forecast.bundle import load_bundle
from lastlap.forecast.sources.equation.model import DWARFS, PART, EquationsPart
from lastlap.training.corpus.workloads import read_cases
from lastlap.training.equation import dwarfs
from lastlap.training.equation.bee_colony import Colony
from lastlap.training.equation.evaluation import evaluate, shuffled_times
from lastlap.training.equation.kiviat import compare
from lastlap.training.equation.selection import SearchSettings
from lastlap.training.equation.train import DWARF_PROFILES, train_equations
from tests.training.equation.synthetic import FAST, corpus, run

QUICK = SearchSettings(colony=Colony(bees=60, iterations=8, searches=1), most_terms=2)


def saved(profiles, folder):
    for profile in profiles:
        write_profile(profile, folder)
    return folder


def test_known_laws_are_learned_and_the_interval_holds():
    result = evaluate(corpus(noise=0.1), "input", QUICK)
    assert result["error_total"] < 0.15 < result["baselines"]["median"]["error_total"]
    assert result["dwarf_accuracy"] == result["dwarf_accuracy_10_fold"] == 1
    assert result["skill"] > 0.6
    assert result["coverage"] >= 0.8
    assert result["interval_ratio"] < 1.8


def test_shuffled_runtimes_show_no_skill():
    result = evaluate(shuffled_times(corpus(), 0), "input", QUICK)
    assert result["skill"] <= 0


def test_a_misclassified_program_counts_in_full():
    # It looks like a graph traversal, but its time grows like that of dense algebra.
    odd = [run("dense", size, app="odd", mica=run("grapht", size).mica) for size in (400, 450, 500)]
    result = evaluate(corpus() + odd, "app", QUICK)
    assert result["confusion"]["dense"]["grapht"] == 3
    assert result["apps"]["odd"]["error_total"] > 0.7


def test_the_command_gives_null_for_dwarfs_that_nobody_tagged(lastlap, tmp_path):
    profiles = [run("dense", size, tags={}, mica={}) for size in (100, 150, 200, 300)]
    done = lastlap("evaluate", "runtime", saved(profiles, tmp_path), "--json")
    result = json.loads(done.stdout)
    assert result["dwarf_accuracy"] is None
    assert 0 < result["error_median"] < 0.1
    assert 0 < result["error_total"] < 0.1


def test_the_papers_settings_can_be_selected(lastlap, tmp_path):
    folder = saved(corpus(programs=1, sizes=(100, 200, 300, 400)), tmp_path)
    done = lastlap("evaluate", "runtime", folder, "--paper", "--bees", 30, "--iterations", 3)
    assert "size_alone" in done.stdout
    assert "stratified 10-fold" in done.stdout


def test_a_bundle_can_be_trained_with_the_papers_settings(lastlap, tmp_path):
    folder = saved(corpus(programs=1, sizes=(100, 200, 300, 400)), tmp_path / "profiles")
    options = ("--only", "equations", "--paper", "--bees", 30, "--iterations", 3)
    options += ("--cache", tmp_path / "cache")
    done = lastlap("train", folder, "-o", tmp_path / "bundle", *options)
    assert done.returncode == 0, done.stderr
    equations = load_bundle(tmp_path / "bundle").part(PART, EquationsPart).equations
    assert {equation.scope for equation in equations} == {"dwarf", "pooled"}
    assert all(str(equation.formula).startswith("seconds = ") for equation in equations)


@pytest.mark.parametrize(
    ("profiles", "message"),
    [
        ([run("dense", 100), run("dense", 200)], "at least two apps"),
        ([run("dense", 100, tags={"dwarf": "dence"})], "has dwarf 'dence'"),
        ([run("dense", 100, mica={mica.SAMPLED_UNTIL: 1e308})], "impossible sampled-until-s"),
    ],
)
def test_unusable_profiles_get_one_line(lastlap, tmp_path, profiles, message):
    done = lastlap("evaluate", "runtime", saved(profiles, tmp_path), "--hold-out", "app")
    assert done.returncode != 0
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_the_sample_is_compared_with_the_whole_run_in_z_scores(lastlap, tmp_path):
    whole = mica.WHOLE_RUN + mica.MULTIPLY_SHARE
    profiles = [
        run("dense", size, app="$x^$", mica={mica.MULTIPLY_SHARE: share + 0.05, whole: share})
        for size, share in ((100, 0.1), (200, 0.3))
    ]
    gaps = compare(profiles).gaps()
    assert gaps[mica.MULTIPLY_SHARE]["median"] == pytest.approx(0.5)
    assert gaps["page-faults"]["median"] == pytest.approx(0, abs=1e-9)
    assert gaps[mica.WORKING_SET]["median"] is None
    done = lastlap("evaluate", "sample", saved(profiles, tmp_path), "--plot", tmp_path / "k.png")
    assert "multiply-share" in done.stdout
    assert (tmp_path / "k.png").read_bytes().startswith(b"\x89PNG")


def test_the_dwarf_corpus_is_recorded_as_listed_with_ten_programs_a_dwarf():
    profiles = read_profiles(DWARF_PROFILES)
    for name, outcome, programs in (("workloads", "completed", 3), ("tree", "timeout", 7)):
        cases = read_cases(Path(dwarfs.__file__).with_name(f"{name}.toml"))
        own = [profile for profile in profiles if profile.outcome == outcome]
        assert {(p.app, p.input) for p in own} == {(case.app, case.input) for case in cases}
        tags = {profile.app: profile.tags["dwarf"] for profile in own}
        assert Counter(tags.values()) == dict.fromkeys(DWARFS, programs)


def test_a_run_that_was_cut_short_grows_the_tree_and_no_equation():
    timed = [run("dense", size) for size in (100, 200, 300)]
    longer = {mica.SAMPLED_UNTIL: 8.0}
    cut = [run("grapht", size, outcome="timeout") for size in (100, 200, 300, 400)]
    cut = [msgspec.structs.replace(p, mica=p.mica | longer) for p in cut]
    model = train_equations([*timed, *cut], settings=QUICK).data
    assert model.classes.names == ("dense", "grapht")
    assert model.sample_s == 2.5
    assert {equation.name for equation in model.equations} == {"dense0"}


@pytest.mark.parametrize(("sampled_s", "tags"), [(2.6, {}), (8.1, {"dwarf": "dense"})])
def test_a_site_with_too_few_tags_gets_the_shipped_classes_and_its_own_equations(sampled_s, tags):
    profiles = [
        msgspec.structs.replace(p, tags=tags, mica=p.mica | {mica.SAMPLED_UNTIL: sampled_s})
        for p in corpus(programs=1)
    ]
    model = train_equations(profiles, settings=QUICK).data
    assert set(model.classes.names) == set(DWARFS)
    assert model.sample_s == pytest.approx(sampled_s - 0.1)
    assert {equation.machine for equation in model.equations} == {FAST.kind}


def test_hints_tell_apart_runs_whose_input_files_are_the_same():
    profiles = [run("dense", size, input="900 bytes", tags={}) for size in (100, 150, 200, 300)]
    result = evaluate(profiles, "input", QUICK)
    assert result["answered_by"] == {"application": 4}
    assert result["error_total"] < 0.1
