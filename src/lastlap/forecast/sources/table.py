"""Puts each of the five sources' findings about a job into the form of clues."""

import math
from dataclasses import dataclass

import numpy as np

from lastlap.core import channels as ch
from lastlap.core.durations import format_duration
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.likelihood import (
    SHARES,
    WIDTH_ODDS,
    Answer,
    Likelihood,
    Source,
    at_widths,
    total_time_likelihood,
)
from lastlap.forecast.sources.equation import RuntimeEstimate
from lastlap.forecast.sources.extrapolation import extrapolate
from lastlap.forecast.sources.history import Runtimes
from lastlap.forecast.sources.pace.compare import compare
from lastlap.forecast.sources.pace.runs import PaceRun

FEWEST_RUNS = 2
#: Where the last phase usually begins.
_WRAP_UP = 1 / (1 + np.exp((0.9 - SHARES) / 0.025))


@dataclass(frozen=True)
class Phase:
    """A last-phase classifier's answer."""

    probability: float
    #: Whether the application's own classifier says yes. The general one is wrong too often.
    conclusive: bool
    says: str


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceInputs:
    """A job, and what is on record that bears on it."""

    evidence: Evidence
    runs: list[PaceRun]
    history: Runtimes | Abstention
    #: History knows nothing about ends past the request, so there it can only second others.
    requested_s: float | None = None
    #: Sources that have misled us about this user's jobs, or are left out of an evaluation.
    distrusted: frozenset[Source] = frozenset()


@dataclass(frozen=True, eq=False)
class SourceAnswers:
    """What each source made of a case."""

    answers: dict[Source, Answer | Abstention]
    #: The earlier runs that the job resembles.
    kin: list[PaceRun]


def ask_sources(
    case: SourceInputs, phase: Phase | Abstention, estimate: RuntimeEstimate | Abstention
) -> SourceAnswers:
    """Asks pace, progress and history, and adds the two models' answers."""
    trace = case.evidence.whole
    age_s = float(trace.ages_s[-1])
    clues, kin = compare(trace, case.runs) if len(case.runs) >= FEWEST_RUNS else ([], [])
    size = trace.column(ch.INPUT_BYTES)
    read = trace.column(ch.INPUT_OFFSET) / (size[-1] if size[-1] > 0 else np.nan)
    reading = extrapolate(trace.ages_s, read, "offset", "position in its input")
    printing = extrapolate(trace.ages_s, trace.column(ch.PROGRESS), "progress", "printed progress")
    app = case.evidence.app or "its program"
    if not kin and isinstance(reading, Abstention):
        reading = Abstention(f"fewer than two runs of {app} have finished, and {reading.reason}")
    if any(clue.family == "offset" for clue in clues):
        reading = Abstention("earlier runs show what its position in its input means")
    like = f"its work is set against {len(kin)} finished runs of {app}"
    return SourceAnswers(
        {
            "last phase": _phase(phase),
            "equation": _equation(estimate, age_s),
            "pace": _joined([c for c in clues if c.family != "progress"], like, reading),
            "history": _history(case, age_s),
            "progress": _joined(
                [c for c in clues if c.family == "progress"],
                f"its printed progress is set against {len(kin)} finished runs'",
                printing,
            ),
        },
        kin,
    )


def _joined(clues: list[Likelihood], says: str, other: Answer | Abstention) -> Answer | Abstention:
    if not clues:
        return other
    if isinstance(other, Abstention):
        # With no counter in common, only the runs' lengths have been compared.
        return Answer(tuple(clues), says, any(clue.family != "age" for clue in clues))
    return Answer((*clues, *other.clues), f"{says}; {other.says}")


def _phase(phase: Phase | Abstention) -> Answer | Abstention:
    if isinstance(phase, Abstention):
        return phase
    clue = Likelihood(
        kind="phase",
        fits=at_widths((phase.probability - _WRAP_UP) / 0.5),
        odds=WIDTH_ODDS,
        weight=0.5,
        notes=(phase.probability, abs(2 * phase.probability - 1)),
    )
    return Answer((clue,), phase.says, suffices=phase.conclusive)


def _equation(estimate: RuntimeEstimate | Abstention, age_s: float) -> Answer | Abstention:
    if isinstance(estimate, Abstention):
        return estimate
    clue = total_time_likelihood("equation", age_s, estimate.total_s, max(estimate.log_sigma, 0.05))
    # A loose equation describes a class of programs, and says little about this one.
    suffices = estimate.log_sigma <= 0.25 and age_s <= estimate.high_s
    return Answer((clue,), estimate.says, suffices=suffices)


def _history(case: SourceInputs, age_s: float) -> Answer | Abstention:
    runtimes = case.history
    if isinstance(runtimes, Abstention):
        return runtimes
    if runtimes.own_jobs < FEWEST_RUNS:
        return Abstention("fewer than two jobs of this user have ended")
    if age_s > runtimes.quantile(0.95):
        return Abstention("it has outlived this user's similar jobs")
    low_s, total_s, high_s = (runtimes.quantile(level, age_s) for level in (0.16, 0.5, 0.84))
    clue = total_time_likelihood(
        "history",
        age_s,
        total_s,
        max(math.log(high_s / low_s) / 2, 0.05),
        notes=(1 / (1 + runtimes.own_weight), math.log(total_s / runtimes.quantile(0.5))),
    )
    return Answer(
        (clue,),
        f"this user's similar jobs suggest {format_duration(low_s)} to "
        f"{format_duration(high_s)} in all",
        suffices=runtimes.own_weight >= 1.5 and total_s < (case.requested_s or math.inf),
    )
