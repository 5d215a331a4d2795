import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from lastlap.core.errors import LastlapError
from lastlap.core.profiles import Profile
from lastlap.core.series import Series
from lastlap.training.lastphase.labels import (
    LabelSettings,
    LastPhaseLabel,
    last_phase,
    phase_changes,
)
from tests.simulated import simulated_run


def stepping(*starts, samples=1000):
    """A run of one-second samples whose rate switches between two levels at each start."""
    total, rows = 0, [(0,)]
    for sample in range(samples):
        total += 5000 if sum(sample >= start for start in starts) % 2 else 1000
        rows.append((total,))
    series = Series("node", ("page-faults",), tuple(range(samples + 1)), tuple(rows))
    return Profile(app="steps", duration_s=samples, period_s=1, series=(series,))


@pytest.mark.parametrize(
    ("starts", "expected"),
    [
        ((950,), LastPhaseLabel(950, "change")),
        ((900,), LastPhaseLabel(900, "change")),
        ((989,), LastPhaseLabel(989, "change")),
        ((920, 960), LastPhaseLabel(960, "change")),
        ((950, 995), LastPhaseLabel(950, "change")),
        ((899,), LastPhaseLabel(900, "fallback")),
        ((990,), LastPhaseLabel(900, "fallback")),
        ((), LastPhaseLabel(900, "fallback")),
    ],
)
def test_the_last_change_within_the_bounds_starts_the_last_phase(starts, expected):
    assert last_phase(stepping(*starts)) == expected


def test_the_bounds_and_windows_can_be_set():
    settings = LabelSettings(past=8, future=8, earliest=0.7, latest=0.85)
    assert last_phase(stepping(800, 950), settings) == LastPhaseLabel(800, "change")
    assert last_phase(stepping(950), settings) == LastPhaseLabel(700, "fallback")


@pytest.mark.parametrize("seed", range(5))
def test_jitter_is_no_phase_change(seed):
    assert phase_changes(simulated_run(samples=400, seed=seed, wrap_up=None)) == []


def test_a_change_is_found_across_nodes_and_through_jitter():
    phase = last_phase(simulated_run(samples=100, nodes=3))
    assert phase == LastPhaseLabel(pytest.approx(18.6), "change")


@given(st.lists(st.none() | st.integers(0, 10**12), min_size=1, max_size=40))
def test_any_readings_get_a_label_in_the_last_tenth(values):
    ages_s = tuple(range(len(values)))
    series = Series("node", ("page-faults", "rss-bytes"), ages_s, tuple((v, v) for v in values))
    profile = replace(stepping(samples=len(values)), series=(series,))
    assert 0.9 * len(values) <= last_phase(profile).start_s < 0.99 * len(values)


@pytest.mark.parametrize("bad", [{"past": 0}, {"earliest": 0.995}, {"threshold": 0}])
def test_impossible_settings_are_refused(bad):
    with pytest.raises(LastlapError):
        LabelSettings(**bad)
