"""Rebalances a training fold over class, input and program."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from imblearn.over_sampling import ADASYN, SMOTE
from sklearn.metrics import pairwise_distances_argmin

from lastlap.forecast.sources.lastphase.window_features import Inputs
from lastlap.forecast.sources.lastphase.windows import Bools, Ints
from lastlap.forecast.trace import Floats

_NEIGHBOURS = 5


@dataclass(frozen=True, eq=False)
class Balanced:
    """The original rows, then the synthetic ones."""

    inputs: Inputs
    labels: Bools
    #: Sum to one: equal for the classes, a class's programs, and a program's inputs.
    weights: Floats


def balance(
    inputs: Inputs, labels: Bools, groups: Sequence[tuple[str, str]], seed: int
) -> Balanced:
    """Oversamples the rarer class within each (program, input) group, then weights them.

    Groups with a single class, as the predictability classifier has, are oversampled together.
    """
    flat = inputs.reshape(len(inputs), -1)
    numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
    members = np.array([numbers[group] for group in groups])
    mixed = np.isin(members, np.intersect1d(members[labels], members[~labels]))
    pools = np.where(mixed, members, -1)
    rows, sources = [flat], [np.arange(len(flat))]
    for pool in np.unique(pools):
        places = np.flatnonzero(pools == pool)
        made, parents = _oversample(flat[places], labels[places], seed)
        rows.append(made)
        sources.append(places[parents])
    source = np.concatenate(sources)
    cells = [(bool(labels[row]), *groups[int(row)]) for row in source]
    return Balanced(
        np.concatenate(rows).reshape(-1, *inputs.shape[1:]), labels[source], _weights(cells)
    )


def _oversample(rows: Inputs, labels: Bools, seed: int) -> tuple[Inputs, Ints]:
    """New rows of the rarer class, and the original that each is nearest to."""
    rare = np.flatnonzero(labels == (labels.mean() < 0.5))
    # One row has no neighbour to move towards, and near balance ADASYN has nothing to make.
    if not 2 <= len(rare) <= 0.4 * len(rows):
        return rows[:0], rare[:0]
    neighbours = min(_NEIGHBOURS, len(rare) - 1)
    try:
        made = ADASYN(n_neighbors=neighbours, random_state=seed).fit_resample(rows, labels)[0]
        parents = pairwise_distances_argmin(made[len(rows) :], rows[rare])
        # With a single row near the border, ADASYN makes everything from that one.
        usable = np.bincount(parents).max() < max(0.45, 2 / len(rare)) * len(parents)
    except (RuntimeError, ValueError):  # It refuses classes that lie well apart.
        usable = False
    if not usable:
        made = SMOTE(k_neighbors=neighbours, random_state=seed).fit_resample(rows, labels)[0]
        parents = pairwise_distances_argmin(made[len(rows) :], rows[rare])
    return made[len(rows) :].astype(np.float32), rare[parents]


def _weights(cells: list[tuple[bool, str, str]]) -> Floats:
    rows = Counter(cells)
    inputs = Counter(cell[:2] for cell in rows)
    apps = Counter(label for label, _ in inputs)
    weights = np.array([1 / (rows[cell] * inputs[cell[:2]] * apps[cell[0]]) for cell in cells])
    return np.asarray(weights / weights.sum())
