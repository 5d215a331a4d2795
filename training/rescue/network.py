"""Fits the combiner in TensorFlow and exports it to ONNX.

It reads each clue's features together with their mean over all clues, so it takes any number
of clues in any order, and starts from correcting nothing.
"""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lastlap.core.errors import LastlapError
from lastlap.forecast.bundle import open_session
from lastlap.forecast.clues import PRIOR, SHARES
from lastlap.forecast.combine import (
    DOUBT,
    FAMILY_COLUMNS,
    FEATURES,
    Singles,
    corrected,
    log_support,
)
from lastlap.training.rescue.examples import Example

_WIDTH = 32
_BATCH = 64
_STEPS = 1200
_RATE = 0.01
_DECAY = 1e-3
#: How often a clue's family is hidden, which teaches the network about hardware events too.
_UNNAMED = 0.2
#: The largest correction, as the log of a factor.
_REACH = 4.0


def fit_combiner(examples: Sequence[Example], seed: int) -> bytes:
    """Maximises the likelihood of the true share done, and returns the ONNX file."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    rng = np.random.default_rng(seed)
    weights = [tf.Variable(values) for values in _initial(rng)]
    moments = [[tf.Variable(tf.zeros_like(w)) for w in weights] for _ in range(2)]
    log_prior = np.log(PRIOR).astype(np.float32)

    def step(rate: Any, *batch: Any) -> None:
        features, present, misfit, scale, weight, truth = batch
        with tf.GradientTape() as tape:
            corrections = _corrections(tf, weights, features, present)
            support = log_support(tf.math, misfit, *corrected(tf.math, scale, weight, corrections))
            chances = tf.nn.softmax(log_prior + tf.reduce_sum(support, axis=1))
            chances = (1 - DOUBT) * chances + DOUBT * np.exp(log_prior)
            loss = -tf.reduce_mean(tf.reduce_sum(truth * tf.math.log(chances), axis=1))
            loss += _DECAY * tf.add_n([tf.reduce_sum(w * w) for w in weights if w.shape.rank == 2])
        gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, weights), 1.0)
        # Adam, written out since Keras would take longer to load than this takes to train.
        for value, gradient, mean, square in zip(weights, gradients, *moments, strict=True):
            mean.assign(0.9 * mean + 0.1 * gradient)
            square.assign(0.99 * square + 0.01 * gradient * gradient)
            value.assign_sub(rate * mean / (tf.sqrt(square) + 1e-6))

    shapes = [(), (None, None, FEATURES), (None, None), *[(None, None, len(SHARES))] * 2]
    shapes += [(None, None), (None, len(SHARES))]
    traced = tf.function(step, [tf.TensorSpec(shape) for shape in shapes], autograph=False)
    for done, batch in zip(range(_STEPS), _batches(examples, rng), strict=False):
        traced(_RATE * min(1, (done + 1) / 30) * (1 - done / _STEPS), *batch)
    return _exported(tf, [w.numpy() for w in weights], examples[0].hearing.features[None])


def _initial(rng: np.random.Generator) -> list[Singles]:
    layers = [(FEATURES, _WIDTH, 1.0), (2 * _WIDTH, _WIDTH, 1.0), (_WIDTH, 2, 0.0)]
    return [
        values.astype(np.float32)
        for inputs, outputs, gain in layers
        for values in (rng.normal(0, gain / inputs**0.5, (inputs, outputs)), np.zeros(outputs))
    ]


def _corrections(tf: Any, weights: Sequence[Any], features: Any, present: Any) -> Any:
    first, first_bias, second, second_bias, last, last_bias = weights
    own = tf.tanh(tf.matmul(features, first) + first_bias)
    mask = tf.expand_dims(present, 2)
    everyone = tf.reduce_sum(own * mask, 1, keepdims=True) / tf.reduce_sum(mask, 1, keepdims=True)
    mixed = tf.matmul(own, second[:_WIDTH]) + tf.matmul(everyone, second[_WIDTH:])
    return _REACH * tf.tanh((tf.matmul(tf.tanh(mixed + second_bias), last) + last_bias) / _REACH)


def _batches(examples: Sequence[Example], rng: np.random.Generator) -> Iterator[list[Singles]]:
    """Padded with clues of no weight."""
    while True:
        chosen = [examples[i] for i in rng.integers(len(examples), size=_BATCH)]
        most = max(len(example.hearing.weight) for example in chosen)
        features = np.zeros((_BATCH, most, FEATURES), np.float32)
        misfit = np.zeros((_BATCH, most, len(SHARES)), np.float32)
        scale, weight = np.ones_like(misfit), np.zeros((_BATCH, most), np.float32)
        for row, hearing in enumerate(example.hearing for example in chosen):
            at = row, slice(len(hearing.weight))
            features[at], weight[at] = hearing.features, hearing.weight
            misfit[at], scale[at] = hearing.misfit, hearing.scale
        features[:, :, FAMILY_COLUMNS] *= rng.random((_BATCH, most, 1)) >= _UNNAMED
        bins = np.arange(len(SHARES))
        places = np.interp([-example.share for example in chosen], -SHARES, bins)
        truth = np.maximum(1 - np.abs(bins - places[:, None]), 0).astype(np.float32)
        yield [features, (weight > 0).astype(np.float32), misfit, scale, weight, truth]


def _exported(tf: Any, weights: list[Singles], probe: Singles) -> bytes:
    import tf2onnx

    signature = [
        tf.TensorSpec((None, None, FEATURES), name="features"),
        tf.TensorSpec((None, None), name="present"),
    ]
    serve = tf.function(lambda f, p: _corrections(tf, weights, f, p), signature, autograph=False)
    graph, _ = tf2onnx.convert.from_function(serve, signature, opset=17)
    model: bytes = graph.SerializeToString()
    present = np.ones(probe.shape[:2], np.float32)
    (answer,) = open_session(model, "combiner").run(None, {"features": probe, "present": present})
    if not np.allclose(answer, serve(probe, present).numpy(), atol=1e-3):
        raise LastlapError("the exported combiner does not answer as the trained one does")
    return model
