"""Quinlan's C4.5 for continuous attributes: gain ratio, missing values, pessimistic pruning."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from lastlap.forecast.trace import Floats

#: The defaults of C4.5 and of Weka's J48, which the paper used.
FEWEST_CASES = 2.0
CONFIDENCE = 0.25


@dataclass(frozen=True, eq=False)
class Leaf:
    #: The training weight of each class.
    weights: Floats


@dataclass(frozen=True, eq=False)
class Split:
    attribute: int
    threshold: float
    #: The share of known cases at or below the threshold; a missing value is divided likewise.
    low_share: float
    low: "Node"
    high: "Node"


Node = Leaf | Split
#: The tests on the way to a leaf, each with whether the low side was taken.
Path = tuple[tuple[Split, bool], ...]


@dataclass(frozen=True, eq=False)
class _Cases:
    values: Floats
    #: One row for each case, with its weight in the column of its class.
    weights: Floats

    def divided(self, attribute: int, threshold: float) -> tuple[float, "_Cases", "_Cases"]:
        column, weight = self.values[:, attribute], self.weights.sum(axis=1)
        known = weight[~np.isnan(column)].sum()
        share = float(weight[column <= threshold].sum() / known) if known else 0.5
        low = np.where(np.isnan(column), share, column <= threshold)
        return share, self._scaled(low), self._scaled(1 - low)

    def _scaled(self, shares: Floats) -> "_Cases":
        kept = shares > 0
        return _Cases(self.values[kept], (self.weights * shares[:, None])[kept])


def grow(values: Floats, labels: Sequence[int], *, prune: bool = True) -> Node:
    """Builds a tree from one row of attributes for each case, with NaN for a missing value."""
    cases = _Cases(values, np.eye(max(labels) + 1)[list(labels)])
    tree = _grown(cases)
    return _pruned(tree, cases)[0] if prune else tree


def chances(node: Node, values: Floats) -> Floats:
    """Each class's chance for one case."""
    if isinstance(node, Leaf):
        return node.weights / (node.weights.sum() or 1.0)
    value = values[node.attribute]
    if np.isnan(value):
        low, high = chances(node.low, values), chances(node.high, values)
        return node.low_share * low + (1 - node.low_share) * high
    return chances(node.low if value <= node.threshold else node.high, values)


def leaves(node: Node, path: Path = ()) -> Iterator[tuple[Path, Leaf]]:
    if isinstance(node, Leaf):
        yield path, node
    else:
        yield from leaves(node.low, (*path, (node, True)))
        yield from leaves(node.high, (*path, (node, False)))


def rules(
    tree: Node, attributes: Sequence[str], classes: Sequence[str], weight: float = 1
) -> list[str]:
    """One rule for each leaf, with only the tightest bounds. `weight` is counted as one case."""
    lines = []
    for path, leaf in leaves(tree):
        bounds = {(split.attribute, low): split.threshold for split, low in path}
        tests = [
            _between(bounds.get((a, False)), attributes[a], bounds.get((a, True)))
            for a in dict.fromkeys(split.attribute for split, _ in path)
        ]
        right, reached = (round(w / weight, 1) for w in (leaf.weights.max(), leaf.weights.sum()))
        cover = f"{right:g} of {reached:g} cases"
        name = classes[int(leaf.weights.argmax())]
        lines.append(f"{name} if {' and '.join(tests) or 'anything'} ({cover})")
    return sorted(lines)


def _between(above: float | None, name: str, at_most: float | None) -> str:
    if at_most is None:
        return f"{name} > {above:.4g}"
    return f"{name} <= {at_most:.4g}" if above is None else f"{above:.4g} < {name} <= {at_most:.4g}"


def added_errors(cases: float, errors: float) -> float:
    """How many errors to expect beyond those seen: the binomial's upper confidence limit."""
    if cases <= 0:
        return 0.0
    if errors < 1:
        none: float = cases * (1 - CONFIDENCE ** (1 / cases))
        return none + errors * (added_errors(cases, 1) - none) if errors else none
    if errors + 0.5 >= cases:
        return max(cases - errors, 0.0)
    z, rate = NormalDist().inv_cdf(1 - CONFIDENCE), (errors + 0.5) / cases
    spread = z * math.sqrt(rate * (1 - rate) / cases + (z / cases) ** 2 / 4)
    return (rate + z * z / (2 * cases) + spread) / (1 + z * z / cases) * cases - errors


@dataclass(frozen=True)
class _Test:
    attribute: int
    threshold: float
    gain: float
    ratio: float
    #: The empty stretch around the threshold, as a share of the attribute's range.
    gap: float


def _grown(cases: _Cases) -> Node:
    totals = cases.weights.sum(axis=0)
    found = (_best_test(cases, attribute) for attribute in range(cases.values.shape[1]))
    tests = [test for test in found if test] if np.count_nonzero(totals) > 1 else []
    if not tests:
        return Leaf(totals)
    # The ratio alone would favour lopsided splits that gain almost nothing.
    mean_gain = sum(test.gain for test in tests) / len(tests)
    best = max(
        (test for test in tests if test.gain >= mean_gain - 1e-3),
        key=lambda test: (round(test.ratio, 9), test.gap),
    )
    share, low, high = cases.divided(best.attribute, best.threshold)
    return Split(best.attribute, best.threshold, share, _grown(low), _grown(high))


def _best_test(cases: _Cases, attribute: int) -> _Test | None:
    column = cases.values[:, attribute]
    order = np.argsort(column)[: np.count_nonzero(~np.isnan(column))]
    if len(order) < 2:
        return None
    ordered, running = column[order], np.cumsum(cases.weights[order], axis=0)
    low, high = running[:-1], running[-1] - running[:-1]
    total, known = float(cases.weights.sum()), float(running[-1].sum())
    fewest = min(max(0.1 * known / low.shape[1], FEWEST_CASES), 25) - 1e-9
    gaps = np.diff(ordered)
    cuts = np.flatnonzero((gaps > 1e-6) & (low.sum(1) >= fewest) & (high.sum(1) >= fewest))
    if not len(cuts):
        return None
    gains = (_bits(running[-1]) - _bits(low[cuts]) - _bits(high[cuts])) / total
    best = np.lexsort((gaps[cuts], gains.round(9)))[-1]
    # Release 8 charges for the choice among thresholds.
    gain = float(gains[best]) - math.log2(len(cuts)) / total
    if gain <= 0:
        return None
    cut = cuts[best]
    sides = np.array([low[cut].sum(), high[cut].sum(), total - known])
    threshold = float(np.float32(ordered[cut] + gaps[cut] / 2))
    gap = float(gaps[cut] / (ordered[-1] - ordered[0]))
    return _Test(attribute, threshold, gain, gain * total / float(_bits(sides)), gap)


def _bits(weights: Floats) -> Floats:
    """Entropy times total weight, along the last axis."""
    shares = weights / weights.sum(axis=-1, keepdims=True)
    return np.asarray(-(weights * np.log2(np.maximum(shares, 1e-300))).sum(axis=-1))


def _pruned(node: Node, cases: _Cases) -> tuple[Node, float]:
    """The best of the subtree, a leaf and its larger branch, with the errors expected of it."""
    leaf = Leaf(cases.weights.sum(axis=0))
    as_leaf = _expected_errors(leaf, cases)
    if isinstance(node, Leaf):
        return leaf, as_leaf
    share, low_cases, high_cases = cases.divided(node.attribute, node.threshold)
    low, low_errors = _pruned(node.low, low_cases)
    high, high_errors = _pruned(node.high, high_cases)
    as_tree = low_errors + high_errors
    larger = low if share >= 0.5 else high
    as_branch = _expected_errors(larger, cases)
    if as_leaf <= min(as_tree, as_branch) + 0.1:
        return leaf, as_leaf
    if as_branch <= as_tree + 0.1:
        return _pruned(larger, cases)
    return Split(node.attribute, node.threshold, share, low, high), as_tree


def _expected_errors(node: Node, cases: _Cases) -> float:
    if isinstance(node, Split):
        _, low, high = cases.divided(node.attribute, node.threshold)
        return _expected_errors(node.low, low) + _expected_errors(node.high, high)
    totals = cases.weights.sum(axis=0)
    errors = float(totals.sum() - totals.max())
    return errors + added_errors(float(totals.sum()), errors)
