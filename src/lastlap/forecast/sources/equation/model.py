"""The equations part of a bundle: fitted equations as data, and how they are read and printed."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal, get_args

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import ArrayLike

from lastlap.core.mica import METRICS
from lastlap.forecast.sources.equation.sample import PERF, Unit
from lastlap.forecast.trace import Floats

PART = "equations"
PART_FORMAT = 1
TREE_FILE = "equations-dwarfs.onnx"

DWARFS = ("dense", "sparse", "spectral", "nbody", "sgrid", "mapred", "grapht")
UNKNOWN = "unknown"

Function = Literal["linear", "ln", "log10", "sqrt", "square"]
FUNCTIONS: tuple[Function, ...] = get_args(Function)
Scope = Literal["application", "dwarf", "pooled"]
Positive = Annotated[float, Meta(gt=0)]

#: How many times beyond its training range a size, a count or a runtime is still trusted.
REACH = 4.0
#: The same for a MICA metric, as a difference.
_METRIC_REACH = 0.25
#: A job is of no known dwarf if its metrics lie this far, added up, outside those of its class.
_UNLIKE = 1.0
#: Logarithms are taken of no less than this, since a share or a count can be zero.
_FLOORS = dict.fromkeys(METRICS, 1e-3) | dict.fromkeys(PERF, 1.0)


def apply(function: Function, variable: str, values: ArrayLike) -> Floats:
    column: Floats = np.asarray(values, dtype=np.float64)
    if function in ("ln", "log10"):
        logarithm = np.log if function == "ln" else np.log10
        column = logarithm(np.maximum(column, _FLOORS.get(variable, 1e-30)))
    elif function != "linear":
        column = column ** (0.5 if function == "sqrt" else 2)
    return column


class Term(Struct, frozen=True):
    coefficient: float
    function: Function
    variable: str

    def __str__(self) -> str:
        name = self.variable.replace("-", "_")
        shapes = {"linear": name, "square": f"{name}^2"}
        shape = shapes.get(self.function, f"{self.function}({name})")
        return f"{'-' if self.coefficient < 0 else '+'} {abs(self.coefficient):.4g} {shape}"


class Formula(Struct, frozen=True):
    """A sum of terms that gives the runtime in seconds, or its natural logarithm."""

    intercept: float
    terms: tuple[Term, ...] = ()
    log_time: bool = True

    def __str__(self) -> str:
        left = "ln(seconds)" if self.log_time else "seconds"
        return " ".join([f"{left} = {self.intercept:.4g}", *map(str, self.terms)])

    def seconds(self, values: Mapping[str, float]) -> float:
        total = self.intercept + sum(
            term.coefficient * float(apply(term.function, term.variable, values[term.variable]))
            for term in self.terms
        )
        return math.exp(min(total, 700)) if self.log_time else total


class Equation(Struct, frozen=True, kw_only=True):
    """A formula, the jobs that it is for, and how far it can be trusted."""

    scope: Scope
    #: The program or the dwarf; empty when pooled.
    name: str = ""
    user: str = ""
    machine: str
    unit: Unit
    #: It is only for jobs that have this timed size, and for those it comes first.
    timed: str = ""
    formula: Formula
    #: The least and most seen in training, of the size, the task clock and the formula's variables.
    ranges: dict[str, tuple[float, float]]
    runtimes_s: tuple[Positive, Positive]
    runs: int
    #: The spread of ln(true / estimated) on runs that the fit did not see.
    log_sigma: Annotated[float, Meta(gt=0, le=10)]
    #: The share of a constant's squared error that it removed on those runs.
    skill: float

    @property
    def title(self) -> str:
        if self.scope == "application":
            return f"the equation for {self.name}"
        if self.timed:
            return "the equation for jobs that state their steps"
        return f"the {self.name} equation" if self.name else "the equation for programs in general"

    def out_of_range(self, values: Mapping[str, float]) -> str | None:
        """A variable that lies far outside what the equation was fitted on."""
        for name, (low, high) in self.ranges.items():
            if name in METRICS:
                low, high = low - _METRIC_REACH, high + _METRIC_REACH
            else:
                slack = 10 if name in PERF else 0
                low, high = low / REACH - slack, high * REACH + slack
            if not low <= values[name] <= high:
                return name
        return None


class Classes(Struct, frozen=True, kw_only=True):
    """What goes with the tree, which is itself an ONNX file."""

    names: tuple[str, ...]
    #: Those of the first tree, if several vote.
    rules: tuple[str, ...]
    trees: int = 1
    #: With less for its likeliest class, a job is of no known dwarf.
    least_chance: float = 0.5
    #: For each class and MICA metric, the least and most seen in training.
    bounds: dict[str, dict[str, tuple[float, float]]]

    def dwarf(self, chances: Floats, values: Mapping[str, float]) -> str:
        best = int(np.argmax(chances))
        name = self.names[best]
        bounds = self.bounds.get(name, {}).items()
        beyond = sum(
            max(low - values[metric], values[metric] - high, 0)
            for metric, (low, high) in bounds
            if metric in values
        )
        return name if beyond <= _UNLIKE and chances[best] >= self.least_chance else UNKNOWN


class EquationsPart(Struct, frozen=True, kw_only=True):
    format: int = PART_FORMAT
    sample_s: Positive
    classes: Classes | None
    #: Of two for the same jobs, the earlier is preferred.
    equations: tuple[Equation, ...]
