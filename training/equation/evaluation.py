"""Scores the classifier and the equations, end to end, on runs held out of every fit."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from lastlap.core.errors import LastlapError
from lastlap.core.mica import METRICS, SAMPLED_UNTIL
from lastlap.core.profiles import Profile
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.sources.equation import RuntimeEstimate
from lastlap.training.equation import scores
from lastlap.training.equation.baselines import BASELINES
from lastlap.training.equation.classifier import fit_classifier
from lastlap.training.equation.fitting import fit_runs
from lastlap.training.equation.runs import (
    SampledRun,
    durations_s,
    input_of,
    runs_of,
    sample_length_s,
)
from lastlap.training.equation.selection import SearchSettings
from lastlap.training.folds import HoldOut, folds, split

_MOST_FOLDS = 25
_STRATIFIED_FOLDS = 10
#: One dealing of a hundred runs into folds moves the accuracy by a point or two.
_DEALINGS = 5


@dataclass(frozen=True)
class _Outcome:
    run: SampledRun
    dwarf: str
    estimate: RuntimeEstimate | None
    baselines: dict[str, float]

    @property
    def predicted_s(self) -> float:
        """An abstention is scored as the median baseline, so that it cannot hide a hard run."""
        return self.estimate.total_s if self.estimate else self.baselines["median"]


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
    for seen, asked in split(runs, assigned):
        classifier = fit_classifier(seen, seed, plain=settings.as_printed)
        fitted = fit_runs(seen, classifier, sample_s, seed, settings, only_shared=hold_out == "app")
        guesses = {name: baseline(seen, asked) for name, baseline in BASELINES.items()}
        for index, run in enumerate(asked):
            answer = fitted.estimate(_at_sample(run, sample_s))
            estimate = answer if isinstance(answer, RuntimeEstimate) else None
            others = {name: float(values[index]) for name, values in guesses.items()}
            outcomes.append(_Outcome(run, fitted.dwarf(run.sample), estimate, others))
    return {
        "hold_out": hold_out,
        "runs": len(runs),
        "skipped": len(profiles) - len(runs),
        **_runtime_scores(outcomes),
        **_dwarf_scores(outcomes),
        "dwarf_accuracy_10_fold": stratified_accuracy(runs, seed, settings.as_printed),
    }


def stratified_accuracy(runs: Sequence[SampledRun], seed: int, plain: bool) -> float | None:
    """The paper's measure, in which a program's other runs are on the training side."""
    labelled = [run for run in runs if run.label and run.has_mica]
    if len({run.label for run in labelled}) < 2:
        return None
    seeds = range(seed * _DEALINGS, (seed + 1) * _DEALINGS)
    return float(np.mean([_dealt_accuracy(labelled, one, plain) for one in seeds]))


def _dealt_accuracy(labelled: Sequence[SampledRun], seed: int, plain: bool) -> float:
    shuffled = [labelled[i] for i in np.random.default_rng(seed).permutation(len(labelled))]
    ordered = sorted(shuffled, key=lambda run: run.label or "")
    right = 0
    for seen, asked in split(ordered, [i % _STRATIFIED_FOLDS for i in range(len(ordered))]):
        if classifier := fit_classifier(seen, seed, plain=plain):
            for run in asked:
                values = run.sample.values
                chances = classifier.chances(np.array([values.get(m, np.nan) for m in METRICS]))
                right += classifier.classes.dwarf(chances, values) == run.label
    return right / len(labelled)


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
    predicted = np.array([outcome.predicted_s for outcome in outcomes])
    apps = np.array([outcome.run.profile.app for outcome in outcomes])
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
        "apps": {
            app: scores.errors(actual[apps == app], predicted[apps == app])
            for app in sorted(set(apps.tolist()))
        },
    }


def _dwarf_scores(outcomes: Sequence[_Outcome]) -> dict[str, Any]:
    """An answer of `unknown` is wrong for a run that has a dwarf."""
    confusion: dict[str, Counter[str]] = defaultdict(Counter)
    for outcome in outcomes:
        if outcome.run.label and outcome.run.has_mica:
            confusion[outcome.run.label][outcome.dwarf] += 1
    total = sum(row.total() for row in confusion.values())
    right = sum(row[label] for label, row in confusion.items())
    return {
        "dwarf_accuracy": right / total if len(confusion) > 1 else None,
        "confusion": {label: dict(row) for label, row in sorted(confusion.items())},
    }
