"""All that a source may read."""

from dataclasses import dataclass

from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.sources.equation import RuntimeEstimate
from lastlap.forecast.sources.history import Runtimes
from lastlap.forecast.sources.lastphase import LastPhaseAnswer
from lastlap.forecast.sources.pace.compare import NO_COMPARISON, Comparison
from lastlap.forecast.sources.pace.runs import PaceRun

_NOT_ASKED = Abstention("it was not asked")


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceInputs:
    """A job with at least one reading after age zero, and what is on record that bears on it."""

    evidence: Evidence
    #: Finished runs of its program.
    runs: list[PaceRun]
    history: Runtimes | Abstention
    #: History knows nothing about ends past the request, so there it can only second others.
    requested_s: float | None = None
    #: Sources that have misled us about jobs like it, or are left out of an evaluation.
    distrusted: frozenset[str] = frozenset()
    #: What the bundle's models and the runs say. The forecaster fills these in, for many at once.
    phase: LastPhaseAnswer | Abstention = _NOT_ASKED
    estimate: RuntimeEstimate | Abstention = _NOT_ASKED
    comparison: Comparison = NO_COMPARISON

    @property
    def age_s(self) -> float:
        """The job's age at its newest reading."""
        return float(self.evidence.whole.ages_s[-1])
