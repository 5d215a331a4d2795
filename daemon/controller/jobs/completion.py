"""Learns from each attempt that has left the queue, and archives it."""

import logging
from collections.abc import Mapping

from msgspec.structs import replace

from lastlap.core.errors import LastlapError
from lastlap.core.forecasts import Forecast
from lastlap.core.profile_files import profile_paths, read_profile
from lastlap.daemon.controller.api.jobs import rates_of
from lastlap.daemon.controller.forecasts.evidence import silent_nodes, whole_trace
from lastlap.daemon.controller.forecasts.log import ForecastLog
from lastlap.daemon.controller.jobs.attempts import SLACK_S, Attempt
from lastlap.daemon.controller.state import ControllerState
from lastlap.daemon.controller.store.archive import ArchivedAttempt
from lastlap.daemon.controller.store.collected_profiles import collect, profile_of
from lastlap.forecast.activity import activity, lulls
from lastlap.forecast.endings import left_unfinished
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.sources.pace.runs import PaceRun
from lastlap.forecast.trace import Trace

log = logging.getLogger(__name__)

#: Profiles left in this folder under the state folder teach pace, and are then removed.
INBOX = "inbox"
#: How long to wait for an ended job's last windows.
LINGER_S = 10.0
_CLOSED_AT_ONCE = 20


def ready_to_close(leaving: Mapping[Attempt, float], now: float) -> list[Attempt]:
    """Some of those whose last windows are in, or have been waited for long enough."""
    return [
        attempt
        for attempt, since in leaving.items()
        if (attempt.ended and _has_left(attempt)) or abs(now - since) > LINGER_S
    ][:_CLOSED_AT_ONCE]


def close(state: ControllerState, attempt: Attempt, now: float) -> None:
    """The caller commits. All that is learned ages by the record clock."""
    job, trace, forecasts = attempt.job, whole_trace(attempt), state.forecasts.log(attempt)
    dated = state.record_clock.at(now)
    del state.queue.leaving[attempt]
    state.attempts.remove(attempt)
    record = ArchivedAttempt(
        job=job,
        read_at=min(now, (job.end or now) + attempt.skew_s),
        app=attempt.app,
        windows=attempt.windows,
        forecast=_last_forecast(attempt, trace, forecasts),
        chained=state.history.chains.includes(job),
        rates=rates_of(trace),
        samples=forecasts.samples(),
    )
    unfinished = job.state != "completed" or left_unfinished(
        job, attempt.belief, attempt.traps_warning
    )
    try:
        state.journal.refund(job)
        if job.state == "timeout":
            state.notices.consider(attempt, _at_end(record, forecasts), now)
        state.usage.add(job, dated)
        state.history.observe(replace(job, unfinished=unfinished))
        if trace is not None and attempt.ended:
            _learn(state, attempt, trace, forecasts, not unfinished, dated)
    finally:
        state.archive.keep(record, closed_at=dated)


def read_inbox(state: ControllerState, now: float) -> None:
    folder = state.config.state / INBOX
    for path in profile_paths(folder)[:20] if folder.is_dir() else ():
        try:
            profile = read_profile(path)
        except LastlapError as error:
            log.warning("setting aside %s", error)
            path.rename(f"{path}.unread")
            continue
        run = PaceRun.of(Evidence.of(profile).whole) if profile.outcome == "completed" else None
        if run is not None:
            state.pace_runs.learn(profile.app, profile.user, run, state.record_clock.at(now))
            # The profile is the only other copy of the run.
            state.db.commit()
        path.unlink()


def _learn(
    state: ControllerState,
    attempt: Attempt,
    trace: Trace,
    forecasts: ForecastLog,
    natural: bool,
    now: float,
) -> None:
    job, seen_s = attempt.job, float(trace.ages_s[-1])
    watched_to_end = job.elapsed_s - seen_s <= SLACK_S + 0.02 * seen_s
    ran_s = seen_s if watched_to_end else job.elapsed_s
    state.source_scores.score(job, attempt.kind, forecasts.source_samples(), ran_s, natural, now)
    if attempt.run_pairs:
        state.learned_pairs.learn(job.user, attempt.run_pairs, natural, now)
    if not attempt.kind:
        return
    if job.state == "timeout":
        state.pace_runs.note_timeout(attempt.kind, job.user, now)
    # Without some node's share, the totals would teach that the work is smaller than it is.
    complete = natural and watched_to_end and not silent_nodes(attempt)
    run = PaceRun.of(trace) if complete else None
    if run is None:
        return
    state.pace_runs.learn(attempt.kind, job.user, run, now, job.array)
    most = state.config.controller.profiles_per_app
    try:
        if most and attempt.app and (profile := profile_of(attempt, state.archive)):
            collect(profile, state.config.state, most)
    except (LastlapError, OSError, ValueError) as error:
        log.warning("job %s was not kept for training: %s", job.id, error)


def _last_forecast(
    attempt: Attempt, trace: Trace | None, forecasts: ForecastLog
) -> Forecast | None:
    """It may predate a hang, or have taken the job's dying for work."""
    forecast = forecasts.last_forecast()
    if forecast and forecast.activity == "working" and trace is not None and len(trace) > 2:
        alive = trace.until(min(float(trace.ages_s[-2]), attempt.job.elapsed_s))
        if attempt.job.state != "completed" and activity(lulls(alive), []) == "idle":
            return replace(forecast, activity="idle")
    return forecast


def _at_end(record: ArchivedAttempt, forecasts: ForecastLog) -> Forecast:
    """The last forecast, moved on to the moment at which the job was stopped."""
    posterior = forecasts.latest()
    if posterior is None or record.forecast is None:
        return Forecast(chained=record.chained)
    forecast = posterior.forecast(max(record.job.elapsed_s - posterior.age_s, 0.0))
    return replace(forecast, activity=record.forecast.activity, chained=record.chained)


def _has_left(attempt: Attempt) -> bool:
    """Whether every node that reported on it has sent its last window."""
    nodes = attempt.node_readings.values()
    return bool(nodes) and all(readings.final for readings in nodes)
