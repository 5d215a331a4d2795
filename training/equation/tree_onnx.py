"""Writes C4.5 trees as one ONNX graph.

ONNX's tree operators send a missing value down one branch, where C4.5 sends a share down both.
So the graph works out every split's two shares and multiplies them along the path to each leaf.
"""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper

from lastlap.training.equation.c45 import Node, chances, leaves
from lastlap.training.onnx_graph import serialised


def export(trees: Sequence[Node], attributes: int) -> bytes:
    """A model from `metrics` (cases x attributes, NaN where missing) to their mean `chances`."""
    paths, ends = zip(*(leaf for tree in trees for leaf in leaves(tree)), strict=True)
    every = dict.fromkeys(split for path in paths for split, _ in path)
    splits = {split: place for place, split in enumerate(every)}
    # A last test that everything passes pads the shorter paths.
    count = len(splits) + 1
    steps = np.full((len(paths), max(map(len, paths)) + 1), count - 1, dtype=np.int64)
    for row, path in zip(steps, paths, strict=True):
        row[: len(path)] = [splits[split] + (0 if low else count) for split, low in path]
    constants: dict[str, np.ndarray] = {
        "attributes": np.array([*(s.attribute for s in splits), 0], dtype=np.int64),
        "thresholds": np.array([*(s.threshold for s in splits), np.inf], dtype=np.float32),
        "low_shares": np.array([*(s.low_share for s in splits), 1], dtype=np.float32),
        "one": np.array(1, dtype=np.float32),
        "steps": steps,
        "leaves": np.array(
            [chances(leaf, np.empty(0)) / len(trees) for leaf in ends], dtype=np.float32
        ),
    }
    nodes = [
        helper.make_node("Gather", ["metrics", "attributes"], ["tested"], axis=1),
        helper.make_node("LessOrEqual", ["tested", "thresholds"], ["is_low"]),
        helper.make_node("Cast", ["is_low"], ["known_low"], to=TensorProto.FLOAT),
        helper.make_node("IsNaN", ["tested"], ["missing"]),
        helper.make_node("Where", ["missing", "low_shares", "known_low"], ["low"]),
        helper.make_node("Sub", ["one", "low"], ["high"]),
        helper.make_node("Concat", ["low", "high"], ["shares"], axis=1),
        helper.make_node("Gather", ["shares", "steps"], ["along"], axis=1),
        helper.make_node("ReduceProd", ["along"], ["reached"], axes=[2], keepdims=0),
        helper.make_node("MatMul", ["reached", "leaves"], ["chances"]),
    ]
    return serialised("dwarfs", nodes, constants, metrics=attributes, chances=len(ends[0].weights))
