import numpy as np
import pytest
from msgspec.structs import replace

from lastlap.core.errors import LastlapError
from lastlap.forecast.combine import belief, weighted_support
from lastlap.forecast.combiner import Combiner
from lastlap.forecast.likelihood import SHARES, total_time_likelihood
from lastlap.forecast.onnx_sessions import open_session
from lastlap.training.combiner.augment import contended
from lastlap.training.combiner.examples import Example, _moments, _with_shorter_runs
from lastlap.training.combiner.fit import fit_combiner
from lastlap.training.held_out import held_out_runs
from tests.paced import paced


def test_the_fitted_combiner_gives_the_truth_more_chance_than_none():
    rng = np.random.default_rng(0)

    def examples(apps):
        runs = [paced(n, app=app, reads_until=0.01) for app in apps for n in (10, 15, 22)]
        return list(_moments(held_out_runs([contended(run, rng) for run in runs], "input"), rng))

    model, layout = fit_combiner(examples("abcdefgh"), 0)
    unseen = examples("uvwxyz")

    def log_chance(combiner):
        supports = (weighted_support([one.likelihoods], combiner).sum(axis=0) for one in unseen)
        places = (np.abs(SHARES - example.share).argmin() for example in unseen)
        return np.mean([np.log(belief(s)[at]) for s, at in zip(supports, places, strict=True)])

    assert log_chance(Combiner(open_session(model, "test"), layout)) > log_chance(None) + 0.05


def test_an_answer_that_is_not_a_number_does_not_pass_for_a_fitted_combiner():
    broken = replace(total_time_likelihood("history", 1.0, 2.0, 1.0), weight=np.nan)
    with pytest.raises(LastlapError, match="not a number"):
        fit_combiner([Example("xz", [broken], 0.5)], 0)


def test_a_run_picked_for_outliving_others_is_an_example_only_once_it_has():
    rng = np.random.default_rng(0)
    (run,) = _with_shorter_runs(held_out_runs([paced(10), paced(40)], "input"), rng)
    shares = [example.share for example in _moments([run], rng, outliving=True)]
    assert 40 * min(shares) == pytest.approx(max(one.length_s for one in run.earlier) + 1, abs=1)
