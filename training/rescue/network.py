"""Fits the combiner and exports it to ONNX.

Moments of one run repeat each other, so a corpus is worth about as many examples as it has
inputs. The model is therefore linear and strongly shrunk: weights that all clues share, and
small departures for each kind of clue.
"""

from collections.abc import Sequence

import numpy as np

from lastlap.core.errors import LastlapError
from lastlap.forecast.bundle import open_session
from lastlap.forecast.clues import KINDS, NOTES, PRIOR, SHARES
from lastlap.forecast.combine import (
    DOUBT,
    FAMILY_COLUMNS,
    FEATURES,
    FREEDOM,
    STRAY,
    Singles,
    corrected,
)
from lastlap.training.rescue.examples import Example

_BATCH = 48
_STEPS = 500
_RATE = 0.04
#: Ridge penalties on the shared weights and on each kind's departures from them.
_SHARED_DECAY = 0.01
_OWN_DECAY = 0.03
#: How often a clue's family is hidden, which teaches the model about hardware events too.
_UNNAMED = 0.1
#: The largest correction, as the log of a factor.
_REACH = 4.0
_LOG_PRIOR = np.log(PRIOR).astype(np.float32)


def fit_combiner(examples: Sequence[Example], seed: int) -> bytes:
    """Maximises the likelihood of the true share done with Adam, and returns the ONNX file."""
    rng = np.random.default_rng(seed)
    # The first block is shared; then comes one for each kind.
    blocks = np.zeros((1 + len(KINDS), FEATURES, 2), np.float32)
    decay = np.full_like(blocks, _OWN_DECAY)
    decay[0] = _SHARED_DECAY
    decay[0, : len(KINDS)] = _SHARED_DECAY / 10
    # Notes mean something else for each kind, so no weight on them is shared.
    free = np.ones_like(blocks)
    free[0, FAMILY_COLUMNS.stop : FAMILY_COLUMNS.stop + NOTES] = 0
    mean, square = np.zeros_like(blocks), np.zeros_like(blocks)
    for step in range(_STEPS):
        batch = [examples[i] for i in rng.integers(len(examples), size=_BATCH)]
        by_kind = _gradient(blocks[0] + blocks[1:], batch, rng)
        gradient = free * np.concatenate([by_kind.sum(axis=0)[None], by_kind]) + 2 * decay * blocks
        mean += 0.1 * (gradient - mean)
        square += 0.01 * (gradient**2 - square)
        rate = _RATE * min(1, (step + 1) / 30) * (1 - step / _STEPS)
        blocks -= rate * mean / (np.sqrt(square) + 1e-6)
    return _exported(blocks[0] + blocks[1:], examples[0].hearing.features)


def _corrections(weights: Singles, features: Singles) -> Singles:
    """`weights` is kinds x features x 2; the first features say which kind a clue is."""
    linear = np.einsum("nk,kno->no", features[:, : len(KINDS)], features @ weights)
    return np.asarray(_REACH * np.tanh(linear / _REACH))


def _gradient(weights: Singles, batch: Sequence[Example], rng: np.random.Generator) -> Singles:
    """Of the mean negative log-likelihood, through `combine.log_support` and `combine.belief`."""
    features, misfit, scale, weight = (
        np.concatenate([getattr(example.hearing, name) for example in batch])
        for name in ("features", "misfit", "scale", "weight")
    )
    features[:, FAMILY_COLUMNS] *= rng.random((len(features), 1)) >= _UNNAMED
    counts = np.array([len(example.hearing.weight) for example in batch])
    corrections = _corrections(weights, features)
    scale, weight = corrected(scale, weight, corrections)
    spread = 1 + np.square(misfit / scale) / FREEDOM
    fit = spread**-2
    support = weight[:, None] * np.log(fit + STRAY)

    logs = _LOG_PRIOR + np.add.reduceat(support, counts.cumsum() - counts)
    chances = np.exp(logs - logs.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    bins = np.arange(len(SHARES))
    places = np.interp([-example.share for example in batch], -SHARES, bins)
    truth = np.maximum(1 - np.abs(bins - places[:, None]), 0)
    truth *= (1 - DOUBT) * chances / ((1 - DOUBT) * chances + DOUBT * PRIOR)
    pull = (chances * truth.sum(axis=1, keepdims=True) - truth).astype(np.float32) / len(batch)
    pull = np.repeat(pull, counts, axis=0)

    by_scale = weight * (pull * 4 * fit / (fit + STRAY) * (1 - 1 / spread)).sum(axis=1)
    by_output = np.column_stack([by_scale, (pull * support).sum(axis=1)])
    by_output *= 1 - (corrections / _REACH) ** 2
    return np.asarray(features.T @ (features[:, : len(KINDS)].T[:, :, None] * by_output))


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
        [helper.make_tensor_value_info("corrections", TensorProto.FLOAT, ["clues", 2])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    model: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    (answer,) = open_session(model, "combiner").run(None, {"features": probe})
    if not np.allclose(answer, _corrections(weights, probe), atol=1e-3):
        raise LastlapError("the exported combiner does not answer as the fitted one does")
    return model
