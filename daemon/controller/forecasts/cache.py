"""Makes forecasts for attempts on demand, in batches, and keeps them until new windows come.

Forecasts for the hook, and those made in turn, are logged: they are sampled, archived and scored.
A query gets a preview, which only queries see. So looking at a job changes nothing about it.
"""

import logging
import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from lastlap.core.forecasts import Forecast
from lastlap.daemon.controller.forecasts.bundles import BundleSet
from lastlap.daemon.controller.forecasts.evidence import checkpoints_of, evidence_of, heard_at
from lastlap.daemon.controller.forecasts.log import ForecastLog
from lastlap.daemon.controller.forecasts.source_scores import SourceScores
from lastlap.daemon.controller.jobs.attempts import Attempt, Attempts
from lastlap.daemon.controller.store.history import HistoryStore
from lastlap.daemon.controller.store.pace_runs import PaceRunStore
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.posterior import Posterior
from lastlap.forecast.sources import lastphase
from lastlap.forecast.sources.history import forecast_before_start
from lastlap.forecast.sources.inputs import SourceInputs
from lastlap.forecast.sources.pace.runs import FEWEST_RUNS, PaceRun

log = logging.getLogger(__name__)

#: This many jobs, and this share of all watched, going quiet together suggests a shared cause.
_STALL_JOBS, _STALL_SHARE = 5, 0.3
#: All are looked at only if half that share of a sample is quiet. Chance then hides no stall.
_STALL_SAMPLE = 1000
_VERDICTS_KEPT = 30
_EMPTY = ForecastLog()


class ForecastCache:
    """No source is given a job's current limit. History is given the owner's request."""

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
        self._logs: dict[Attempt, ForecastLog] = {}
        #: Each is newer than its attempt's log.
        self._previews: dict[Attempt, ForecastLog] = {}
        attempts.on_remove.append(self._forget)
        #: The latest last-phase verdicts on jobs near a decision, 1 for yes, and a count of all.
        self.verdicts: dict[Attempt, bytes] = {}
        self.classified = 0
        self._failures = 0
        #: How many jobs are quiet, while that is enough to hold decisions on them.
        self.quiet_together = 0

    def log(self, attempt: Attempt, preview: bool = False) -> ForecastLog:
        """Empty until the attempt is first assessed."""
        return (preview and self._previews.get(attempt)) or self._logs.get(attempt, _EMPTY)

    def is_outdated(self, attempt: Attempt, preview: bool = False) -> bool:
        running = attempt.job.state == "running"
        return running and self.log(attempt, preview).windows < attempt.windows

    def assess(
        self, attempts: Iterable[Attempt], preview: bool = False, near: bool = False
    ) -> None:
        """Brings up to date those that have new windows. `near` a decision, verdicts are kept."""
        batches: defaultdict[Forecaster, dict[Attempt, SourceInputs]] = defaultdict(dict)
        for attempt in attempts:
            if not self.is_outdated(attempt, preview):
                continue
            if preview:
                forecasts = self._previews[attempt] = self.log(attempt, preview).fork()
            else:
                self._previews.pop(attempt, None)
                forecasts = self._logs.setdefault(attempt, ForecastLog())
            forecasts.windows = attempt.windows
            evidence = evidence_of(attempt)
            if isinstance(evidence, Abstention):
                age_s = max(readings.age_s for readings in attempt.node_readings.values())
                forecasts.add(Posterior(age_s=age_s, doubt=evidence.reason), heard_at(attempt))
            elif evidence is not None:
                batches[self._bundles.fitting(evidence)][attempt] = self._inputs(attempt, evidence)
        for forecaster, batch in batches.items():
            posteriors = self._assessed(forecaster, list(batch.values()))
            for attempt, posterior in zip(batch, posteriors, strict=True):
                self.log(attempt, preview).add(posterior, heard_at(attempt))
                if near and posterior.last_phase != "cannot say":
                    kept = self.verdicts.get(attempt, b"")[1 - _VERDICTS_KEPT :]
                    self.verdicts[attempt] = kept + bytes([posterior.last_phase == "yes"])
                    self.classified += 1

    def forecast(self, attempt: Attempt, now: float, preview: bool = False) -> Forecast:
        """From the latest posterior, moved on to now."""
        if attempt.job.state == "pending":
            return forecast_before_start(self._history.source.distribution(attempt.job))
        chained = self._history.chains.includes(attempt.job)
        forecasts = self.log(attempt, preview)
        if (posterior := forecasts.latest()) is None:
            seen = attempt.node_readings
            doubt = "it has only just been seen" if seen else "no node has reported on it"
            return Forecast(doubt=doubt, app=attempt.app, chained=chained)
        # Readings from the future were saved before a clock was set back, and are not fresh.
        forecast = posterior.forecast(abs(now - forecasts.read_at))
        if attempt.near_until > now:
            forecast = _with_verdicts(forecast, self.verdicts.get(attempt, b""))
        if self.quiet_together and is_quiet(attempt):
            doubt = f"{self.quiet_together} jobs are quiet together, as when a filesystem stalls"
            forecast = replace(forecast, quantiles_s=(), activity="unknown", doubt=doubt)
        times_out = not (forecast.quantiles_s or chained) and self._pace_runs.always_times_out(
            attempt.kind, attempt.job.user
        )
        return replace(
            forecast,
            app=attempt.app,
            always_times_out=times_out,
            chained=chained,
            traps_warning=attempt.traps_warning,
            checkpoints=checkpoints_of(attempt),
        )

    def detect_shared_stall(self) -> None:
        watched = [a for a in self._attempts if a.node_readings and a.job.state == "running"]
        if len(watched) > _STALL_SAMPLE:
            sampled = sum(map(is_quiet, random.sample(watched, _STALL_SAMPLE)))
            if sampled < _STALL_SHARE / 2 * _STALL_SAMPLE:
                self.quiet_together = 0
                return
        quiet = list(filter(is_quiet, watched))
        # One array's tasks go quiet together because they are one program.
        programs = len({attempt.job.array or attempt.job.id for attempt in quiet})
        stalled = programs >= _STALL_JOBS and len(quiet) >= _STALL_SHARE * len(watched)
        self.quiet_together = len(quiet) if stalled else 0

    def _forget(self, attempt: Attempt) -> None:
        self._logs.pop(attempt, None)
        self._previews.pop(attempt, None)
        self.verdicts.pop(attempt, None)

    def _assessed(self, forecaster: Forecaster, jobs: Sequence[SourceInputs]) -> list[Posterior]:
        """A job whose readings break a model must not cost its whole batch their forecasts."""
        try:
            with np.errstate(all="ignore"):
                posteriors = forecaster.assess(jobs)
            if not all(map(_is_finite, posteriors)):
                raise ArithmeticError("a forecast is not a number")
        except Exception:
            if half := len(jobs) // 2:
                halves = (jobs[:half], jobs[half:])
                return [each for some in halves for each in self._assessed(forecaster, some)]
            self._failures += 1
            if self._failures.bit_count() == 1:
                app = jobs[0].evidence.app
                log.exception("no forecast for a job of %s (%d so far)", app, self._failures)
            return [Posterior(age_s=jobs[0].age_s, doubt="the models cannot use its readings")]
        return posteriors

    def _earlier_runs(self, attempt: Attempt) -> list[PaceRun]:
        runs, job = self._pace_runs.runs, attempt.job
        if siblings := runs.of_array(attempt.kind, job.user, job.array):
            return siblings
        if attempt.kind != attempt.app:
            # Like a script's name, a step's says nothing about another user's.
            of_step = runs.comparable(attempt.kind, job.user, scripted=True)
            if len(of_step) >= FEWEST_RUNS:
                return of_step
        return runs.comparable(attempt.app, job.user, attempt.scripted)

    def _inputs(self, attempt: Attempt, evidence: Evidence) -> SourceInputs:
        job = attempt.job
        return SourceInputs(
            evidence=evidence,
            runs=self._earlier_runs(attempt),
            history=self._history.source.distribution(job, natural=True),
            requested_s=job.requested_s,
            distrusted=self._source_scores.distrusted(job, attempt.kind),
        )


def is_quiet(attempt: Attempt) -> bool:
    present = [readings for readings in attempt.node_readings.values() if not readings.final]
    return bool(present) and all(readings.gone_quiet() for readings in present)


def _with_verdicts(forecast: Forecast, verdicts: bytes) -> Forecast:
    """The tally shows an administrator whether a last phase has lasted or only flickered."""
    if len(verdicts) < 2 or forecast.last_phase == "cannot say":
        return forecast
    count = f"; it saw one in {sum(verdicts)} of its last {len(verdicts)} looks"
    sources = (
        replace(one, says=one.says + count) if one.source == lastphase.NAME else one
        for one in forecast.sources
    )
    return replace(forecast, sources=tuple(sources))


def _is_finite(posterior: Posterior) -> bool:
    total = sum(source.weight + (source.remaining_s or 0.0) for source in posterior.sources)
    return math.isfinite(total if posterior.chances is None else total + posterior.chances.sum())
