"""Held-out runs, each with only what a controller could have known without its group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec.structs import replace as amended

from lastlap.core import channels as ch
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import Job
from lastlap.core.profiles import Profile
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.likelihood import Source
from lastlap.forecast.sources.equation import Estimator
from lastlap.forecast.sources.history import History, Runtimes
from lastlap.forecast.sources.pace.runs import PaceRun, PaceRuns
from lastlap.forecast.sources.table import Phase, SourceAnswers, SourceInputs, ask_sources
from lastlap.forecast.trace import Trace
from lastlap.training.equation.fitting import fit_equations
from lastlap.training.folds import HoldOut, folds
from lastlap.training.lastphase.cross_validation import out_of_fold
from lastlap.training.lastphase.settings import TrainSettings
from lastlap.training.parallel import Runner

#: When cruising, a window of five samples is kept in every this many.
CRUISE_SAMPLES = 25
_LEFT_OUT = Abstention("left out")

#: A run's last-phase probability by age; NaN for "cannot say".
Chances = Callable[[float], float]


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOutRun:
    """One held-out run."""

    profile: Profile
    evidence: Evidence
    runs: list[PaceRun]
    history: Runtimes | Abstention
    equations: Estimator | None = None
    phase: Chances | None = None
    cruising: bool = False
    _looks: dict[int, tuple[SourceInputs, SourceAnswers]] = field(default_factory=dict, init=False)

    def look(self, moment_s: float) -> tuple[SourceInputs, SourceAnswers] | None:
        """What the sources make of it, seeing nothing after that moment."""
        ages_s = self.evidence.whole.ages_s
        count = int(ages_s.searchsorted(moment_s, side="right"))
        if self.cruising:
            count -= count % (ch.WINDOW_SAMPLES + 1)
        if count < 2:
            return None
        if count not in self._looks:
            self._looks[count] = self._consult(float(ages_s[count - 1]))
        return self._looks[count]

    def _consult(self, age_s: float) -> tuple[SourceInputs, SourceAnswers]:
        evidence = self.evidence.until(age_s)
        case = SourceInputs(evidence=evidence, runs=self.runs, history=self.history)
        chance = self.phase(age_s) if self.phase else np.nan
        # An application with a classifier of its own has earlier runs too, and those suffice.
        phase = _LEFT_OUT if np.isnan(chance) else Phase(chance, False, "")
        estimate = self.equations.estimate(evidence) if self.equations else _LEFT_OUT
        return case, ask_sources(case, phase, estimate)


@dataclass(frozen=True, kw_only=True)
class Fitting:
    """How the two trained sources are fitted in each fold."""

    settings: TrainSettings
    runner: Runner
    #: Sources not worth fitting, since they will be ignored.
    without: frozenset[Source] = frozenset()


def held_out_runs(
    profiles: Sequence[Profile],
    hold_out: HoldOut,
    fitting: Fitting | None = None,
    cruising: bool = False,
) -> list[HeldOutRun]:
    """One for each profile. Without `fitting`, last phase and the equations abstain."""
    # A cluster has instruction bursts off by default.
    plain = [amended(profile, mica={}) for profile in profiles]
    evidences = [_cruised(Evidence.of(p)) if cruising else Evidence.of(p) for p in plain]
    runs = [
        PaceRun.of(evidence.whole) if profile.outcome == "completed" else None
        for profile, evidence in zip(profiles, evidences, strict=True)
    ]
    phases = _phases(profiles, hold_out, fitting)
    numbers = folds(profiles, hold_out, fitting.settings.folds if fitting else 3)
    order = sorted(range(len(profiles)), key=lambda i: profiles[i].recorded_at or 0.0)
    subjects: dict[int, HeldOutRun] = {}
    for fold in set(numbers):
        known = [i for i in order if numbers[i] != fold]
        equations = _equations([plain[i] for i in known], fitting)
        learned, history = remembered([(profiles[i], runs[i]) for i in known])
        for i in (i for i in order if numbers[i] == fold):
            subjects[i] = HeldOutRun(
                profile=profiles[i],
                evidence=evidences[i],
                runs=learned.comparable(profiles[i].app, profiles[i].user),
                history=history.distribution(job_of(profiles[i]), natural=True),
                equations=equations,
                phase=phases[i],
                cruising=cruising,
            )
    return [subjects[i] for i in range(len(profiles))]


def remembered(past: Sequence[tuple[Profile, PaceRun | None]]) -> tuple[PaceRuns, History]:
    """Pace and history, as a controller that had seen those runs end would hold them."""
    learned, history = PaceRuns(), History()
    for profile, run in past:
        history.observe(job_of(profile))
        if run is not None:
            learned.learn(profile.app, profile.user, run)
    return learned, history


def with_earlier_runs(subject: HeldOutRun, teachers: Sequence[HeldOutRun]) -> HeldOutRun:
    """The subject with pace and history from those runs alone, and no trained source."""
    profile = subject.profile
    learned, history = remembered([(t.profile, PaceRun.of(t.evidence.whole)) for t in teachers])
    return replace(
        subject,
        runs=learned.comparable(profile.app, profile.user),
        history=history.distribution(job_of(profile), natural=True),
        equations=None,
        phase=None,
    )


def job_of(profile: Profile) -> Job:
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


def _phases(
    profiles: Sequence[Profile], hold_out: HoldOut, fitting: Fitting | None
) -> list[Chances | None]:
    if fitting is None or "last phase" in fitting.without:
        return [None] * len(profiles)
    return [run.at for run in out_of_fold(profiles, hold_out, fitting.settings, fitting.runner)]


def _equations(profiles: list[Profile], fitting: Fitting | None) -> Estimator | None:
    if fitting is None or "equation" in fitting.without:
        return None
    try:
        return fit_equations(profiles, seed=fitting.settings.seed)
    except LastlapError:
        # Too little data: the source abstains, as it would on a site.
        return None


def _cruised(evidence: Evidence) -> Evidence:
    """Keeps the windows that a cruising node sends, and its final reading."""

    def thinned(part: Trace) -> Trace:
        kept = np.arange(len(part)) % CRUISE_SAMPLES <= ch.WINDOW_SAMPLES
        kept[-1] = True
        return Trace(part.channels, part.ages_s[kept], part.values[kept])

    return replace(evidence, parts=tuple(map(thinned, evidence.parts)))
