"""Scores yes-or-no answers. F2 is always that of the positive class."""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from operator import add

import numpy as np

from lastlap.forecast.sources.lastphase.models import YES
from lastlap.forecast.sources.lastphase.windows import Bools
from lastlap.forecast.trace import Floats
from lastlap.training.lastphase.runs import LabelledRun


@dataclass(frozen=True)
class Confusion:
    """Weights of windows by truth and answer. An abstention is not a yes."""

    hits: float = 0.0
    misses: float = 0.0
    false_alarms: float = 0.0
    rejections: float = 0.0

    @staticmethod
    def of(truth: Bools, chances: Floats, weights: Floats) -> "Confusion":
        yes = chances >= YES
        cells = (truth & yes, truth & ~yes, ~truth & yes, ~truth & ~yes)
        return Confusion(*(float(weights[cell].sum()) for cell in cells))

    def __add__(self, other: "Confusion") -> "Confusion":
        return Confusion(*map(add, astuple(self), astuple(other)))

    @property
    def f2(self) -> float:
        return _share(5 * self.hits, 4 * self.misses + self.false_alarms) or 0.0

    @property
    def precision(self) -> float | None:
        return _share(self.hits, self.false_alarms)

    @property
    def recall(self) -> float | None:
        return _share(self.hits, self.misses)

    @property
    def false_alarm_rate(self) -> float | None:
        return _share(self.false_alarms, self.rejections)

    @property
    def always_yes(self) -> "Confusion":
        """What saying yes to every one of the same windows would give."""
        return Confusion(self.hits + self.misses, 0.0, self.false_alarms + self.rejections, 0.0)


def confusion(runs: Iterable[LabelledRun], answers: Mapping[str, Floats]) -> Confusion:
    """Pools last-phase answers over runs, each of which weighs the same."""
    each = (Confusion.of(run.labels, answers[run.digest], run.weights) for run in runs)
    return sum(each, Confusion())


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def _share(part: float, rest: float) -> float | None:
    return part / (part + rest) if part + rest else None
