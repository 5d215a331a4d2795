"""Grows the dwarf tree from labelled runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lastlap.core.mica import METRICS
from lastlap.forecast.equation.model import Classes
from lastlap.forecast.trace import Floats
from lastlap.training.runtime import c45
from lastlap.training.runtime.runs import Run, column

#: A job is of no known dwarf if a metric is this far beyond every training run of its class.
_UNLIKE = 0.5


@dataclass(frozen=True)
class Classifier:
    tree: c45.Node
    classes: Classes

    def chances(self, metrics: Floats) -> Floats:
        return c45.chances(self.tree, metrics)


def fit_classifier(runs: Sequence[Run]) -> Classifier | None:
    """`None` unless runs of at least two dwarfs have MICA metrics."""
    labelled = [run for run in runs if run.label and run.has_mica]
    names = sorted({run.label for run in labelled if run.label})
    if len(names) < 2:
        return None
    labels = [names.index(run.label or "") for run in labelled]
    table = np.column_stack([column(labelled, metric) for metric in METRICS])
    tree = c45.grow(table, labels)
    bounds = {
        name: {
            metric: (float(np.nanmin(seen)) - _UNLIKE, float(np.nanmax(seen)) + _UNLIKE)
            for metric, seen in zip(METRICS, table[np.equal(labels, index)].T, strict=True)
            if np.isfinite(seen).any()
        }
        for index, name in enumerate(names)
    }
    rules = tuple(c45.rules(tree, METRICS, names))
    return Classifier(tree, Classes(names=tuple(names), rules=rules, bounds=bounds))
