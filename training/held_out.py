"""Held-out runs, each with only what a controller could have known without its group."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from msgspec.structs import replace as amended

from lastlap.core import channels as ch
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import Job
from lastlap.core.learned_pairs import LearnedPairs
from lastlap.core.profiles import Profile
from lastlap.forecast.combiner import Combiner
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.sources import equation, lastphase
from lastlap.forecast.sources.history import History, Runtimes
from lastlap.forecast.sources.inputs import SourceInputs
from lastlap.forecast.sources.pace.runs import PaceRun, PaceRuns
from lastlap.forecast.thinning import ThinnedTrace
from lastlap.forecast.trace import Trace
from lastlap.training.beliefs import beliefs_of, believing, pairs_after
from lastlap.training.equation.fitting import fit_equations
from lastlap.training.folds import HoldOut, folds, split
from lastlap.training.lastphase.cross_validation import out_of_fold
from lastlap.training.lastphase.settings import TrainSettings
from lastlap.training.parallel import Runner

#: When cruising, a window of five samples is kept in every this many.
CRUISE_SAMPLES = 25
_NO_PAIRS = LearnedPairs()


class Recording:
    """A profile as a controller would have held it at each age, had the node known those pairs."""

    def __init__(
        self, profile: Profile, cruising: bool = False, pairs: LearnedPairs = _NO_PAIRS
    ) -> None:
        self.profile, self._cruising, self._pairs = profile, cruising, pairs
        self._informed = {pairs: self}
        self._beliefs = beliefs_of(profile, pairs)
        # A cluster has instruction bursts off by default.
        whole = replace(believing(profile, self._beliefs), mica={})
        parts = tuple(map(_cruised, whole.parts)) if cruising else whole.parts
        self._evidence = replace(whole, parts=parts)
        self._parts = [ThinnedTrace(part) for part in parts]
        #: A cruising node's readings come a whole window at a time.
        self._at_once = ch.WINDOW_SAMPLES + 1 if cruising else 1

    def age_at(self, moment_s: float) -> float | None:
        """The age of its newest reading at that moment; `None` until there are two."""
        ages_s = self._evidence.whole.ages_s
        count = int(ages_s.searchsorted(moment_s, side="right"))
        count -= count % self._at_once
        return float(ages_s[count - 1]) if count >= 2 else None

    def until(self, age_s: float) -> Evidence:
        parts = tuple(part.until(age_s) for part in self._parts)
        newest_s = max((float(part.ages_s[-1]) for part in parts if len(part)), default=0.0)
        return replace(self._evidence, parts=parts, belief=self._beliefs.get(newest_s))

    def knowing(self, pairs: LearnedPairs) -> "Recording":
        if self.profile.progress and pairs not in self._informed:
            self._informed[pairs] = Recording(self.profile, self._cruising, pairs)
        return self._informed.get(pairs, self)

    @cached_property
    def pairs_after(self) -> LearnedPairs:
        """What is known of its program's progress once it has ended."""
        return pairs_after(self._pairs, self.profile)

    @cached_property
    def pace_run(self) -> PaceRun | None:
        """What pace learns from it when it has ended."""
        return PaceRun.of(self.until(np.inf).whole) if self.profile.outcome == "completed" else None


@dataclass(frozen=True, eq=False)
class HeldOutRun:
    """One run, and what was learned and fitted without it."""

    recording: Recording
    earlier: list[PaceRun]
    history: Runtimes | Abstention
    forecaster: Forecaster = field(default_factory=Forecaster)

    @property
    def profile(self) -> Profile:
        return self.recording.profile

    def using(self, combiner: Combiner | None) -> "HeldOutRun":
        return replace(self, forecaster=replace(self.forecaster, combiner=combiner))

    def inputs(self, age_s: float) -> SourceInputs:
        """With nothing from after that age."""
        evidence = self.recording.until(age_s)
        return SourceInputs(evidence=evidence, runs=self.earlier, history=self.history)


@dataclass(frozen=True, kw_only=True)
class Fitting:
    """How the two trained sources are fitted in each fold."""

    settings: TrainSettings
    runner: Runner
    #: Sources not worth fitting, since they will be ignored.
    without: frozenset[str] = frozenset()


def held_out_runs(
    profiles: Sequence[Profile],
    hold_out: HoldOut,
    fitting: Fitting | None = None,
    cruising: bool = False,
) -> list[HeldOutRun]:
    """One for each profile. Without `fitting`, last phase and the equations abstain."""
    recordings = [Recording(profile, cruising) for profile in profiles]
    numbers = folds(profiles, hold_out, fitting.settings.folds if fitting else 3)
    classifiers = {}
    if fitting and lastphase.NAME not in fitting.without:
        answers = out_of_fold(profiles, hold_out, fitting.settings, fitting.runner)
        classifiers = dict(zip(recordings, answers, strict=True))
    runs = {}
    for known, asked in split(recordings, numbers):
        known.sort(key=lambda one: one.profile.recorded_at or 0.0)
        shared = _with_equations(known, fitting)
        for recording, run in zip(asked, with_earlier_runs(asked, known), strict=True):
            own = classifiers.get(recording)
            forecaster = replace(shared, classify=own.judge) if own else shared
            runs[recording] = replace(run, forecaster=forecaster)
    return [runs[recording] for recording in recordings]


def runs_in_order(
    profiles: Sequence[Profile], fitting: Fitting | None = None, cruising: bool = False
) -> list[HeldOutRun]:
    """One for each profile, knowing only the runs that had ended when it began.

    The trained sources have never seen its program, like the bundle that a site starts with.
    """
    if undated := [profile for profile in profiles if profile.recorded_at is None]:
        raise LastlapError(f"a profile of {undated[0].app} does not say when it was recorded")
    unseen, learned = held_out_runs(profiles, "app", fitting, cruising), _Learned()
    starts = [profile.recorded_at or 0.0 for profile in profiles]
    events = [(start, True, i) for i, start in enumerate(starts)]
    events += [(start + profiles[i].duration_s, False, i) for i, start in enumerate(starts)]
    runs: dict[int, HeldOutRun] = {}
    for _, begins, i in sorted(events):
        if begins:
            runs[i] = replace(learned.run_of(unseen[i].recording), forecaster=unseen[i].forecaster)
        else:
            learned.learn(unseen[i].recording)
    return [runs[i] for i in range(len(profiles))]


def with_earlier_runs(asked: Sequence[Recording], known: Sequence[Recording]) -> list[HeldOutRun]:
    """With what a controller that had seen the known runs end, in that order, would hold."""
    learned = _Learned()
    for one in known:
        learned.learn(one)
    return [learned.run_of(one) for one in asked]


class _Learned:
    """What a controller keeps of the runs that have ended."""

    def __init__(self) -> None:
        self._runs, self._history = PaceRuns(), History()
        self._pairs: dict[tuple[str, str], LearnedPairs] = {}

    def learn(self, recording: Recording) -> None:
        informed, profile = self._informed(recording), recording.profile
        if profile.progress:
            self._pairs[profile.user, profile.app] = informed.pairs_after
        self._history.observe(_job_of(profile))
        if informed.pace_run is not None:
            self._runs.learn(profile.app, profile.user, informed.pace_run)

    def run_of(self, recording: Recording) -> HeldOutRun:
        profile = recording.profile
        return HeldOutRun(
            self._informed(recording),
            self._runs.comparable(profile.app, profile.user),
            self._history.distribution(_job_of(profile), natural=True),
        )

    def _informed(self, recording: Recording) -> Recording:
        profile = recording.profile
        return recording.knowing(self._pairs.get((profile.user, profile.app), _NO_PAIRS))


def _job_of(profile: Profile) -> Job:
    """A run as history sees it. It has no request, so no limit can leak into a forecast."""
    return Job(
        id="",
        raw_id="",
        state=profile.outcome,
        name=profile.app,
        user=profile.user or profile.app,
        submit=0.0,
        elapsed_s=profile.duration_s,
    )


def _with_equations(known: Sequence[Recording], fitting: Fitting | None) -> Forecaster:
    if fitting and equation.NAME not in fitting.without:
        plain = [amended(one.profile, mica={}) for one in known]
        # With too little data the source abstains, as it would on a site.
        with suppress(LastlapError):
            return Forecaster(equations=fit_equations(plain, seed=fitting.settings.seed))
    return Forecaster()


def _cruised(part: Trace) -> Trace:
    """Keeps the windows that a cruising node sends, and its final reading."""
    kept = np.arange(len(part)) % CRUISE_SAMPLES <= ch.WINDOW_SAMPLES
    kept[-1] = True
    return Trace(part.channels, part.ages_s[kept], part.values[kept])
