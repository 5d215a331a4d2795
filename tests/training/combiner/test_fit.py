import numpy as np

from lastlap.forecast.combine import belief, weighted_support
from lastlap.forecast.combiner import Combiner
from lastlap.forecast.likelihood import SHARES
from lastlap.forecast.onnx_sessions import open_session
from lastlap.training.combiner.augment import contended
from lastlap.training.combiner.examples import _moments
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
