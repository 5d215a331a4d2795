"""The paper's network in Keras: fitted with one traced step for all folds, exported to ONNX."""

import logging
import os
import threading
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from lastlap.core.channels import WINDOW_SAMPLES
from lastlap.core.errors import LastlapError
from lastlap.forecast.onnx_sessions import open_session
from lastlap.forecast.sources.lastphase.classify import run_network
from lastlap.forecast.sources.lastphase.window_features import Inputs
from lastlap.forecast.trace import Floats
from lastlap.training.lastphase.balance import Balanced
from lastlap.training.lastphase.scaler import LIMIT, Scaler

# TensorFlow reads these as it is imported. oneDNN is no faster here and rounds differently.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")

import keras
import tensorflow as tf

BATCH = 64
LEARNING_RATE = 3e-3
#: The most by which an export may differ from Keras.
PARITY = 1e-4

Weights = list[Inputs]

# A Dask worker may run tasks in several threads, and they share the traced models.
_lock = threading.Lock()

tf.get_logger().setLevel(logging.ERROR)
# Folds run side by side instead, and one thread makes results repeatable.
with suppress(RuntimeError):
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)


def build(width: int, *, unroll: bool) -> Any:
    """Section 3.4's layers, giving a logit. Unrolled trains faster; rolled exports smaller."""
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((WINDOW_SAMPLES, width)),
            layers.Bidirectional(layers.LSTM(64, return_sequences=True, unroll=unroll)),
            layers.Bidirectional(layers.LSTM(32, unroll=unroll)),
            layers.BatchNormalization(),
            # Leaky, since four plain rectifiers can all die in a short training.
            *(layers.Dense(units, activation="leaky_relu") for units in (32, 16, 8, 4)),
            layers.Dense(1),
        ]
    )


class Network:
    """One fitted network, with `bias` added to its output's bias."""

    def __init__(
        self, scaler: Scaler, data: Balanced, steps: int, seed: int, noise: float, bias: float
    ) -> None:
        self._scaler = scaler
        with _lock:
            self._trainer = _trainer(data.inputs.shape[2], seed)
            self._weights = self._trainer.fit(data, noise, steps)
        self._weights[-1] += bias

    def __call__(self, inputs: Inputs) -> Floats:
        with _lock:
            return self._trainer.predict(self._weights, self._scaler(inputs))

    def export(self, examples: Inputs) -> bytes:
        """The network and its scaler as ONNX, checked against Keras on these examples."""
        import tf2onnx

        logging.getLogger("tf2onnx").setLevel(logging.ERROR)
        scaler, width = self._scaler, examples.shape[2]
        with _lock:
            twin = build(width, unroll=False)
            twin.set_weights(self._weights)

            def serve(inputs: Any) -> dict[str, Any]:
                scaled = (inputs - scaler.mean) * scaler.factor
                scaled = tf.where(tf.math.is_nan(scaled), 0.0, scaled)
                return {"chance": tf.sigmoid(twin(tf.clip_by_value(scaled, -LIMIT, LIMIT)))}

            shape = tf.TensorSpec((None, WINDOW_SAMPLES, width), tf.float32, name="inputs")
            proto, _ = tf2onnx.convert.from_function(tf.function(serve), [shape], opset=17)
        kinds = Counter(node.op_type for node in proto.graph.node)
        if kinds["LSTM"] != 2 or kinds["Loop"]:
            raise LastlapError(f"tf2onnx {tf2onnx.__version__} did not fuse the network's LSTMs")
        model: bytes = _anonymous(proto).SerializeToString()
        error = np.abs(run_network(open_session(model, "export"), examples) - self(examples)).max()
        if not error <= PARITY:
            raise LastlapError(f"an exported network differs from Keras by {error:.2g}")
        return model


def _anonymous(proto: Any) -> Any:
    """Numbers the graph's names, which otherwise depend on what was exported before it."""
    graph = proto.graph
    names = {"": "", "inputs": "inputs", "chance": "chance"}
    for node in graph.node:
        node.name = ""
        for ends in (node.input, node.output):
            ends[:] = [names.setdefault(name, f"t{len(names)}") for name in ends]
    for tensor in graph.initializer:
        tensor.name = names[tensor.name]
    graph.initializer.sort(key=lambda tensor: tensor.name)
    for end in (*graph.input, *graph.output):
        end.type.tensor_type.shape.dim[0].dim_param = "windows"
    graph.ClearField("value_info")
    graph.name, graph.doc_string = "lastphase", ""
    return proto


class _Trainer:
    """A model whose weights are swapped, since tracing costs more than a whole fit."""

    def __init__(self, width: int, seed: int) -> None:
        keras.utils.set_random_seed(seed)
        self._seed = seed
        self._model = build(width, unroll=True)
        self._optimizer = keras.optimizers.Adam(LEARNING_RATE)
        self._optimizer.build(self._model.trainable_variables)
        self._variables = [*self._model.weights, *self._optimizer.variables]
        self._initial = [variable.numpy() for variable in self._variables]
        any_batch = [tf.TensorSpec((None, WINDOW_SAMPLES, width), tf.float32)]
        self._step = tf.function(self._descend)
        self._forward = tf.function(self._outputs, input_signature=any_batch)

    def fit(self, data: Balanced, noise: float, steps: int) -> Weights:
        for variable, value in zip(self._variables, self._initial, strict=True):
            variable.assign(value)
        random = np.random.default_rng(self._seed)
        batches = random.choice(len(data.labels), (steps, BATCH), p=data.weights)

        def noisy(rows: Any) -> Any:
            # Each sample of a window gets the same noise, so the network cannot average it away.
            shape = (len(rows), 1, data.inputs.shape[2])
            return data.inputs[rows] + random.standard_normal(shape, dtype=np.float32) * noise

        for step, rows in enumerate(batches):
            rate = np.array(LEARNING_RATE * min(1.0, 2 * (1 - step / steps)), dtype=np.float32)
            self._step(noisy(rows), data.labels[rows].astype(np.float32), rate)
        # The moving averages lag far behind after so few steps, so they are measured afresh.
        hidden = self._forward(noisy(batches[-16:].ravel()))[0].numpy()
        self._model.layers[2].moving_mean.assign(hidden.mean(axis=0))
        self._model.layers[2].moving_variance.assign(hidden.var(axis=0))
        return list(self._model.get_weights())

    def predict(self, weights: Weights, scaled: Inputs) -> Floats:
        self._model.set_weights(weights)
        batches = (scaled[at : at + 1024] for at in range(0, len(scaled), 1024))
        return np.concatenate([self._forward(batch)[1] for batch in batches], dtype=np.float64)

    def _descend(self, inputs: Any, labels: Any, rate: Any) -> None:
        variables = self._model.trainable_variables
        with tf.GradientTape() as tape:
            logits = self._model(inputs, training=True)[:, 0]
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))
        self._optimizer.learning_rate.assign(rate)
        self._optimizer.apply(tape.gradient(loss, variables), variables)

    def _outputs(self, inputs: Any) -> tuple[Any, Any]:
        """What reaches the batch normalisation, and the chance."""
        first, second, *rest = self._model.layers
        hidden = value = second(first(inputs))
        for layer in rest:
            value = layer(value)
        return hidden, tf.sigmoid(value[:, 0])


_trainer = lru_cache(maxsize=8)(_Trainer)
