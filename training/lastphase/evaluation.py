"""Scores the last-phase classifiers on held-out runs, inputs or programs."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from lastlap.core.errors import LastlapError
from lastlap.forecast.sources.lastphase.models import YES, Variant
from lastlap.training.bootstrap import interval
from lastlap.training.folds import HoldOut, group_of, grouped, is_negative
from lastlap.training.lastphase.cross_validation import CrossValidation, Fold, by_app, merged
from lastlap.training.lastphase.runs import LabelledRun
from lastlap.training.lastphase.scores import Confusion, confusion, mean
from lastlap.training.lastphase.settings import Learner
from lastlap.training.parallel import Answers


class AppScores(Struct, frozen=True, kw_only=True):
    """One program, with no gate before its classifier."""

    f2: float
    f2_counters: float
    f2_paper: float
    f2_xgboost: float
    f2_age: float
    f2_always_yes: float
    precision: float | None
    recall: float | None
    runs: int
    #: Runs whose label came from a phase change, not from the fallback.
    changes: int
    #: The share of its windows that the gated workflow answers.
    answered: float


class Workflow(Struct, frozen=True, kw_only=True):
    """What a job meets live: gates, fitted without the held-out group, then a classifier."""

    answered: float | None
    #: With "cannot say" counted as no.
    f2: float | None
    #: Pooled over the windows that were answered.
    f2_answered: float
    precision: float | None


class Predictability(Struct, frozen=True, kw_only=True):
    """The gate for unseen programs, pooled; a predictable program is the positive class."""

    predictable: list[str]
    f2: float
    f2_always_yes: float
    let_through: float | None
    #: The share of unpredictable programs' windows that it lets through.
    false_accepts: float | None
    #: The general classifier on predictable programs alone, as the paper reports it.
    f2_general_on_predictable: float | None


class FalseAlarms(Struct, frozen=True, kw_only=True):
    """Yeses before the last tenth of a run, or at any time in one that never finished."""

    runs: int
    answered: float | None
    #: The share of those windows.
    rate: float | None
    runs_with_alarm: int
    #: The general classifier's share, were there no gate before it.
    rate_ungated: float | None


class LastPhaseEvaluation(Struct, frozen=True, kw_only=True):
    """Positive-class F2, pooled within each program and averaged over them."""

    hold_out: HoldOut
    runs: int
    f2: float
    f2_interval: tuple[float, float]
    #: The same with no progress: counters, gauges and the position in the input alone.
    f2_counters: float
    #: The same network on the paper's five bare samples.
    f2_paper: float
    f2_xgboost: float
    #: Saying yes from the age on that scored best in training.
    f2_age: float
    f2_always_yes: float
    #: Pooled over the runs that each labelling rule made.
    f2_by_origin: dict[str, float]
    #: Averaged over the programs of each `group` tag.
    f2_by_group: dict[str, float]
    workflow: Workflow
    predictability: Predictability | None
    #: By the runs' `negative` tag; `unfinished` for untagged runs that did not complete.
    false_alarms: dict[str, FalseAlarms]
    apps: dict[str, AppScores]
    #: Programs that could not be scored, and why.
    skipped: dict[str, str]


def evaluate(validation: CrossValidation, hold_out: HoldOut) -> tuple[LastPhaseEvaluation, Answers]:
    """The scores, and the ungated answers behind `f2`."""
    splits = validation.splits(validation.runs, hold_out)
    apps, skipped = scorable(validation, splits, hold_out)

    ours = ungated(validation, hold_out)
    counters = ungated(validation.without_progress(), hold_out)
    # A digest that is marked as being without progress still begins with the run's own.
    counters = {digest.split()[0]: chances for digest, chances in counters.items()}
    paper = ungated(validation, hold_out, variant="paper")
    trees = ungated(validation, hold_out, learner="xgboost")
    live, _ = validation.workflow(splits)
    clock = merged(_by_age(split, hold_out) for split in splits)
    scores = {}
    for app, runs in apps.items():
        pooled = confusion(runs, ours)
        scores[app] = AppScores(
            f2=pooled.f2,
            f2_counters=confusion(runs, counters).f2,
            f2_paper=confusion(runs, paper).f2,
            f2_xgboost=confusion(runs, trees).f2,
            f2_age=confusion(runs, clock).f2,
            f2_always_yes=pooled.always_yes.f2,
            precision=pooled.precision,
            recall=pooled.recall,
            runs=len(runs),
            changes=len(_by_origin(runs).get("change", ())),
            answered=_answered(runs, live) or 0.0,
        )
    scored = [run for runs in apps.values() for run in runs]
    f2s = [score.f2 for score in scores.values()]
    evaluation = LastPhaseEvaluation(
        hold_out=hold_out,
        runs=len(scored),
        f2=float(np.mean(f2s)),
        f2_interval=interval(f2s),
        f2_counters=float(np.mean([score.f2_counters for score in scores.values()])),
        f2_paper=float(np.mean([score.f2_paper for score in scores.values()])),
        f2_xgboost=float(np.mean([score.f2_xgboost for score in scores.values()])),
        f2_age=float(np.mean([score.f2_age for score in scores.values()])),
        f2_always_yes=float(np.mean([score.f2_always_yes for score in scores.values()])),
        f2_by_origin={rule: confusion(runs, ours).f2 for rule, runs in _by_origin(scored).items()},
        f2_by_group={
            group: float(np.mean([scores[app].f2 for app in own]))
            for group, own in grouped(apps, lambda app: group_of(apps[app][0].profile)).items()
        },
        workflow=_workflow(apps, live),
        predictability=_predictability(validation, splits, scores) if hold_out == "app" else None,
        false_alarms=_false_alarms(validation, splits, live),
        apps=scores,
        skipped=skipped,
    )
    return evaluation, ours


def ungated(
    validation: CrossValidation,
    hold_out: HoldOut,
    variant: Variant = "context",
    learner: Learner = "network",
) -> Answers:
    """Each run's answers from its program's classifier, or with `app` from the general one."""
    splits = validation.splits(validation.runs, hold_out)
    if hold_out == "app":
        return merged(validation.shared("general", splits, variant=variant, learner=learner))
    title = f"programs ({variant} inputs, {learner})"
    return merged(validation.own(splits, title=title, variant=variant, learner=learner))


def scorable(
    validation: CrossValidation, splits: Sequence[Fold], hold_out: HoldOut
) -> tuple[dict[str, list[LabelledRun]], dict[str, str]]:
    """The programs that have something left to train on, and why the others do not."""
    apps = by_app(validation.trainable)
    ordinary = {run.app for run in validation.runs if not is_negative(run.profile)}
    skipped = dict.fromkeys(sorted(ordinary - apps.keys()), "no completed run that is long enough")
    if not apps:
        raise LastlapError("too little data: there is no completed run that is long enough")
    if hold_out == "app" and len(apps) < 3:
        raise LastlapError(f"too little data: holding out programs takes 3, not {len(apps)}")
    for split in splits if hold_out != "app" else ():
        alone = {run.app for run in split.test if run.trainable} - {run.app for run in split.train}
        skipped |= dict.fromkeys(sorted(alone), f"a single {hold_out}")
    if not apps.keys() - skipped:
        hint = "; try --hold-out run" if hold_out == "input" else ""
        raise LastlapError(f"too little data: no program has a second {hold_out}{hint}")
    return {app: runs for app, runs in apps.items() if app not in skipped}, skipped


def _by_age(split: Fold, hold_out: HoldOut) -> Answers:
    """A baseline that shows how much the runs' lengths alone give away."""

    def answers(runs: Sequence[LabelledRun], from_s: float) -> Answers:
        return {run.digest: (run.moments_s >= from_s).astype(np.float64) for run in runs}

    def best_s(runs: Sequence[LabelledRun]) -> float:
        if not runs:
            return 0.0
        tried_s = np.quantile(np.concatenate([run.moments_s for run in runs]), np.arange(50) / 50)
        return float(max(tried_s, key=lambda from_s: confusion(runs, answers(runs, from_s)).f2))

    if hold_out == "app":
        return answers(split.test, best_s(split.train))
    trained = by_app(split.train)
    tested = by_app(split.test).items()
    return merged(answers(runs, best_s(trained.get(app, []))) for app, runs in tested)


def _by_origin(runs: Sequence[LabelledRun]) -> dict[str, list[LabelledRun]]:
    return grouped(runs, lambda run: run.phase.origin if run.phase else "")


def _answered(runs: Sequence[LabelledRun], answers: Answers) -> float | None:
    return mean(float(run.weights[~np.isnan(answers[run.digest])].sum()) for run in runs)


def _workflow(apps: dict[str, list[LabelledRun]], live: Answers) -> Workflow:
    pooled = Confusion()
    for run in (run for runs in apps.values() for run in runs):
        chances = live[run.digest]
        pooled += Confusion.of(run.labels, chances, run.weights * ~np.isnan(chances))
    return Workflow(
        answered=mean(_answered(runs, live) for runs in apps.values()),
        f2=mean(confusion(runs, live).f2 for runs in apps.values()),
        f2_answered=pooled.f2,
        precision=pooled.precision,
    )


def _predictability(
    validation: CrossValidation, splits: Sequence[Fold], scores: dict[str, AppScores]
) -> Predictability:
    (gates,) = validation.gates([validation.trainable])
    predictable = validation.predictable(gates)
    answers = merged(validation.shared("predictability", splits))
    pooled = Confusion()
    for app, runs in by_app(run for run in validation.trainable if run.app in gates).items():
        for run in runs:
            truth = np.full(len(run.labels), app in predictable)
            pooled += Confusion.of(truth, answers[run.digest], run.weights / len(runs))
    return Predictability(
        predictable=sorted(predictable),
        f2=pooled.f2,
        f2_always_yes=pooled.always_yes.f2,
        let_through=(pooled.hits + pooled.false_alarms) / len(gates) if gates else None,
        false_accepts=pooled.false_alarm_rate,
        f2_general_on_predictable=mean(scores[app].f2 for app in predictable),
    )


def _false_alarms(
    validation: CrossValidation, splits: Sequence[Fold], live: Answers
) -> dict[str, FalseAlarms]:
    negatives = (run for run in validation.runs if is_negative(run.profile) or run.phase is None)
    judged = (run for run in negatives if len(run.labels))
    kinds = grouped(judged, lambda run: run.profile.tags.get("negative", "unfinished"))
    if not kinds:
        return {}
    general = merged(validation.shared("general", splits))

    def alarms(run: LabelledRun, answers: Answers) -> float:
        end_s = (
            validation.settings.labels.earliest * run.profile.duration_s if run.phase else np.inf
        )
        weights = run.weights * (run.moments_s <= end_s)
        return float(weights[answers[run.digest] >= YES].sum() / (weights.sum() or 1.0))

    return {
        kind: FalseAlarms(
            runs=len(runs),
            answered=_answered(runs, live),
            rate=mean(alarms(run, live) for run in runs),
            runs_with_alarm=sum(alarms(run, live) > 0 for run in runs),
            rate_ungated=mean(alarms(run, general) for run in runs),
        )
        for kind, runs in kinds.items()
    }
