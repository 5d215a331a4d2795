"""Writes a small ONNX graph that takes one table and gives another, row for row."""

from collections.abc import Mapping, Sequence
from typing import Any


def serialised(
    name: str, nodes: Sequence[Any], constants: Mapping[str, Any], **widths: int
) -> bytes:
    """`widths` names the input and then the output, each with its number of columns."""
    from onnx import TensorProto, helper, numpy_helper

    given, wanted = (
        [helper.make_tensor_value_info(table, TensorProto.FLOAT, ["rows", width])]
        for table, width in widths.items()
    )
    tensors = [numpy_helper.from_array(value, key) for key, value in constants.items()]
    graph = helper.make_graph(nodes, name, given, wanted, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())
