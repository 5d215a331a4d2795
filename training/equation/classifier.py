"""Grows the dwarf tree, or several that vote, from labelled runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from lastlap.core.mica import METRICS
from lastlap.core.profiles import Profile
from lastlap.forecast.sources.equation.model import Classes
from lastlap.forecast.trace import Floats
from lastlap.training.equation import c45
from lastlap.training.equation.runs import label_of
from lastlap.training.folds import is_negative

#: Another sample of the same run gives slightly other metrics. With few runs the tree would cut
#: close to single ones, so each is joined by copies, moved by this share of a metric's spread.
_JITTER = 0.1
_MOST_COPIES = 8
_ENOUGH_CASES = 1000
#: With this many programs, more trees are grown on random draws of them and of the metrics. Their
#: vote carries over to a new program better than one tree does, but is seldom a majority.
_PROGRAMS_TO_VOTE = 28
_MORE_TREES, _METRICS_A_TREE = 30, 5
_LEAST_VOTE = 0.2


@dataclass(frozen=True)
class DwarfClassifier:
    #: The first is grown on all runs and metrics.
    trees: tuple[c45.Node, ...]
    classes: Classes

    def chances(self, metrics: Floats) -> Floats:
        return np.asarray(np.mean([c45.chances(tree, metrics) for tree in self.trees], axis=0))

    def dwarf(self, profile: Profile) -> str:
        return self.classes.dwarf(self.chances(metrics_of(profile)), profile.mica)


def labelled(profiles: Sequence[Profile]) -> list[Profile]:
    """Those with a dwarf and MICA metrics. How a run ended says nothing about its dwarf."""
    return [p for p in profiles if label_of(p) and not is_negative(p) and p.mica.keys() & METRICS]


def metrics_of(profile: Profile) -> Floats:
    return np.array([profile.mica.get(name, np.nan) for name in METRICS])


def fit_classifier(
    profiles: Sequence[Profile], seed: int, *, plain: bool = False
) -> DwarfClassifier | None:
    """`None` unless runs of at least two dwarfs have MICA metrics. `plain` adds no copies."""
    runs = labelled(profiles)
    names = sorted({run.tags["dwarf"] for run in runs})
    if len(names) < 2:
        return None
    labels = [names.index(run.tags["dwarf"]) for run in runs]
    table = np.array([metrics_of(run) for run in runs])
    copies = 0 if plain else min(_MOST_COPIES, _ENOUGH_CASES // len(table))
    spread = np.ma.masked_invalid(table).std(axis=0).filled(0)
    rng = np.random.default_rng(seed % 2**32)
    noise = rng.normal(size=(copies, *table.shape))
    tree = c45.grow(np.vstack([table, *(table + _JITTER * spread * noise)]), labels * (copies + 1))
    bounds = {
        name: {
            metric: (float(np.nanmin(seen)), float(np.nanmax(seen)))
            for metric, seen in zip(METRICS, table[np.equal(labels, index)].T, strict=True)
            if np.isfinite(seen).any()
        }
        for index, name in enumerate(names)
    }
    rules = tuple(c45.rules(tree, METRICS, names, weight=copies + 1))
    classes = Classes(names=tuple(names), rules=rules, bounds=bounds)
    programs = Counter(run.app for run in runs)
    if plain or len(programs) < _PROGRAMS_TO_VOTE:
        return DwarfClassifier((tree,), classes)
    weights = np.array([1 / programs[run.app] for run in runs]) / len(programs)
    trees = (tree, *_drawn_trees(table, np.array(labels), weights, spread, rng))
    return DwarfClassifier(trees, replace(classes, trees=len(trees), least_chance=_LEAST_VOTE))


def _drawn_trees(
    table: Floats, labels: np.ndarray, weights: Floats, spread: Floats, rng: np.random.Generator
) -> Iterator[c45.Node]:
    one_of_each = np.unique(labels, return_index=True)[1]
    for _ in range(_MORE_TREES):
        drawn = rng.choice(len(table), min(len(table), _ENOUGH_CASES), p=weights)
        rows = np.append(drawn, one_of_each)
        cases = table[rows] + _JITTER * spread * rng.normal(size=(len(rows), len(METRICS)))
        cases[:, rng.permutation(len(METRICS))[_METRICS_A_TREE:]] = np.nan
        yield c45.grow(cases, labels[rows].tolist(), prune=False)
