"""Learns from each attempt that has left the queue, and archives it."""

import logging

from msgspec.structs import replace

from lastlap.core.config import Config
from lastlap.core.errors import LastlapError
from lastlap.core.forecasts import Forecast
from lastlap.core.profile_files import profile_paths, read_profile
from lastlap.daemon.controller.forecasts.evidence import rates_of, silent_nodes, whole_trace
from lastlap.daemon.controller.forecasts.source_scores import SourceScores
from lastlap.daemon.controller.jobs.attempts import SLACK_S, Attempt
from lastlap.daemon.controller.store.archive import Archive, ArchivedAttempt
from lastlap.daemon.controller.store.collected_profiles import collect, profile_of
from lastlap.daemon.controller.store.history import HistoryStore
from lastlap.daemon.controller.store.pace_runs import PaceRunStore
from lastlap.forecast.activity import activity, lulls
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.sources.history import reached_limit
from lastlap.forecast.sources.pace.runs import PaceRun
from lastlap.forecast.trace import Trace

log = logging.getLogger(__name__)

#: Profiles left in this folder under the state folder teach pace, and are then removed.
INBOX = "inbox"
#: How long to wait for an ended job's last windows.
LINGER_S = 10.0


class CompletionHandler:
    """The caller commits, but for what comes from the inbox."""

    def __init__(
        self,
        config: Config,
        archive: Archive,
        pace_runs: PaceRunStore,
        history: HistoryStore,
        source_scores: SourceScores,
    ) -> None:
        self._config = config
        self._archive = archive
        self._pace_runs = pace_runs
        self._history = history
        self._source_scores = source_scores

    def reconfigure(self, config: Config) -> None:
        self._config = config

    def close(self, attempt: Attempt, now: float, dated: float) -> None:
        """`dated` is `now` by the record clock, by which all that is learned ages."""
        job, trace = attempt.job, whole_trace(attempt)
        record = ArchivedAttempt(
            job=job,
            read_at=min(now, (job.end or now) + attempt.skew_s),
            app=attempt.app,
            windows=attempt.windows,
            forecast=_last_forecast(attempt, trace),
            rates=rates_of(trace),
            outlooks=attempt.log.samples() if attempt.log else (),
        )
        try:
            self._history.observe(job)
            if trace is not None and attempt.ended:
                self._learn(attempt, trace, dated)
        finally:
            self._archive.keep(record, settled_at=dated)

    def read_inbox(self, now: float) -> None:
        folder = self._config.state / INBOX
        for path in profile_paths(folder)[:20] if folder.is_dir() else ():
            try:
                profile = read_profile(path)
            except LastlapError as error:
                log.warning("setting aside %s", error)
                path.rename(f"{path}.unread")
                continue
            run = PaceRun.of(Evidence.of(profile).whole) if profile.outcome == "completed" else None
            if run is not None:
                self._pace_runs.learn(profile.app, profile.user, run, now)
                self._pace_runs.commit()
            path.unlink()

    def _learn(self, attempt: Attempt, trace: Trace, now: float) -> None:
        job, seen_s = attempt.job, float(trace.ages_s[-1])
        watched_to_end = job.elapsed_s - seen_s <= SLACK_S + 0.02 * seen_s
        ran_s = seen_s if watched_to_end else job.elapsed_s
        # One that leaves just before its owner's limit has probably checkpointed, not finished.
        extended = job.limit_s != job.requested_s and job.elapsed_s > (job.requested_s or 0.0)
        natural = job.state == "completed" and (extended or not reached_limit(job))
        if attempt.log:
            self._source_scores.score(job, attempt.log.source_samples(), ran_s, natural, now)
        if not attempt.app:
            return
        if job.state == "timeout":
            self._pace_runs.note_timeout(attempt.app, job.user, now)
        # Without some node's share, the totals would teach that the work is smaller than it is.
        run = (
            PaceRun.of(trace) if natural and watched_to_end and not silent_nodes(attempt) else None
        )
        if run is None:
            return
        self._pace_runs.learn(attempt.app, job.user, run, now)
        most = self._config.controller.profiles_per_app
        try:
            if most and (profile := profile_of(attempt, self._archive)):
                collect(profile, self._config.state, most)
        except (LastlapError, OSError, ValueError) as error:
            log.warning("job %s was not kept for training: %s", job.id, error)


def _last_forecast(attempt: Attempt, trace: Trace | None) -> Forecast | None:
    """It may predate a hang, or have taken the job's dying for work."""
    forecast = attempt.forecast
    if forecast and forecast.activity == "working" and trace is not None and len(trace) > 2:
        alive = trace.until(min(float(trace.ages_s[-2]), attempt.job.elapsed_s))
        if attempt.job.state != "completed" and activity(lulls(alive), []) == "idle":
            return replace(forecast, activity="idle")
    return forecast


def has_left(attempt: Attempt) -> bool:
    """Whether every node that reported on it has sent its last window."""
    return bool(attempt.node_readings) and all(
        part.final for part in attempt.node_readings.values()
    )
