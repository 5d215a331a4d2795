import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lastlap.forecast.onnx_sessions import open_session
from lastlap.training.equation import c45
from lastlap.training.equation.tree_onnx import export


def column(*values):
    return np.array(values, dtype=float)[:, None]


def test_a_continuous_split_falls_between_the_classes_and_prints_as_rules():
    tree = c45.grow(column(1, 2, 3, 4, 8, 9, 10, 11), [0] * 4 + [1] * 4)
    assert c45.rules(tree, ["x"], ["low", "high"]) == [
        "high if x > 6 (4 of 4 cases)",
        "low if x <= 6 (4 of 4 cases)",
    ]


def test_a_rule_joins_its_two_bounds_on_one_attribute():
    tree = c45.grow(column(*[0] * 8, *[2] * 8, *[4] * 8), [0] * 8 + [1] * 8 + [2] * 8)
    assert "b if 1 < x <= 3 (4 of 4 cases)" in c45.rules(tree, ["x"], ["a", "b", "c"], weight=2)


def test_the_split_is_chosen_by_gain_ratio_rather_than_gain():
    # Attribute 0 gains 0.53 bits at a ratio of 0.53, attribute 1 gains 0.51 at a ratio of 0.55,
    # and attribute 2 is there to bring the mean gain down.
    labels = [0] * 50 + [1] * 50
    even = [0] * 45 + [1] * 5 + [0] * 5 + [1] * 45
    pure = [0] * 36 + [1] * 64
    weak = [0] * 30 + [1] * 20 + [0] * 20 + [1] * 30
    assert c45.grow(np.array([even, pure, weak], dtype=float).T, labels).attribute == 1


def test_a_missing_value_goes_down_both_branches_in_proportion():
    tree = c45.grow(column(*[0] * 12, *[1] * 4, np.nan), [0] * 12 + [1] * 4 + [0])
    assert tree.low.weights.tolist() == [12.75, 0]
    assert tree.high.weights.tolist() == [0.25, 4]
    assert c45.chances(tree, np.array([np.nan])) == pytest.approx([13 / 17, 4 / 17])


@pytest.mark.parametrize(("cases", "limit"), [(6, 0.206), (9, 0.143), (1, 0.750)])
def test_the_pessimistic_error_of_a_pure_leaf_is_the_binomial_limit(cases, limit):
    assert c45.added_errors(cases, 0) / cases == pytest.approx(limit, abs=1e-3)


def test_pruning_removes_splits_that_fit_only_noise():
    rng = np.random.default_rng(3)
    values = rng.integers(2, size=(400, 6)).astype(float)
    labels = ((values[:, 0] > 0) ^ (rng.random(400) < 0.1)).astype(int).tolist()
    assert len(list(c45.leaves(c45.grow(values, labels, prune=False)))) > 10
    assert len(list(c45.leaves(c45.grow(values, labels)))) == 2


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 120), st.sampled_from([0, 0.2, 0.9]))
def test_the_onnx_graph_answers_as_the_tree_does(seed, count, missing):
    rng = np.random.default_rng(seed)
    values = rng.random((count + 20, 4)).astype(np.float32)
    labels = ((values[:, 0] > 0.5) + 2 * (values[:, 1] > values[:, 2])).tolist()
    values[rng.random(values.shape) < missing] = np.nan
    tree = c45.grow(values[:count].astype(float), labels[:count])
    found = open_session(export([tree], 4), "tree").run(None, {"metrics": values})[0]
    np.testing.assert_allclose(found, [c45.chances(tree, row) for row in values], atol=1e-5)
