"""Makes forecasts for attempts on demand, in batches, and keeps them until new windows come."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from lastlap.core.forecasts import Forecast
from lastlap.daemon.controller.forecasts.bundles import BundleSet
from lastlap.daemon.controller.forecasts.evidence import evidence_of, heard_at
from lastlap.daemon.controller.forecasts.last_phase_stream import with_verdicts
from lastlap.daemon.controller.forecasts.log import ForecastLog
from lastlap.daemon.controller.forecasts.source_scores import SourceScores
from lastlap.daemon.controller.jobs.attempts import Attempt, Attempts
from lastlap.daemon.controller.store.history import HistoryStore
from lastlap.daemon.controller.store.pace_runs import PaceRunStore
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.posterior import Posterior
from lastlap.forecast.sources.history import forecast_before_start
from lastlap.forecast.sources.inputs import SourceInputs

log = logging.getLogger(__name__)

#: This many jobs, and this share of all watched, going quiet together suggests a shared cause.
_STALL_JOBS, _STALL_SHARE = 5, 0.3
#: Jobs that nobody asks about are assessed in turn, so that listings stay quick and every source
#: is scored: a few at each call, or enough to reach them all in so many calls.
_FEWEST_UNASKED, _CALLS_FOR_ALL = 2, 7200


class ForecastCache:
    """Nothing here reads a job's limit, but for history, which learns from requests."""

    def __init__(
        self,
        attempts: Attempts,
        bundles: BundleSet,
        pace_runs: PaceRunStore,
        history: HistoryStore,
        source_scores: SourceScores,
    ) -> None:
        self._attempts = attempts
        self._bundles = bundles
        self._pace_runs = pace_runs
        self._history = history
        self._source_scores = source_scores
        self._unasked: list[Attempt] = []
        self._unasked_at_once = _FEWEST_UNASKED
        self._failures = 0
        #: How many jobs are quiet, while that is enough to hold decisions on them.
        self.quiet_together = 0

    def assess(self, attempts: Iterable[Attempt]) -> None:
        """Brings up to date those that have new windows."""
        batches: defaultdict[Forecaster, list[tuple[Attempt, SourceInputs]]] = defaultdict(list)
        for attempt in filter(is_outdated, attempts):
            attempt.assessed_windows = attempt.windows
            evidence = evidence_of(attempt)
            if isinstance(evidence, Abstention):
                age_s = max(part.age_s for part in attempt.node_readings.values())
                _note(attempt, Posterior(age_s=age_s, doubt=evidence.reason))
            elif evidence is not None:
                batches[self._bundles.fitting(evidence)].append(
                    (attempt, self._inputs(attempt, evidence))
                )
        for forecaster, batch in batches.items():
            posteriors = self._assessed(forecaster, [inputs for _, inputs in batch])
            for (attempt, _), posterior in zip(batch, posteriors, strict=True):
                _note(attempt, posterior)

    def assess_unasked(self) -> None:
        if not self._unasked:
            self._unasked = list(filter(is_outdated, self._attempts))
            self._unasked_at_once = max(_FEWEST_UNASKED, len(self._unasked) // _CALLS_FOR_ALL)
        batch = self._unasked[-self._unasked_at_once :]
        del self._unasked[-self._unasked_at_once :]
        self.assess(batch)

    def forecast(self, attempt: Attempt, now: float) -> Forecast:
        """From the latest posterior, moved on to now."""
        if attempt.job.state == "pending":
            return forecast_before_start(self._history.source.distribution(attempt.job))
        if attempt.log is None:
            doubt = (
                "it has only just been seen"
                if attempt.node_readings
                else "no node has reported on it"
            )
            return Forecast(doubt=doubt, app=attempt.app)
        # Readings from the future were saved before a clock was set back, and are not fresh.
        forecast = attempt.log.latest().forecast(abs(now - attempt.assessed_at))
        if attempt.near_until > now:
            forecast = with_verdicts(forecast, attempt)
        if self.quiet_together and _is_quiet(attempt):
            doubt = f"{self.quiet_together} jobs are quiet together, as when a filesystem stalls"
            forecast = replace(forecast, quantiles_s=(), activity="unknown", doubt=doubt)
        times_out = not forecast.quantiles_s and self._pace_runs.always_times_out(
            attempt.app, attempt.job.user
        )
        return replace(forecast, app=attempt.app, always_times_out=times_out)

    def detect_shared_stall(self) -> None:
        watched = [a for a in self._attempts if a.node_readings and a.job.state == "running"]
        quiet = list(filter(_is_quiet, watched))
        # One array's tasks go quiet together because they are one program.
        apart = len({attempt.job.array or attempt.job.id for attempt in quiet})
        stalled = apart >= _STALL_JOBS and len(quiet) >= _STALL_SHARE * len(watched)
        self.quiet_together = len(quiet) if stalled else 0

    def _assessed(self, forecaster: Forecaster, jobs: Sequence[SourceInputs]) -> list[Posterior]:
        """A job whose readings break a model must not cost its whole batch their forecasts."""
        try:
            with np.errstate(all="ignore"):
                posteriors = forecaster.assess(jobs)
            if not all(map(_is_finite, posteriors)):
                raise ArithmeticError("a forecast is not a number")
        except Exception:
            if half := len(jobs) // 2:
                parts = (jobs[:half], jobs[half:])
                return [each for part in parts for each in self._assessed(forecaster, part)]
            self._failures += 1
            if self._failures.bit_count() == 1:
                app = jobs[0].evidence.app
                log.exception("no forecast for a job of %s (%d so far)", app, self._failures)
            return [Posterior(age_s=jobs[0].age_s, doubt="the models cannot use its readings")]
        return posteriors

    def _inputs(self, attempt: Attempt, evidence: Evidence) -> SourceInputs:
        job = attempt.job
        return SourceInputs(
            evidence=evidence,
            runs=self._pace_runs.runs.comparable(attempt.app, job.user, attempt.scripted),
            history=self._history.source.distribution(job, natural=True),
            requested_s=job.requested_s,
            distrusted=self._source_scores.distrusted(job),
        )


def is_outdated(attempt: Attempt) -> bool:
    return attempt.assessed_windows < attempt.windows and attempt.job.state == "running"


def _is_quiet(attempt: Attempt) -> bool:
    present = False
    for part in attempt.node_readings.values():
        if not part.final:
            if not part.gone_quiet():
                return False
            present = True
    return present


def _is_finite(posterior: Posterior) -> bool:
    total = sum(source.weight + (source.remaining_s or 0.0) for source in posterior.sources)
    return math.isfinite(total if posterior.chances is None else total + posterior.chances.sum())


def _note(attempt: Attempt, posterior: Posterior) -> None:
    attempt.log = attempt.log or ForecastLog()
    attempt.log.note(posterior)
    attempt.assessed_at = heard_at(attempt)
