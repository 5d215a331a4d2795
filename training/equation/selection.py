"""Chooses one group's formula, and measures its error, on runs that the search did not see."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from lastlap.core.channels import PAGE_FAULTS
from lastlap.forecast.sources.equation.model import REACH, Formula, Term, apply
from lastlap.forecast.sources.equation.sample import SIZE, STATED, STREAMED
from lastlap.forecast.trace import Floats
from lastlap.training.equation.bee_colony import Colony, Scorer, regress, search
from lastlap.training.median_line import median_line

_FOLDS = 5
_INPUTS_PER_TERM = 5
#: On fewer, chance picks curves such as exp(size²), which are wild just beyond the fitted sizes.
_FEWEST_TO_SEARCH = 10
_SIZES_TRIED = (1, 2, 3, 5, 8)
#: A richer formula must bring the held-out squared error down to this share of a simpler one's.
_MARGIN = 0.75
#: With few inputs any formula may fit by luck, so each is charged this error, shared among them.
#: A runtime is expected to follow the work, and a constant is the least expected.
_CONSTANT_DOUBT = 0.6
#: Memory touched early stands in for the size of a problem that is in no file.
_DOUBTS = {STATED: 0.0, STREAMED: 0.15, SIZE: 0.15, PAGE_FAULTS: 0.3}
#: The steepest power law believed.
_STEEPEST = 4.0
#: A power is drawn towards one, as if by inputs whose ln(x) had this sum of squares.
_PROPORTIONAL = 0.1
_FEWEST_FOR_LINE = 6


@dataclass(frozen=True, kw_only=True)
class SearchSettings:
    colony: Colony = field(default_factory=Colony)
    most_terms: int = 11
    #: The paper's way: a tree on the runs alone, and every term fitted to seconds by training R².
    as_printed: bool = False
    per_application: bool = True


DEFAULTS = SearchSettings()
PAPER = SearchSettings(
    colony=Colony(bees=3600, iterations=10_000), as_printed=True, per_application=False
)


@dataclass(frozen=True)
class ChosenFormula:
    formula: Formula
    #: The mean square of ln(true / estimated), and how many groups it was measured on.
    variance: float
    groups: int
    skill: float


_Fit = Callable[[Mapping[str, Floats], Floats], Formula]


def choose(
    variables: Mapping[str, Floats],
    seconds: Floats,
    groups: Sequence[Hashable],
    inputs: int,
    settings: SearchSettings,
    rng: np.random.Generator,
) -> ChosenFormula:
    """Cross-validates each way of fitting, its search included, holding out whole groups.

    There must be two groups or more. `inputs` counts the rows that are not repeats.
    """
    ranks = {group: rank for rank, group in enumerate(dict.fromkeys(groups))}
    fold = rng.permutation(len(ranks))[[ranks[group] for group in groups]] % _FOLDS

    def variance(fit: _Fit) -> float:
        errors = [
            _errors(fit(_rows(variables, ~out), seconds[~out]), variables, seconds, out)
            for out in (fold == number for number in np.unique(fold))
        ]
        return float(np.mean(np.concatenate(errors) ** 2))

    def searching(size: int, colony: Colony) -> _Fit:
        return partial(_searched, size, colony, not settings.as_printed, rng)

    once = replace(settings.colony, searches=1)
    best: _Fit = _constant
    least = baseline = variance(best)
    if settings.as_printed and variables:
        # The paper gives no interval, so a small colony is enough to measure one.
        best = searching(settings.most_terms, settings.colony)
        least = variance(searching(settings.most_terms, Colony(searches=1)))
    elif variables:
        doubt = _CONSTANT_DOUBT
        laws = [(partial(power_law, n), d) for n, d in _DOUBTS.items() if n in variables]
        if SIZE in variables and inputs >= _FEWEST_FOR_LINE:
            laws.append((partial(_line, SIZE), _DOUBTS[SIZE]))
        for law, own_doubt in laws:
            if (found := variance(law)) < _MARGIN * least + (doubt**2 - own_doubt**2) / inputs:
                best, least, doubt = law, found, own_doubt
        cap = min(
            settings.most_terms, inputs // _INPUTS_PER_TERM if inputs >= _FEWEST_TO_SEARCH else 0
        )
        for size in sorted({min(size, cap) for size in (*_SIZES_TRIED, cap)} - {0}):
            if (found := variance(searching(size, once))) < _MARGIN * least:
                best, least = searching(size, settings.colony), found
    skill = 1 - least / baseline if baseline else 0.0
    return ChosenFormula(best(variables, seconds), least, len(ranks), skill)


def power_law(name: str, variables: Mapping[str, Floats], seconds: Floats) -> Formula:
    """Time as a power of one variable; in proportion to it as far as the rows cannot show that."""
    x, y = apply("ln", name, variables[name]), np.log(seconds)
    if name == STATED:
        # It is a time already, and now and then a wild one, as when a job stops early.
        return Formula(float(np.median(y - x)), (Term(1.0, "ln", name),))
    # Repeats of one input say no more about the power than one run does.
    apart = (x - x.mean()) * len(np.unique(x.round(2))) / len(x)
    power = np.clip((apart @ y + _PROPORTIONAL) / (apart @ x + _PROPORTIONAL), 0, _STEEPEST)
    terms = (Term(float(power), "ln", name),) if power else ()
    return Formula(float(np.mean(y - power * x)), terms)


def _line(name: str, variables: Mapping[str, Floats], seconds: Floats) -> Formula:
    """Time as a straight line, as when every input holds the same reference genome."""
    intercept, slope = median_line(variables[name], seconds)
    return Formula(intercept, (Term(slope, "linear", name),), log_time=False)


def _constant(variables: Mapping[str, Floats], seconds: Floats) -> Formula:
    return Formula(float(np.log(seconds).mean()))


def _searched(
    size: int,
    colony: Colony,
    log_time: bool,
    rng: np.random.Generator,
    variables: Mapping[str, Floats],
    seconds: Floats,
) -> Formula:
    target = np.log(seconds) if log_time else seconds
    form = search(Scorer(variables, target), size, colony, rng)
    return regress(form, variables, target, log_time)


def _rows(variables: Mapping[str, Floats], kept: np.ndarray) -> dict[str, Floats]:
    return {name: values[kept] for name, values in variables.items()}


def _errors(
    formula: Formula, variables: Mapping[str, Floats], seconds: Floats, out: np.ndarray
) -> list[float]:
    """An estimate so wild that it would be withheld counts as the worst that would not be."""
    low, high = seconds[~out].min() / REACH, seconds[~out].max() * REACH
    errors = []
    for row in np.flatnonzero(out):
        estimate = formula.seconds({name: values[row] for name, values in variables.items()})
        errors.append(math.log(seconds[row] / min(max(estimate, low), high)))
    return errors
