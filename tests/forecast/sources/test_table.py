"""A new source is one function and one row, and older bundles go on working beside it."""

import numpy as np
import pytest
from msgspec.structs import replace

from lastlap.core.wire.admin import AskModels
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.combiner import FeatureLayout, combiner_of
from lastlap.forecast.likelihood import Answer, total_time_likelihood
from lastlap.forecast.sources.table import SOURCES, Source
from lastlap.training.bundle import write_bundle
from lastlap.training.combiner import examples
from lastlap.training.combiner.train import train_combiner
from lastlap.training.lastphase.settings import TrainSettings
from lastlap.training.parallel import Runner
from tests.daemon.controller.site import Site
from tests.paced import forecast_at, paced


def forty_seconds(inputs):
    likelihood = total_time_likelihood("guess", inputs.age_s, 40.0, 0.05, "guessed", (0.5,) * 9)
    return Answer((likelihood,), "every job takes 40 s")


@pytest.fixture
def new_source(monkeypatch):
    monkeypatch.setitem(SOURCES, "guess", Source(forty_seconds))


def test_a_controller_with_the_shipped_bundle_asks_a_new_source_and_scores_it(new_source, tmp_path):
    site = Site(tmp_path)
    job = site.start(paced(40, sized=False), 0.75)
    forecast = site.forecast(job)
    assert forecast.remaining_s() == pytest.approx(10, rel=0.2)
    assert [(one.source, one.weight) for one in forecast.sources if one.answered] == [("guess", 1)]
    site.now += 10
    site.end(job)
    assert {score.source: score.endings for score in site.ask(AskModels()).sources}["guess"] == 1
    site.close()


def test_a_bundle_leaves_a_kind_that_it_never_saw_as_its_source_states_it(new_source):
    job, shipped = paced(40, sized=False), combiner_of(load_bundle(shipped_bundle_path()))
    assert forecast_at(job, 0.75, (), shipped) == forecast_at(job, 0.75)


@pytest.mark.parametrize("more", [1, 12])
def test_a_bundle_ignores_the_features_that_a_source_has_gained_since(more):
    shipped = combiner_of(load_bundle(shipped_bundle_path()))
    old = total_time_likelihood("history", 30.0, 40.0, 0.1, features=(0.3, 0.2))
    new = replace(old, features=old.features + (1.0,) * more)
    assert shipped.corrections([[old]]).any()
    np.testing.assert_equal(shipped.corrections([[new]]), shipped.corrections([[old]]))


def test_training_learns_to_discount_a_new_source_that_is_wrong(new_source, tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "_PER_SETTING", 50)
    profiles = [paced(length_s, app=app) for app in "abcdefgh" for length_s in (10, 90)]
    write_bundle(tmp_path, [train_combiner(profiles, TrainSettings(), Runner(cache=None))])
    trained = combiner_of(load_bundle(tmp_path))
    assert trained.layout == FeatureLayout(
        (*FeatureLayout().kinds, "guess"), (*FeatureLayout().families, "guessed"), 9
    )
    errors_s = [
        abs(forecast_at(paced(90), 0.3, (), one).remaining_s() - 63) for one in (trained, None)
    ]
    assert errors_s[0] < errors_s[1] / 2
