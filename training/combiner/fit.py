"""Fits the combiner and exports it to ONNX.

Moments of one run repeat each other, so a corpus is worth about as many examples as it has
inputs. The model is therefore linear and strongly shrunk, with its own weights for each kind of
clue. The alternatives' odds are fitted first, to explain what was read at the true share done.
The clues' weights are then fitted to make the pooled belief find that share.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax

from lastlap.core.errors import LastlapError
from lastlap.forecast.combine import (
    BLUR,
    CORRECTIONS,
    DOUBT,
    FAMILY_COLUMNS,
    FEATURES,
    features_of,
    log_support,
)
from lastlap.forecast.likelihood import KINDS, MOST_ALTERNATIVES, PRIOR, SHARES
from lastlap.forecast.onnx_sessions import open_session
from lastlap.forecast.trace import Floats, Singles
from lastlap.training.combiner.examples import Example

_STEPS = 30
#: Ridge penalties, for the mean loss of a clue and of an example.
_ODDS_DECAY = 0.001
_WEIGHT_DECAY = 0.002
#: How often a clue's family is hidden, which teaches the model about hardware events too.
_UNNAMED = 0.1
#: As fitted, the weights leave the intervals too narrow on programs that the fit has not seen.
_CAUTION = 0.8
#: The largest correction, as the log of a factor.
_REACH = 4.0

#: The loss of some outputs, and its gradient.
Loss = Callable[[Singles], tuple[float, Singles]]


def fit_combiner(examples: Sequence[Example], seed: int) -> bytes:
    """Returns the ONNX file."""
    features = np.concatenate([features_of(example.clues) for example in examples])
    named = np.random.default_rng(seed).random((len(features), 1)) >= _UNNAMED
    features[:, FAMILY_COLUMNS] *= named
    bins = np.array([np.abs(SHARES - example.share).argmin() for example in examples])
    weights = np.zeros((len(KINDS), FEATURES, CORRECTIONS), np.float32)
    weights[:, :, 1:] = _fit(features, MOST_ALTERNATIVES, _odds_loss(examples, bins), _ODDS_DECAY)
    pooled = _pooled_loss(examples, bins, _corrections(weights, features))
    weights[:, :, :1] = _fit(features, 1, pooled, _WEIGHT_DECAY)
    weights[np.arange(len(KINDS)), np.arange(len(KINDS)), 0] += np.log(_CAUTION)
    return _exported(weights, features[:100])


def _corrections(weights: Singles, features: Singles) -> Singles:
    """`weights` is kinds x features x outputs; the first features say which kind a clue is."""
    linear = np.zeros((len(features), weights.shape[2]), np.float32)
    for kind, own in enumerate(weights):
        rows = features[:, kind] > 0
        linear[rows] = features[rows] @ own
    return np.asarray(_REACH * np.tanh(linear / _REACH))


def _fit(features: Singles, outputs: int, loss: Loss, decay: float) -> Singles:
    shape = (len(KINDS), FEATURES, outputs)
    decays = np.full(shape, decay)
    decays[:, : len(KINDS)] /= 10
    rows = [np.flatnonzero(features[:, kind]) for kind in range(len(KINDS))]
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
    return np.asarray(best.x.reshape(shape), dtype=np.float32)


def _odds_loss(examples: Sequence[Example], bins: NDArray[np.intp]) -> Loss:
    """How unlikely each clue's readings are at the true share, its alternatives mixed."""
    clues = [(clue, at) for e, at in zip(examples, bins, strict=True) for clue in e.clues]
    odds = np.full((len(clues), MOST_ALTERNATIVES), -np.inf, np.float32)
    fits = np.zeros_like(odds)
    for i, (clue, at) in enumerate(clues):
        odds[i, : len(clue.odds)], fits[i, : len(clue.odds)] = clue.odds, clue.fits[:, at]
    fits = fits / (fits.max(axis=1, keepdims=True) + 1e-30) + 1e-4

    def loss(corrections: Singles) -> tuple[float, Singles]:
        before = softmax(odds + corrections, axis=1)
        after = before * fits
        mixed = after.sum(axis=1, keepdims=True)
        return -float(np.log(mixed).mean(dtype=float)), (before - after / mixed) / len(clues)

    return loss


def _pooled_loss(examples: Sequence[Example], bins: NDArray[np.intp], corrections: Singles) -> Loss:
    """How unlikely the true share is under `combine.belief`, as the clues' weights change."""
    counts = np.array([len(example.clues) for example in examples])
    starts = counts.cumsum() - counts
    clues = [clue for example in examples for clue in example.clues]
    support = log_support(clues, corrections)
    defaults = np.array([clue.weight for clue in clues], np.float32)
    reaching = (1 - DOUBT) * BLUR.T[bins]

    def loss(factors: Singles) -> tuple[float, Singles]:
        weighted = support * (defaults[:, None] * np.exp(factors))
        chances = softmax(np.log(PRIOR) + np.add.reduceat(weighted, starts), axis=1)
        right = (chances * reaching).sum(axis=1, keepdims=True)
        found = right + DOUBT * PRIOR[bins, None]
        pull = chances * (right - reaching) / found / len(examples)
        pull = np.repeat(pull.astype(np.float32), counts, axis=0)
        return -float(np.log(found).mean()), np.einsum("ns,ns->n", pull, weighted)[:, None]

    return loss


def _exported(weights: Singles, probe: Singles) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    constants = {
        "weights": weights / np.float32(_REACH),
        "kind_columns": np.eye(FEATURES, len(KINDS), dtype=np.float32),
        "reach": np.array(_REACH, np.float32),
    }
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["features", "kind_columns"], ["kinds"]),
            helper.make_node("MatMul", ["features", "weights"], ["each"]),
            helper.make_node("Einsum", ["kinds", "each"], ["linear"], equation="nk,kno->no"),
            helper.make_node("Tanh", ["linear"], ["bounded"]),
            helper.make_node("Mul", ["bounded", "reach"], ["corrections"]),
        ],
        "combiner",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["clues", FEATURES])],
        [helper.make_tensor_value_info("corrections", TensorProto.FLOAT, ["clues", CORRECTIONS])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    model: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    (answer,) = open_session(model, "combiner").run(None, {"features": probe})
    if not np.allclose(answer, _corrections(weights, probe), atol=1e-3):
        raise LastlapError("the exported combiner does not answer as the fitted one does")
    return model
