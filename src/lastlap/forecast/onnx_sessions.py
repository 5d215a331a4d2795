"""Opens ONNX models with onnxruntime, so that hundreds fit in one process."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lastlap.core.errors import FormatError

Tensors = dict[str, NDArray[np.float32]]


class Session(Protocol):
    """A model that is ready to run."""

    def run(self, outputs: None, inputs: Tensors) -> Sequence[Any]: ...


def open_session(model: bytes, name: str) -> Session:
    """A single-threaded session on the shared arena, which keeps each model under 1 MB."""
    runtime = _runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # The further optimisations cost memory and gain these small graphs nothing.
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.use_env_allocators", "1")
    with refusing(f"cannot load model {name}"):
        session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    # The session keeps a copy of the file only to retry on another provider, and there is none.
    # No public call frees it. A test fails if a release keeps it under another name.
    session.disable_fallback()
    session._model_bytes = None
    ready: Session = session
    return ready


class SharedGraphs:
    """Models that differ only in their weights share a session, which is fed those at each run.

    That saves 0.3 MB and 3 ms for each, and costs the 17 MB that importing `onnx` takes.
    """

    def __init__(self) -> None:
        self._sessions: dict[bytes, Session] = {}

    def open(self, model: bytes, name: str) -> Session:
        with refusing(f"cannot load model {name}"):
            graph, weights = _split(model)
        if graph not in self._sessions:
            self._sessions[graph] = open_session(graph, name)
        return _Weighted(self._sessions[graph], weights)


@dataclass(frozen=True, eq=False)
class _Weighted:
    graph: Session
    weights: Tensors

    def run(self, outputs: None, inputs: Tensors) -> Sequence[Any]:
        return self.graph.run(outputs, self.weights | inputs)


def _split(model: bytes) -> tuple[bytes, Tensors]:
    """The model with its weights turned into inputs, and those weights."""
    import onnx

    proto = onnx.load_model_from_string(model)
    graph, weights = proto.graph, {}
    for place, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.data_type == onnx.TensorProto.FLOAT and tensor.dims and tensor.raw_data:
            name, shape = tensor.name, tuple(tensor.dims)
            weights[name] = np.frombuffer(tensor.raw_data, "<f4").reshape(shape).astype(np.float32)
            graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, shape))
            del graph.initializer[place]
    return proto.SerializeToString(), weights


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Turns whatever a bad model raises into one line."""
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no narrower base class.
        raise FormatError(f"{what}: {' '.join(str(error).split())}") from None


@cache
def _runtime() -> Any:
    # Its official builds report to their maker unless this is set before they load.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    arena = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    memory = ort.OrtMemoryInfo("Cpu", arena, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg(0, -1, -1, -1))
    return ort
