"""Fits the classifier and an equation for each program, dwarf and machine type."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

import numpy as np

from lastlap.core.channels import TASK_CLOCK
from lastlap.core.mica import METRICS
from lastlap.core.profiles import Profile
from lastlap.forecast.sources.equation import Estimator
from lastlap.forecast.sources.equation.model import UNKNOWN, Equation, EquationsPart, Scope
from lastlap.forecast.sources.equation.sample import SIZE, STATED, TIMED_SIZES, VARIABLES, Unit
from lastlap.training.equation.classifier import DwarfClassifier, fit_classifier
from lastlap.training.equation.runs import SampledRun, column, durations_s, runs_of, sample_length_s
from lastlap.training.equation.selection import DEFAULTS, ChosenFormula, SearchSettings, choose

FEWEST_RUNS = 3
FEWEST_INPUTS = 2
#: An equation is fitted on at most this many runs, the newest.
MOST_RUNS = 2000

#: A variable is searched if this share of a group's runs have it; the other runs are left out.
_COMMON = 0.9
#: A spread from few groups is drawn towards that of similar equations, as if by this many more.
_PRIOR_GROUPS = 2
#: No spread is taken to be below what repeats of one run show on a quiet machine.
_LEAST_SIGMA = 0.03


class _Group(NamedTuple):
    machine: str
    unit: Unit
    scope: Scope
    name: str = ""
    user: str = ""
    #: Sorts an equation with MICA metrics before its fallback without.
    plain: bool = False
    #: The timed size that it may read, which its runs all have.
    timed: str = ""


class FittedEquations(Estimator):
    """An estimator in memory, with the tree that a bundle would hold as ONNX."""

    model: EquationsPart

    def __init__(
        self,
        sample_s: float,
        classifier: DwarfClassifier | None,
        equations: Iterable[Equation] = (),
    ) -> None:
        classes = classifier.classes if classifier else None
        model = EquationsPart(sample_s=sample_s, classes=classes, equations=tuple(equations))
        super().__init__(model, classifier.chances if classifier else None)
        self.classifier = classifier


def fit_equations(
    profiles: Sequence[Profile],
    seed: int = 0,
    settings: SearchSettings = DEFAULTS,
    examples: Sequence[Profile] = (),
) -> FittedEquations:
    """With too few complete runs there are no equations, and the estimator abstains.

    `examples` are labelled runs from elsewhere. They all grow the tree, but join the equations
    only if they share a machine type and the length of the sample with the profiles.
    """
    sample_s, examples_s = sample_length_s(profiles), sample_length_s(examples)
    runs, shipped = runs_of(profiles, sample_s), runs_of(examples, examples_s)
    classifier = fit_classifier([*profiles, *examples], seed, plain=settings.as_printed)
    if examples_s == sample_s:
        kinds = {run.profile.machine.kind for run in runs}
        runs += [run for run in shipped if run.profile.machine.kind in kinds]
    return fit_runs(runs, classifier, sample_s, seed, settings)


def fit_runs(
    runs: Sequence[SampledRun],
    classifier: DwarfClassifier | None,
    sample_s: float,
    seed: int,
    settings: SearchSettings,
    *,
    only_shared: bool = False,
) -> FittedEquations:
    """`only_shared` saves fitting the programs' own equations where none will be asked."""
    bare = FittedEquations(sample_s, classifier)
    fits = {}
    for group, members in sorted(_grouped(runs, bare, settings).items()):
        if only_shared and group.scope == "application":
            continue
        if fit := _fit(group, members, seed, settings):
            fits[group] = fit
    variances = _variances({group: choice for group, (choice, _) in fits.items()}, settings)
    found = (_equation(group, *fit, variances[group]) for group, fit in fits.items())
    # A pooled equation that found no use for MICA is the same as its fallback.
    return FittedEquations(sample_s, classifier, (equation for equation, _ in groupby(found)))


def _grouped(
    runs: Sequence[SampledRun], bare: FittedEquations, settings: SearchSettings
) -> dict[_Group, list[SampledRun]]:
    groups: dict[_Group, list[SampledRun]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.profile.recorded_at or 0):
        profile = run.profile
        where = (profile.machine.kind, run.sample.unit)
        groups[_Group(*where, "pooled", plain=True)].append(run)
        if run.has_mica:
            groups[_Group(*where, "pooled")].append(run)
            # As in the paper's section 4, a run without a label joins the class that it is given.
            if (dwarf := run.label or bare.dwarf(run.sample)) != UNKNOWN:
                groups[_Group(*where, "dwarf", dwarf)].append(run)
        if settings.per_application:
            groups[_Group(*where, "application", profile.app, profile.user, True)].append(run)
            for timed in run.sample.values.keys() & TIMED_SIZES:
                own = _Group(*where, "application", profile.app, profile.user, True, timed)
                groups[own].append(run)
        if STATED in run.sample.values:
            groups[_Group(where[0], "none", "pooled", plain=True, timed=STATED)].append(run)
    return groups


def _fit(
    group: _Group, runs: list[SampledRun], seed: int, settings: SearchSettings
) -> tuple[ChosenFormula, list[SampledRun]] | None:
    runs = runs[-MOST_RUNS:]
    names = [
        name
        for name in VARIABLES
        if not (group.plain and name in METRICS)
        and np.isfinite(column(runs, name)).mean() >= _COMMON
    ]
    if group.timed:
        # Only a timed size means the same in every program.
        names = [*names, group.timed] if group.scope == "application" else [group.timed]
    runs = [run for run in runs if all(name in run.sample.values for name in names)]
    cases = [run.case for run in runs]
    if len(runs) < FEWEST_RUNS or len(set(cases)) < FEWEST_INPUTS:
        return None
    # Once programs have their own equations, a shared one serves only those that it has
    # not seen, so it is chosen and measured on those.
    for_unseen = settings.per_application and group.scope != "application"
    held_out = [app for app, _ in cases] if for_unseen else cases
    if len(set(held_out)) < 2:
        return None
    variables = {name: values for name in names if np.ptp(values := column(runs, name)) > 0}
    rng = np.random.default_rng([seed % 2**32, zlib.crc32(repr(group).encode())])
    if group.timed:
        settings = replace(settings, most_terms=0, as_printed=False)
    choice = choose(variables, durations_s(runs), held_out, len(set(cases)), settings, rng)
    read = {term.variable for term in choice.formula.terms}
    # The pool is only a fallback, so it is of no use unless it reads the timed size.
    return None if group.timed and group.scope == "pooled" and not read else (choice, runs)


def _variances(
    choices: dict[_Group, ChosenFormula], settings: SearchSettings
) -> dict[_Group, float]:
    alike: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for group, choice in choices.items():
        alike[group.unit, group.scope, group.timed].append(choice.variance)
    typical = {kind: fmean(values) for kind, values in alike.items()}
    variances = {}
    for group, choice in choices.items():
        prior = _PRIOR_GROUPS * typical[group.unit, group.scope, group.timed]
        variance = (choice.groups * choice.variance + prior) / (choice.groups + _PRIOR_GROUPS)
        pooled = choices.get(_Group(group.machine, group.unit, "pooled"))
        if group.scope == "dwarf" and settings.per_application and pooled:
            # A new program may be put in the wrong class, which the class's own runs cannot show.
            variance = max(variance, pooled.variance)
        variances[group] = variance * _widening(choice.groups + _PRIOR_GROUPS) ** 2
    return variances


def _widening(freedom: int) -> float:
    """Student's t over the normal at 95%, by its series: a spread from few groups is unsure."""
    return 1 + 0.926 / freedom + 0.863 / freedom**2


def _equation(
    group: _Group, choice: ChosenFormula, runs: list[SampledRun], variance: float
) -> Equation:
    names = {term.variable for term in choice.formula.terms}
    names |= set() if group.unit == "none" or STATED in names else {SIZE}
    ranges = {
        n: (float(column(runs, n).min()), float(column(runs, n).max())) for n in sorted(names)
    }
    # No formula knows a job on many more cores. A low clock may be only a slow start, so it passes.
    if np.isfinite(busiest := column(runs, TASK_CLOCK).max()):
        ranges.setdefault(TASK_CLOCK, (0.0, float(busiest)))
    seconds = durations_s(runs)
    return Equation(
        scope=group.scope,
        name=group.name,
        user=group.user,
        machine=group.machine,
        unit=group.unit,
        timed=group.timed,
        formula=choice.formula,
        ranges=ranges,
        runtimes_s=(float(seconds.min()), float(seconds.max())),
        runs=len(runs),
        log_sigma=min(max(math.sqrt(variance), _LEAST_SIGMA), 10.0),
        skill=round(choice.skill, 4),
    )
