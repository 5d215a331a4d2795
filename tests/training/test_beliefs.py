import numpy as np

from lastlap.forecast.evidence import Evidence
from lastlap.training.beliefs import with_progress
from tests.shipped import shipped_profiles


def halfway(profile):
    return Evidence.of(profile).until(profile.duration_s / 2).whole.column("progress")[-1]


def test_the_learned_layer_comes_from_other_inputs_and_never_from_the_run_itself():
    runs = shipped_profiles("ngspice")
    asked = runs[-1]
    assert 0.45 < halfway(with_progress(asked, runs)) < 0.55
    assert with_progress(asked, [asked]) == with_progress(asked, []) != with_progress(asked, runs)


def test_a_cap_can_be_left_out():
    (early,) = (one for one in shipped_profiles("openfoam") if one.tags.get("ends") == "early")
    assert halfway(with_progress(early, [])) < 0.2
    assert np.isnan(halfway(with_progress(early, [], caps=False)))
