"""Cross-validation: each run's answers from classifiers, and gates, that never saw its group."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from lastlap.core.profiles import Profile
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.sources.lastphase import LastPhaseAnswer
from lastlap.forecast.sources.lastphase.models import YES, Variant, is_unsure
from lastlap.forecast.trace import Floats
from lastlap.training.beliefs import with_progress
from lastlap.training.folds import HoldOut, folds, grouped, split
from lastlap.training.lastphase.fitting import SURE, FitSpec, Kind
from lastlap.training.lastphase.runs import LabelledRun, prepare
from lastlap.training.lastphase.scores import confusion
from lastlap.training.lastphase.settings import Learner, TrainSettings
from lastlap.training.parallel import Answers, Runner

#: A program with fewer complete runs is treated as one that has not been seen.
LEAST_RUNS = 3
#: Of a program with more, only the newest are trained on.
MOST_RUNS = 60
#: The general classifier needs this many predictable programs.
LEAST_APPS = 2


@dataclass(frozen=True, eq=False)
class Fold:
    """Runs to fit on, and runs to ask about."""

    train: list[LabelledRun]
    test: list[LabelledRun]


@dataclass(frozen=True, eq=False)
class OutOfFold:
    """The run-time workflow's answers through one run."""

    ages_s: Floats
    #: What `LastPhaseAnswer.probability` would have been; NaN for "cannot say".
    chances: Floats
    #: The program, if it had a classifier of its own.
    app: str | None

    def judge(self, jobs: Sequence[Evidence]) -> list[LastPhaseAnswer | Abstention]:
        """The newest answer by each job's age, as `LastPhaseModels` would give it."""
        places = self.ages_s.searchsorted([job.whole.ages_s[-1] for job in jobs], side="right")
        return [
            Abstention("cannot say") if np.isnan(chance) else LastPhaseAnswer.of(self.app, chance)
            for chance in np.append(np.nan, self.chances)[places].tolist()
        ]


def out_of_fold(
    profiles: Sequence[Profile], hold_out: HoldOut, settings: TrainSettings, runner: Runner
) -> list[OutOfFold]:
    """For each profile, the gated workflow fitted on the other `folds(profiles, hold_out)`."""
    validation = CrossValidation(profiles, settings, runner, first_runs=hold_out == "app")
    answers, own = validation.workflow(validation.splits(validation.runs, hold_out))
    return [
        OutOfFold(run.moments_s, answers[run.digest], run.app if run.digest in own else None)
        for run in validation.given
    ]


def by_app(runs: Iterable[LabelledRun]) -> dict[str, list[LabelledRun]]:
    return grouped(runs, lambda run: run.app)


class CrossValidation:
    """A set of profiles, and the fits that can be asked of it."""

    def __init__(
        self,
        profiles: Sequence[Profile],
        settings: TrainSettings,
        runner: Runner,
        *,
        first_runs: bool = False,
    ) -> None:
        """Each run's progress is learned from its program's other inputs, or is a first run's."""
        self.settings = settings
        self.runner = runner
        known = () if first_runs else profiles
        self._take([prepare(with_progress(profile, known), settings) for profile in profiles])

    def without_progress(self) -> "CrossValidation":
        """The same runs in the same order, as a site that reads no job's text sees them."""
        other = copy(self)
        other._take([run.without_progress() for run in self.given])
        return other

    def _take(self, given: list[LabelledRun]) -> None:
        #: One for each profile.
        self.given = given
        #: Without copies, which would put a run on both sides of a split.
        self.runs = list({run.digest: run for run in given}.values())
        self.trainable = [run for run in self.runs if run.trainable]
        self._apps = by_app(self.runs)

    def splits(self, runs: Sequence[LabelledRun], hold_out: HoldOut) -> list[Fold]:
        numbers = folds([run.profile for run in runs], hold_out, self.settings.folds)
        sides = split(runs, numbers)
        return [Fold([run for run in train if run.trainable], test) for train, test in sides]

    def spec(
        self, kind: Kind, runs: Sequence[LabelledRun], predictable: Iterable[str] = ()
    ) -> FitSpec:
        ordered = sorted(runs, key=lambda run: (run.profile.recorded_at or 0, run.digest))
        newest = tuple(run for own in by_app(ordered).values() for run in own[-MOST_RUNS:])
        return FitSpec(kind, newest, self.settings, predictable=frozenset(predictable))

    def gates(self, trains: Sequence[Sequence[LabelledRun]]) -> list[dict[str, float]]:
        """For each training set, its programs' F2 on its own held-out inputs.

        Runs are held out instead where a program has a single input.
        """
        plans = [
            {
                app: self.splits(runs, "input" if _inputs(runs) > 1 else "run")
                for app, runs in by_app(train).items()
                if len(runs) >= LEAST_RUNS
            }
            for train in trains
        ]
        everything = [fold for plan in plans for splits in plan.values() for fold in splits]
        answers = iter(self.own(everything, title="gates"))
        return [
            {
                app: confusion(
                    (run for fold in splits for run in fold.test),
                    merged([next(answers) for _ in splits]),
                ).f2
                for app, splits in plan.items()
            }
            for plan in plans
        ]

    def predictable(self, gates: dict[str, float]) -> set[str]:
        return {app for app, f2 in gates.items() if f2 > self.settings.gate}

    def shared_specs(
        self, train: Sequence[LabelledRun], gates: dict[str, float], variant: Variant | None = None
    ) -> dict[Kind, FitSpec]:
        """The general and predictability classifiers that this training set allows."""
        predictable = self.predictable(gates)
        if len(predictable) < LEAST_APPS:
            return {}
        # The paper leaves out the others, but they are what shows when a share is misleading.
        everyone = (variant or self.settings.variant) == "context"
        taught = [run for run in train if everyone or run.app in predictable]
        specs: dict[Kind, FitSpec] = {"general": self.spec("general", taught)}
        if len(predictable) < len(gates):
            rated = [run for run in train if run.app in gates]
            specs["predictability"] = self.spec("predictability", rated, predictable)
        return specs

    def own(
        self,
        splits: Sequence[Fold],
        *,
        title: str = "programs",
        variant: Variant | None = None,
        learner: Learner = "network",
    ) -> list[Answers]:
        """For each fold, the ungated answers of each program's own classifier."""
        tasks, places = [], []
        for place, fold in enumerate(splits):
            tested = {run.app for run in fold.test}
            for app, runs in by_app(fold.train).items():
                if app in tested:
                    # Asking about all its other runs lets every fold with this spec share it.
                    others = [run for run in self._apps[app] if run not in runs]
                    tasks.append((self._varied(self.spec("own", runs), variant, learner), others))
                    places.append(place)
        return _gathered(splits, places, self.runner.answers(title, tasks))

    def shared(
        self,
        kind: Kind,
        splits: Sequence[Fold],
        *,
        variant: Variant | None = None,
        learner: Learner = "network",
    ) -> list[Answers]:
        """For each fold, the answers of the general or the predictability classifier."""
        tasks, places, unscreened = [], [], []
        for place, gates in enumerate(self.gates([fold.train for fold in splits])):
            specs = self.shared_specs(splits[place].train, gates, variant)
            if kind in specs and splits[place].test:
                tasks.append((self._varied(specs[kind], variant, learner), splits[place].test))
                places.append(place)
            elif specs:
                unscreened.append(place)
        title = f"{kind} ({variant or self.settings.variant} inputs, {learner})"
        answers = _gathered(splits, places, self.runner.answers(title, tasks))
        for place in unscreened:
            answers[place] = {run.digest: np.ones(len(run.labels)) for run in splits[place].test}
        return answers

    def workflow(self, splits: Sequence[Fold]) -> tuple[Answers, set[str]]:
        """What a bundle trained on each fold would say live about the fold's other runs.

        Also returns the digests of those that their program's own classifier answers for.
        """
        passed, unseen = [], []
        for fold, gates in zip(splits, self.gates([s.train for s in splits]), strict=True):
            predictable = self.predictable(gates)
            passed.append(Fold(fold.train, [run for run in fold.test if run.app in predictable]))
            unseen.append(Fold(fold.train, [run for run in fold.test if run.app not in gates]))
        own = merged(self.own(passed))
        answers = merged([_abstaining(fold.test) for fold in splits]) | own
        if unseen := [fold for fold in unseen if fold.test]:
            sure = SURE if self.settings.variant == "context" else YES
            let_through = merged(self.shared("predictability", unseen))
            for digest, chances in merged(self.shared("general", unseen)).items():
                told = (let_through[digest] >= YES) & ~is_unsure(chances, sure)
                answers[digest] = np.where(told, chances, np.nan)
        return answers, set(own)

    def _varied(self, spec: FitSpec, variant: Variant | None, learner: Learner) -> FitSpec:
        settings = replace(self.settings, variant=variant or self.settings.variant)
        return replace(spec, settings=settings, learner=learner)


def merged(many: Iterable[Answers]) -> Answers:
    return {digest: chances for answers in many for digest, chances in answers.items()}


def _inputs(runs: Sequence[LabelledRun]) -> int:
    return len({run.profile.input for run in runs})


def _abstaining(runs: Sequence[LabelledRun]) -> Answers:
    return {run.digest: np.full(len(run.labels), np.nan) for run in runs}


def _gathered(splits: Sequence[Fold], places: list[int], results: list[Answers]) -> list[Answers]:
    """Each fold's test runs with their answers, or with abstentions if nothing was fitted."""
    answers = [_abstaining(fold.test) for fold in splits]
    for place, result in zip(places, results, strict=True):
        answers[place] |= {digest: result[digest] for digest in answers[place].keys() & result}
    return answers
