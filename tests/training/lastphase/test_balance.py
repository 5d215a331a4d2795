import numpy as np
import pytest

from lastlap.training.lastphase.balance import balance


def windows(rare, common, apart):
    labels = np.arange(rare + common) < rare
    noise = np.random.default_rng(0).normal(size=(len(labels), 5, 2))
    return (noise + apart * labels[:, None, None]).astype(np.float32), labels


@pytest.mark.parametrize(
    ("rare", "common", "apart", "grows"),
    [(20, 200, 0.5, True), (20, 200, 50, True), (3, 60, 1, True), (1, 60, 1, False)],
    ids=["overlapping", "well apart", "fewer than its neighbours", "a single one"],
)
def test_the_classes_weigh_the_same_whatever_adasyn_makes_of_them(rare, common, apart, grows):
    inputs, labels = windows(rare, common, apart)
    data = balance(inputs, labels, [("app", "input")] * len(labels), seed=0)
    assert data.weights[data.labels].sum() == pytest.approx(0.5)
    assert data.labels.sum() == pytest.approx(common if grows else rare, rel=0.2)
    np.testing.assert_array_equal(data.inputs[: len(inputs)], inputs)


def test_one_row_near_the_border_does_not_parent_every_new_one():
    inputs, labels = windows(20, 200, 50)
    inputs[0] -= 50
    made = balance(inputs, labels, [("app", "input")] * 220, seed=0).inputs[220:]
    assert (made.mean(axis=(1, 2)) > 45).mean() > 0.8


def test_long_runs_and_many_inputs_do_not_outweigh_the_rest():
    groups = [("a", "short")] * 20 + [("a", "long")] * 200 + [("b", "only")] * 50
    inputs, _ = windows(0, 270, 0)
    data = balance(inputs, np.arange(270) % 10 == 0, groups, seed=0)
    common = (data.weights * ~data.labels)[:270]
    shares = [part.sum() for part in np.split(common, [20, 220])]
    assert shares == pytest.approx([0.125, 0.125, 0.25])
