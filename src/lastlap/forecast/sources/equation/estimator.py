"""Classifies a job, picks its equation, and gives a runtime with an interval or abstains."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from lastlap.core.durations import format_duration
from lastlap.core.errors import FormatError
from lastlap.core.mica import METRICS
from lastlap.forecast.bundle import Bundle
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.onnx_sessions import Session
from lastlap.forecast.sources.equation.model import (
    PART,
    PART_FORMAT,
    REACH,
    TREE_FILE,
    UNKNOWN,
    Equation,
    EquationsPart,
    Scope,
)
from lastlap.forecast.sources.equation.sample import (
    SIZE,
    STATED,
    TIMED_SIZES,
    Sample,
    age_of,
    sample_of,
)
from lastlap.forecast.trace import Floats

#: Standard deviations on each side of a 90% interval.
_Z = 1.645
#: The assumed doubt in the power of the size, which widens an interval beyond the fitted sizes.
_POWER_SIGMA = 0.3
_FEWEST_METRICS = 4

#: From the eight metrics, NaN where missing, to each class's chance.
Tree = Callable[[Floats], Floats]


@dataclass(frozen=True, kw_only=True)
class RuntimeEstimate:
    """A job's total runtime, counted from its start."""

    #: The median.
    total_s: float
    #: The spread of ln(true / estimated).
    log_sigma: float
    #: A 90% interval.
    low_s: float
    high_s: float
    dwarf: str
    scope: Scope
    equation: str
    #: Whether it only repeats what the job's count says, with no run of this program behind it.
    count_alone: bool = False
    #: One sentence for `explain`.
    says: str


class Estimator:
    """Tries the program's own equation, then its dwarf's, then the pooled ones."""

    def __init__(self, model: EquationsPart | None, tree: Tree | None) -> None:
        self.model = model
        self._tree = tree
        self._equations: dict[tuple[str, ...], list[Equation]] = defaultdict(list)
        for e in model.equations if model else ():
            self._equations[e.machine, e.unit, e.scope, e.name, e.user, e.timed].append(e)
        self._machines = {key[0] for key in self._equations}

    @staticmethod
    def of(bundle: Bundle) -> "Estimator":
        model = bundle.part(PART, EquationsPart)
        if model and model.format > PART_FORMAT:
            raise FormatError(f"bundle {bundle.path} has equations from a newer lastlap")
        tree = partial(_run_tree, bundle.session(TREE_FILE)) if model and model.classes else None
        return Estimator(model, tree)

    def dwarf(self, sample: Sample) -> str:
        metrics = np.array([sample.values.get(name, np.nan) for name in METRICS])
        classes = self.model.classes if self.model else None
        if not (classes and self._tree) or np.isfinite(metrics).sum() < _FEWEST_METRICS:
            return UNKNOWN
        return classes.dwarf(self._tree(metrics), sample.values)

    def estimate(self, evidence: Evidence) -> RuntimeEstimate | Abstention:
        if self.model is None:
            return Abstention("the bundle has no runtime equations")
        sample = sample_of(evidence, self.model.sample_s)
        if sample is None:
            return Abstention(f"the job is not yet {format_duration(self.model.sample_s)} old")
        dwarf = self.dwarf(sample)
        answer = self._first_answer(evidence, sample, dwarf)
        if isinstance(answer, RuntimeEstimate):
            return answer
        return Abstention(_class_clause(dwarf, "but") + answer)

    def _first_answer(
        self, evidence: Evidence, sample: Sample, dwarf: str
    ) -> RuntimeEstimate | str:
        machine = evidence.machine.kind
        if machine not in self._machines:
            return f"no equation was fitted on this machine type ({machine})"
        refusal = None
        for key in _keys(evidence, sample, dwarf):
            for equation in self._equations.get((machine, *key), ()):
                needed = {*equation.ranges, *(term.variable for term in equation.formula.terms)}
                if not needed <= sample.values.keys():
                    continue
                answer = _solve(equation, sample, dwarf)
                if isinstance(answer, RuntimeEstimate):
                    if age_of(evidence) > answer.total_s * max(2, math.exp(3 * answer.log_sigma)):
                        total = format_duration(answer.total_s)
                        return f"the job has long outlived the {total} from {equation.title}"
                    return answer
                # Other programs know no better than the program's own runs.
                if equation.scope == "application":
                    return answer
                refusal = refusal or answer
        return refusal or "no equation was fitted on runs with this job's counters and kind of size"


def _keys(evidence: Evidence, sample: Sample, dwarf: str) -> Iterator[tuple[str, ...]]:
    """The unit, scope, name, user and timed size of each equation to try, the best first."""
    for timed in (*(name for name in TIMED_SIZES if name in sample.values), ""):
        for user in (evidence.user, ""):
            yield sample.unit, "application", evidence.app, user, timed
        if timed == STATED:
            yield "none", "pooled", "", "", timed
    yield sample.unit, "dwarf", dwarf, "", ""
    yield sample.unit, "pooled", "", "", ""


def _class_clause(dwarf: str, conjunction: str) -> str:
    return "" if dwarf == UNKNOWN else f"its class of computation is {dwarf}, {conjunction} "


def _run_tree(session: Session, metrics: Floats) -> Floats:
    chances = session.run(None, {"metrics": metrics[None].astype(np.float32)})[0]
    return np.asarray(chances[0], dtype=np.float64)


def _solve(equation: Equation, sample: Sample, dwarf: str) -> RuntimeEstimate | str:
    if name := equation.out_of_range(sample.values):
        return f"the job's {name} is far outside what {equation.title} was fitted on"
    total_s = equation.formula.seconds(sample.values)
    shortest_s, longest_s = equation.runtimes_s
    if not shortest_s / REACH <= total_s <= longest_s * REACH:
        return f"{equation.title} gives a time far outside those that it was fitted on"
    sigma = equation.log_sigma
    if SIZE in equation.ranges:
        size, (low, high) = sample.values[SIZE], equation.ranges[SIZE]
        sigma = math.hypot(sigma, _POWER_SIGMA * math.log(max(size / high, low / size, 1)))
    low_s, high_s = total_s * math.exp(-_Z * sigma), total_s * math.exp(_Z * sigma)
    return RuntimeEstimate(
        total_s=total_s,
        log_sigma=sigma,
        low_s=low_s,
        high_s=high_s,
        dwarf=dwarf,
        scope=equation.scope,
        equation=str(equation.formula),
        count_alone=bool(equation.timed) and equation.scope == "pooled",
        says=(
            f"{_class_clause(dwarf, 'and')}{equation.title} gives "
            f"{format_duration(total_s)} in all "
            f"(90% from {format_duration(low_s)} to {format_duration(high_s)})"
        ),
    )
