"""A forecast of the time that a running job still needs, and the evidence behind it."""

from bisect import bisect_right
from typing import Literal

from msgspec import Struct

from lastlap.core.checkpoints import Checkpoints
from lastlap.core.gpus import GpuUse

Verdict = Literal["yes", "no", "cannot say"]
Activity = Literal["working", "idle", "stalled", "unknown"]

#: The probabilities at which a forecast gives the remaining time.
LEVELS = (0.01, 0.025, *(round(0.05 * i, 2) for i in range(1, 20)), 0.975, 0.99)


class SourceReport(Struct, frozen=True, kw_only=True):
    """What one source said, or why it abstained."""

    source: str
    answered: bool
    #: One sentence for `explain`.
    says: str
    remaining_s: float | None = None
    #: Its share in the combined forecast.
    weight: float = 0.0


class Forecast(Struct, frozen=True, kw_only=True):
    """The distribution of a job's remaining time, counted from the moment of asking."""

    #: Remaining time at each of `LEVELS`; empty when there is no forecast.
    quantiles_s: tuple[float, ...] = ()
    #: Why there is none.
    doubt: str = ""
    last_phase: Verdict = "cannot say"
    activity: Activity = "unknown"
    sources: tuple[SourceReport, ...] = ()
    #: How old the newest reading is; `None` when no node has reported on the job.
    data_age_s: float | None = None
    #: How long the job had run at that reading, by its nodes' clocks, which nobody can set.
    ran_s: float | None = None
    bundle: str = ""
    #: The base name of the job's program, once a node has seen it.
    app: str = ""
    #: This user's runs of it have timed out at least twice, and none has completed.
    always_times_out: bool = False
    #: It rests mainly on steps that the job counts towards a total which is known, not guessed.
    counted: bool = False
    #: It is one of a chain of jobs that time out on purpose, and are submitted again.
    chained: bool = False
    #: A script of the job has set a handler for a signal that may warn of its limit.
    traps_warning: bool = False
    checkpoints: Checkpoints | None = None
    #: For a job that has GPUs. When they have hung, its activity is `stalled`.
    gpus: GpuUse | None = None

    @property
    def resting(self) -> bool:
        """It makes no progress, so time is of no use to it."""
        return self.activity in ("idle", "stalled")

    @property
    def wastes_gpus(self) -> bool:
        """Its GPUs have hung or are idle, which bars it from extra time."""
        return self.gpus is not None and self.gpus.problem is not None

    @property
    def well_founded(self) -> bool:
        """It is counted, or as narrow as a count: 10% to 90% spans a fifth of the time left."""
        low_s, middle_s, high_s = (self.remaining_s(level) or 0.0 for level in (0.1, 0.5, 0.9))
        return self.counted or high_s - low_s < 0.2 * middle_s

    @property
    def restart_point(self) -> Checkpoints | None:
        """Its checkpoints, if more than a guess shows that it can restart from them."""
        found = self.checkpoints
        return found if found and (found.reported or self.chained) else None

    def at_risk_s(self, limit_s: float) -> float:
        """The work that a time-out at that limit would lose."""
        return found.unsaved_s(limit_s) if (found := self.restart_point) else limit_s

    def remaining_s(self, level: float = 0.5) -> float | None:
        """The time within which the job ends with probability `level`, one of `LEVELS`."""
        return self.quantiles_s[LEVELS.index(level)] if self.quantiles_s else None

    def horizon_s(self, chance: float) -> float:
        """The inverse of `chance_within`, for a forecast that has quantiles."""
        above = bisect_right(LEVELS, chance)
        if above == len(LEVELS):
            return self.quantiles_s[-1]
        low_s, low = (self.quantiles_s[above - 1], LEVELS[above - 1]) if above else (0.0, 0.0)
        return low_s + (chance - low) / (LEVELS[above] - low) * (self.quantiles_s[above] - low_s)

    def chance_within(self, horizon_s: float) -> float | None:
        """The chance that the job ends by itself within `horizon_s` from now."""
        if not self.quantiles_s:
            return None
        if horizon_s <= 0:
            return 0.0
        above = bisect_right(self.quantiles_s, horizon_s)
        if above == len(LEVELS):
            return LEVELS[-1]
        low_s, low = (self.quantiles_s[above - 1], LEVELS[above - 1]) if above else (0.0, 0.0)
        share = (horizon_s - low_s) / (self.quantiles_s[above] - low_s)
        return low + share * (LEVELS[above] - low)
