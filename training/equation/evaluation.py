"""Scores the classifier and the equations, end to end, on runs held out of every fit."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from lastlap.core.errors import LastlapError
from lastlap.core.mica import SAMPLED_UNTIL
from lastlap.core.profiles import Profile
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.sources.equation import RuntimeEstimate
from lastlap.forecast.sources.equation.model import UNKNOWN
from lastlap.forecast.trace import Floats
from lastlap.training.equation import scores
from lastlap.training.equation.baselines import BASELINES
from lastlap.training.equation.classifier import fit_classifier, labelled
from lastlap.training.equation.fitting import fit_runs
from lastlap.training.equation.runs import (
    SampledRun,
    durations_s,
    input_of,
    runs_of,
    sample_length_s,
)
from lastlap.training.equation.selection import SearchSettings
from lastlap.training.folds import HoldOut, folds, group_of, grouped, split

_MOST_FOLDS = 25
_STRATIFIED_FOLDS = 10
#: One dealing of a hundred runs into folds moves the accuracy by a point or two.
_DEALINGS = 5


@dataclass(frozen=True)
class _Outcome:
    run: SampledRun
    estimate: RuntimeEstimate | None
    #: When asked again, a quarter through the run or at the sample's end if that is later.
    later: RuntimeEstimate | None
    baselines: dict[str, float]

    def predicted_s(self, estimate: RuntimeEstimate | None) -> float:
        """An abstention is scored as the median baseline, so that it cannot hide a hard run."""
        return estimate.total_s if estimate else self.baselines["median"]


def evaluate(
    profiles: Sequence[Profile], hold_out: HoldOut, settings: SearchSettings, seed: int = 0
) -> dict[str, Any]:
    sample_s = sample_length_s(profiles)
    runs = runs_of(profiles, sample_s)
    named = [msgspec.structs.replace(r.profile, input=input_of(r.profile, r.sample)) for r in runs]
    assigned = folds(named, hold_out, _MOST_FOLDS)
    if len(set(assigned)) < 2:
        raise LastlapError(
            f"holding out by {hold_out} needs at least two {hold_out}s with completed runs of "
            f"over {sample_s:g} s"
        )
    outcomes = []
    # Runs with no runtime to learn from still grow the tree.
    untimed = [profile for profile in labelled(profiles) if profile.outcome != "completed"]
    for train, test in split([run.profile for run in runs], assigned):
        # What the learned layer of progress knows comes from the training side alone.
        seen, asked = runs_of(train, sample_s), runs_of(test, sample_s, train)
        apart = {profile.app for profile in test} if hold_out == "app" else ()
        taught = [*train, *(profile for profile in untimed if profile.app not in apart)]
        classifier = fit_classifier(taught, seed, plain=settings.as_printed)
        fitted = fit_runs(seen, classifier, sample_s, seed, settings, only_shared=hold_out == "app")
        guesses = {name: baseline(seen, asked) for name, baseline in BASELINES.items()}
        for index, run in enumerate(asked):
            ages_s = (sample_s, max(sample_s, run.profile.duration_s / 4))
            answers = (fitted.estimate(_at_sample(run, age_s)) for age_s in ages_s)
            first, later = (one if isinstance(one, RuntimeEstimate) else None for one in answers)
            others = {name: float(values[index]) for name, values in guesses.items()}
            outcomes.append(_Outcome(run, first, later, others))
    return {
        "hold_out": hold_out,
        "runs": len(runs),
        "skipped": len(profiles) - len(runs),
        **_runtime_scores(outcomes),
        **dwarf_scores(labelled(profiles), hold_out, seed, settings.as_printed),
    }


def dwarf_scores(
    runs: Sequence[Profile], hold_out: HoldOut, seed: int, plain: bool
) -> dict[str, Any]:
    """An answer of `unknown` is wrong."""
    given = _given(runs, folds(runs, hold_out, _MOST_FOLDS), seed, plain)
    confusion: dict[str, Counter[str]] = defaultdict(Counter)
    for run, dwarf in given:
        confusion[run.tags["dwarf"]][dwarf] += 1
    several = len(confusion) > 1
    by_app = grouped(given, lambda pair: pair[0].app)
    return {
        "dwarf_accuracy": _accuracy(given) if several else None,
        "dwarf_accuracy_10_fold": stratified_accuracy(runs, seed, plain) if several else None,
        "dwarf_accuracy_by_app": {app: _accuracy(own) for app, own in by_app.items()},
        "confusion": {label: dict(row) for label, row in sorted(confusion.items())},
    }


def stratified_accuracy(runs: Sequence[Profile], seed: int, plain: bool) -> float:
    """The paper's measure, in which a program's other runs are on the training side."""
    given, numbers = [], [i % _STRATIFIED_FOLDS for i in range(len(runs))]
    for dealing in range(seed * _DEALINGS, (seed + 1) * _DEALINGS):
        shuffled = [runs[i] for i in np.random.default_rng(dealing).permutation(len(runs))]
        given += _given(
            sorted(shuffled, key=lambda run: run.tags["dwarf"]), numbers, dealing, plain
        )
    return _accuracy(given)


def _given(
    runs: Sequence[Profile], numbers: Sequence[int], seed: int, plain: bool
) -> list[tuple[Profile, str]]:
    """Each run with its dwarf by a tree that was grown on the other folds."""
    return [
        (run, classifier.dwarf(run) if classifier else UNKNOWN)
        for seen, asked in split(runs, numbers)
        for classifier in [fit_classifier(seen, seed, plain=plain)]
        for run in asked
    ]


def _accuracy(given: Sequence[tuple[Profile, str]]) -> float:
    return sum(run.tags["dwarf"] == dwarf for run, dwarf in given) / len(given)


def shuffled_times(profiles: Sequence[Profile], seed: int) -> list[Profile]:
    """A control with nothing to learn: each completed run gets another's duration."""
    completed = [profile for profile in profiles if profile.outcome == "completed"]
    times_s = np.random.default_rng(seed).permutation([p.duration_s for p in completed])
    pairs = zip(completed, times_s.tolist(), strict=True)
    return [msgspec.structs.replace(profile, duration_s=time_s) for profile, time_s in pairs]


def _at_sample(run: SampledRun, sample_s: float) -> Evidence:
    """What was known at the first reading with the whole sample in."""
    whole = Evidence.of(run.profile)
    ready_s = max(sample_s, whole.mica.get(SAMPLED_UNTIL, 0))
    parts = (
        part.until(part.ages_s[part.ages_s >= ready_s].min(initial=np.inf)) for part in whole.parts
    )
    return replace(whole, parts=tuple(parts))


def _runtime_scores(outcomes: Sequence[_Outcome]) -> dict[str, Any]:
    actual = durations_s([outcome.run for outcome in outcomes])
    predicted = np.array([outcome.predicted_s(outcome.estimate) for outcome in outcomes])
    later = np.array([outcome.predicted_s(outcome.later) for outcome in outcomes])

    def errors_by(name_of: Callable[[Profile], str], times_s: Floats = predicted) -> dict[str, Any]:
        rows = grouped(range(len(outcomes)), lambda row: name_of(outcomes[row].run.profile))
        return {name: scores.errors(actual[own], times_s[own]) for name, own in rows.items()}

    answers = [(o.estimate, o.run.profile.duration_s) for o in outcomes if o.estimate]
    covered = [estimate.low_s <= time_s <= estimate.high_s for estimate, time_s in answers]
    widths = [estimate.high_s / estimate.low_s for estimate, _ in answers]
    baselines = {
        name: scores.errors(actual, np.array([o.baselines[name] for o in outcomes]))
        for name in BASELINES
    }
    constant = baselines["constant"]["error_total"]
    return {
        **scores.errors(actual, predicted),
        "skill": 1 - scores.error_total(actual, predicted) / constant if constant > 1e-9 else 0.0,
        "answered": len(answers) / len(outcomes),
        "answered_by": dict(Counter(estimate.scope for estimate, _ in answers)),
        "coverage": float(np.mean(covered)) if answers else None,
        "interval_ratio": float(np.median(widths)) if answers else None,
        "baselines": baselines,
        "as_printed": {
            "ep_max": float(scores.ep(actual, predicted).max()) / 100,
            "maep": scores.maep(actual, predicted) / 100,
            "waep": scores.waep(actual, predicted) / 100,
        },
        "apps": errors_by(lambda profile: profile.app),
        "groups": errors_by(group_of),
        "at_a_quarter": {**scores.errors(actual, later), "groups": errors_by(group_of, later)},
    }
