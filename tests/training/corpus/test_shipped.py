"""Holds the recorded corpus to what the docs say of it."""

from collections import Counter, defaultdict
from pathlib import Path
from statistics import median

import pytest

from lastlap.core.profile_files import profile_paths, read_profiles
from lastlap.forecast.trace import Trace
from lastlap.training.corpus.recording import pending
from lastlap.training.corpus.workloads import SHIPPED, read_cases

FOLDER = SHIPPED.with_name("profiles")
PAGE = Path(__file__).parents[3] / "docs/results/corpus.md"


@pytest.fixture(scope="module")
def profiles():
    return [profile for profile in read_profiles(FOLDER) if "group" not in profile.tags]


def test_the_profiles_are_exactly_the_runs_of_the_shipped_list(profiles):
    cases = read_cases()
    assert not pending(cases, FOLDER)
    assert len(profiles) == sum(case.runs for case in cases)
    assert sum(path.stat().st_size for path in profile_paths(FOLDER)) < 15e6


def test_twenty_programs_finish_three_inputs_three_times_in_the_documented_seconds(profiles):
    durations = defaultdict(lambda: defaultdict(list))
    for profile in profiles:
        if "negative" not in profile.tags:
            assert profile.outcome == "completed"
            durations[profile.app][profile.input].append(profile.duration_s)
    assert len(durations) == 20
    page, under_twofold = PAGE.read_text(), set()
    for app, inputs in durations.items():
        assert [len(runs) for runs in inputs.values()] == [3, 3, 3], app
        medians = [median(inputs[name]) for name in ("small", "medium", "large")]
        assert " | ".join([f"`{app}`", *(f"{seconds:.1f}" for seconds in medians)]) in page
        if max(medians) < 2 * min(medians):
            under_twofold.add(app)
    assert under_twofold == {"minimap2", "povray", "xz"}


def test_no_program_is_told_its_size(profiles):
    assert {Trace.of(profile.series[0]).latest("size-hint") for profile in profiles} == {None}


def test_each_mpi_rank_has_a_series_with_its_share_of_the_work(profiles):
    parallel = [profile for profile in profiles if len(profile.series) > 1]
    assert {profile.app for profile in parallel} == {"hpcc", "lammps"}
    for profile in parallel:
        for series in profile.series:
            assert Trace.of(series).latest("task-clock") > 700 * profile.duration_s


def test_the_negatives_are_of_four_kinds_and_the_hung_ones_really_hang(profiles):
    negatives = [profile for profile in profiles if "negative" in profile.tags]
    assert Counter((profile.tags["negative"], profile.outcome) for profile in negatives) == {
        ("checkpoint", "completed"): 3,
        ("steps", "completed"): 3,
        ("stall", "completed"): 2,
        ("stall", "timeout"): 3,
        ("spin", "completed"): 2,
        ("spin", "timeout"): 3,
    }
    for profile in negatives:
        if profile.outcome == "timeout":
            clock = Trace.of(profile.series[0]).column("task-clock")
            assert clock[10] > 500
            assert (clock[-1] - clock[-11] > 1000) == (profile.tags["negative"] == "spin")
