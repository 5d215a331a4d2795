"""Goes round the running jobs, so that notices, early grants and listings have recent forecasts.

A forecast is renewed before its age passes a share of the job's limit. One that the hook has asked
for counts, so no job is forecast twice, and a job with no new window is not forecast at all.
"""

from itertools import islice

import numpy as np

from lastlap.core.overruns import working_time_left_s
from lastlap.core.wire.hook import OVERRUNNING_AT_ONCE
from lastlap.daemon.controller.forecasts.cache import ForecastCache
from lastlap.daemon.controller.jobs.attempts import Attempt, Attempts
from lastlap.daemon.controller.notices.checks import NoticeChecks

#: How often the controller takes a step, and the most looks and forecasts in one.
STEP_S, LOOKS_AT_ONCE, FORECASTS_AT_ONCE = 0.5, 500, 80
#: The age to keep forecasts under, as a share of the limit. None is due within `_SOONEST_S`.
OLDEST_SHARE, _SOONEST_S = 0.05, 60.0
#: Steps come late by the time that they and other work take.
_SLOWEST_STEP_S = 2 * STEP_S
#: Multiples of this spread evenly between 0 and 1.
_GOLDEN = 0.6180339887
_AGES_SAMPLED = 2000


class ForecastRounds:
    """A look at a job that is not due costs a few comparisons."""

    def __init__(self, attempts: Attempts, forecasts: ForecastCache, checks: NoticeChecks) -> None:
        self._attempts = attempts
        self._forecasts = forecasts
        self._checks = checks
        #: The jobs of this round, and how many of them have had their look.
        self._round: list[Attempt] = []
        self._looked = 0
        self._began: float | None = None
        self._overrunning: dict[Attempt, None] = {}
        attempts.on_remove.append(lambda attempt: self._overrunning.pop(attempt, None))

    def step(self, now: float, with_notices: bool, overrun_chance: float | None = None) -> None:
        """Goes on through the running jobs, and starts again once it has seen them all.

        A job with at least `overrun_chance` to miss its limit is noted for the hook.
        """
        if self._looked == len(self._round):
            self._start_round(now)
        # A check that fell due before a restart waits for a renewal, or all would come at once.
        up_s = now - (self._began or now)
        due: list[Attempt] = []
        spare, spare_share = None, 0.0
        for attempt in self._round[self._looked : self._looked + LOOKS_AT_ONCE]:
            self._looked += 1
            if not self._is_running(attempt):
                continue
            if with_notices and self._checks.is_due(attempt, now, up_s):
                due.append(attempt)
            elif self._forecasts.is_outdated(attempt):
                if (share := self._age_s(attempt, now) / self._period_s(attempt)) >= 1:
                    due.append(attempt)
                elif share >= spare_share:
                    spare, spare_share = attempt, share
            if len(due) == FORECASTS_AT_ONCE:
                break
        if spare and not due:
            # Sources are scored on forecasts, and a job may end long before its first is due.
            due.append(spare)
        self._forecasts.assess(due)
        for attempt in due:
            if with_notices and self._checks.is_due(attempt, now):
                self._checks.check(attempt, now)
            if overrun_chance is not None and self._may_overrun(attempt, now, overrun_chance):
                self._overrunning[attempt] = None

    def take_overrunning(self) -> tuple[str, ...]:
        """The raw ids that have waited longest for the hook to consider an early grant."""
        taken = list(islice(self._overrunning, OVERRUNNING_AT_ONCE))
        for attempt in taken:
            del self._overrunning[attempt]
        return tuple(attempt.job.raw_id for attempt in taken)

    def age_share(self, now: float) -> float | None:
        """The 99th percentile of the forecasts' ages, as shares of their jobs' limits."""
        sample = self._round[:: 1 + len(self._round) // _AGES_SAMPLED]
        shares = [self._age_s(a, now) / _limit_s(a) for a in filter(self._is_running, sample)]
        return float(np.quantile(shares, 0.99)) if shares else None

    def _start_round(self, now: float) -> None:
        if self._began is None:
            self._began = now
        # An application's jobs then share a batch, which fetches their model's weights once.
        watched = (attempt for attempt in self._attempts if attempt.windows)
        self._round, self._looked = sorted(watched, key=lambda attempt: attempt.app), 0

    def _is_running(self, attempt: Attempt) -> bool:
        return attempt.job.state == "running" and self._attempts.get(attempt.job.attempt) is attempt

    def _may_overrun(self, attempt: Attempt, now: float, chance: float) -> bool:
        job = attempt.job_at(now)
        if job.limit_s is None:
            return False
        left_s = working_time_left_s(job.elapsed_s, job.limit_s, job.signal_s)
        in_time = self._forecasts.forecast(attempt, now).chance_within(left_s)
        return in_time is not None and in_time <= 1 - chance

    def _period_s(self, attempt: Attempt) -> float:
        """The age at which a forecast cannot wait for the next round."""
        round_s = _SLOWEST_STEP_S * (1 + len(self._round) // LOOKS_AT_ONCE)
        return max(OLDEST_SHARE * _limit_s(attempt) - round_s, _SOONEST_S)

    def _age_s(self, attempt: Attempt, now: float) -> float:
        if read_at := self._forecasts.log(attempt).read_at:
            return abs(now - read_at)
        # Forecasts are not stored. After a restart, each job gets its own place in its period.
        place_s = attempt.serial * _GOLDEN % 1 * self._period_s(attempt)
        return abs(now - max(attempt.start, (self._began or now) - place_s))


def _limit_s(attempt: Attempt) -> float:
    """A job without one goes by the time that it has run."""
    return attempt.job.limit_s or max(attempt.job.elapsed_s, _SOONEST_S)
