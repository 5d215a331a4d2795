"""Fits the combiner and exports it to ONNX.

Moments of one run repeat each other, so a corpus is worth about as many examples as it has
inputs. The model is therefore linear and strongly shrunk, with its own weights for each kind of
likelihood. The alternatives' odds are fitted first, to explain what was read at the true share
done. The weights are then fitted to make the pooled belief find that share.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax

from lastlap.core.errors import LastlapError
from lastlap.forecast.combine import BLUR, CASES, DOUBT, log_priors, log_support
from lastlap.forecast.combiner import CORRECTIONS, FeatureLayout
from lastlap.forecast.likelihood import MOST_ALTERNATIVES, PRIOR, SHARES
from lastlap.forecast.onnx_sessions import open_session
from lastlap.forecast.trace import Floats, Singles
from lastlap.training.combiner.examples import Example
from lastlap.training.onnx_graph import serialised

_STEPS = 30
#: Ridge penalties, for the mean loss of a likelihood and of an example.
_ODDS_DECAY = 0.001
_WEIGHT_DECAY = 0.001
#: How often a family is hidden, which teaches the model about hardware events too.
_UNNAMED = 0.1
#: Most examples are made harder than real runs, on which the fitted weights give too wide a range.
_SHARPENING = 1.35
#: The largest correction, as the log of a factor.
_REACH = 4.0

#: The loss of some outputs, and its gradient.
Loss = Callable[[Singles], tuple[float, Singles]]


def fit_combiner(examples: Sequence[Example], seed: int) -> tuple[bytes, FeatureLayout]:
    """Returns the ONNX file, and the layout of the table that it reads."""
    layout = FeatureLayout().extended([one for example in examples for one in example.likelihoods])
    kinds = len(layout.kinds)
    features = layout.table([example.likelihoods for example in examples])
    named = np.random.default_rng(seed).random((len(features), 1)) >= _UNNAMED
    features[:, kinds : kinds + len(layout.families)] *= named
    bins = np.array([np.abs(SHARES - example.share).argmin() for example in examples])
    weights = np.zeros((kinds, features.shape[1], CORRECTIONS), np.float32)
    odds = _odds_loss(examples, bins)
    weights[:, :, 1:] = _fit(features, kinds, MOST_ALTERNATIVES, odds, _ODDS_DECAY)
    pooled = _pooled_loss(examples, bins, _corrections(weights, features))
    weights[:, :, :1] = _fit(features, kinds, 1, pooled, _WEIGHT_DECAY)
    weights[np.arange(kinds), np.arange(kinds), 0] += np.log(_SHARPENING)
    return _exported(weights, features[:100]), layout


def _corrections(weights: Singles, features: Singles) -> Singles:
    """`weights` is kinds x features x outputs; the first features say which kind a row is."""
    linear = np.zeros((len(features), weights.shape[2]), np.float32)
    for kind, own in enumerate(weights):
        rows = features[:, kind] > 0
        linear[rows] = features[rows] @ own
    return np.asarray(_REACH * np.tanh(linear / _REACH))


def _fit(features: Singles, kinds: int, outputs: int, loss: Loss, decay: float) -> Singles:
    shape = (kinds, features.shape[1], outputs)
    decays = np.full(shape, decay)
    decays[:, :kinds] /= 10
    rows = [np.flatnonzero(features[:, kind]) for kind in range(kinds)]
    # A kind that is seldom met has a small part in the loss, and so gets a small penalty.
    decays *= np.array([len(own) / max(map(len, rows)) for own in rows]).clip(0.1)[:, None, None]

    def objective(flat: Floats) -> tuple[float, Floats]:
        weights = flat.reshape(shape)
        corrections = _corrections(weights.astype(np.float32), features)
        value, slope = loss(corrections)
        slope = slope * (1 - np.square(corrections / _REACH))
        gradient = np.array([features[own].T @ slope[own] for own in rows])
        return value + (decays * weights**2).sum(), (gradient + 2 * decays * weights).ravel()

    start = np.zeros(decays.size)
    best = minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS})
    if not np.isfinite(best.fun):
        raise LastlapError("the combiner cannot be fitted: a source's answer is not a number")
    return np.asarray(best.x.reshape(shape), dtype=np.float32)


def _odds_loss(examples: Sequence[Example], bins: NDArray[np.intp]) -> Loss:
    """How unlikely the readings are at the true share, each likelihood's alternatives mixed."""
    pairs = [(one, at) for e, at in zip(examples, bins, strict=True) for one in e.likelihoods]
    odds = log_priors([one for one, _ in pairs])
    fits = np.zeros_like(odds)
    for row, (one, at) in zip(fits, pairs, strict=True):
        row[: len(one.log_prior)] = one.density[:, at]
    fits = fits / (fits.max(axis=1, keepdims=True) + 1e-30) + 1e-4

    def loss(corrections: Singles) -> tuple[float, Singles]:
        before = softmax(odds + corrections, axis=1)
        after = before * fits
        mixed = after.sum(axis=1, keepdims=True)
        return -float(np.log(mixed).mean(dtype=float)), (before - after / mixed) / len(pairs)

    return loss


def _pooled_loss(examples: Sequence[Example], bins: NDArray[np.intp], corrections: Singles) -> Loss:
    """How unlikely the true share is under `combine.belief`, as the weights change."""
    counts = np.array([len(example.likelihoods) for example in examples])
    starts = counts.cumsum() - counts
    likelihoods = [one for example in examples for one in example.likelihoods]
    support = log_support(likelihoods, corrections)
    defaults = np.array([one.weight for one in likelihoods], np.float32)
    reaching = (1 - DOUBT) * BLUR.T[bins]

    def loss(factors: Singles) -> tuple[float, Singles]:
        weighted = support * (defaults[:, None] * np.exp(factors))
        summed = np.add.reduceat(weighted, starts)
        found, pull = DOUBT * PRIOR[bins, None], np.zeros_like(reaching)
        for chance, factor in CASES:
            chances = softmax(np.log(PRIOR) + factor * summed, axis=1)
            right = (chances * reaching).sum(axis=1, keepdims=True)
            found = found + chance * right
            pull += chance * factor * chances * (right - reaching)
        pull = np.repeat((pull / found / len(examples)).astype(np.float32), counts, axis=0)
        return -float(np.log(found).mean()), np.einsum("ns,ns->n", pull, weighted)[:, None]

    return loss


def _exported(weights: Singles, probe: Singles) -> bytes:
    from onnx.helper import make_node

    kinds, width, _ = weights.shape
    constants = {
        "weights": weights / np.float32(_REACH),
        "kind_columns": np.eye(width, kinds, dtype=np.float32),
        "reach": np.array(_REACH, np.float32),
    }
    nodes = [
        make_node("MatMul", ["features", "kind_columns"], ["kinds"]),
        make_node("MatMul", ["features", "weights"], ["each"]),
        make_node("Einsum", ["kinds", "each"], ["linear"], equation="nk,kno->no"),
        make_node("Tanh", ["linear"], ["bounded"]),
        make_node("Mul", ["bounded", "reach"], ["corrections"]),
    ]
    model = serialised("combiner", nodes, constants, features=width, corrections=CORRECTIONS)
    (answer,) = open_session(model, "combiner").run(None, {"features": probe})
    if not np.allclose(answer, _corrections(weights, probe), atol=1e-3):
        raise LastlapError("the exported combiner does not answer as the fitted one does")
    return model
