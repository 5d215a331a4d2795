"""Answers an administrator's questions about jobs and decisions."""

import time
from collections.abc import Sequence
from itertools import islice

import numpy as np
from msgspec.structs import replace

from lastlap.core import channels as ch
from lastlap.core.decisions import LIMITS, Decision
from lastlap.core.errors import LastlapError
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.core.machine import short_name
from lastlap.core.overruns import working_time_left_s
from lastlap.core.wire import admin
from lastlap.core.wire.hook import Entries
from lastlap.daemon.controller.forecasts.evidence import whole_trace
from lastlap.daemon.controller.jobs.attempts import Attempt
from lastlap.daemon.controller.state import ControllerState
from lastlap.daemon.controller.store import journal_queries
from lastlap.daemon.controller.store.archive import ArchivedAttempt
from lastlap.forecast.trace import Trace

#: How long a listing may spend on new forecasts. Other jobs show their last one, moved on.
_LISTING_S = 0.04
_BATCH = 32
#: Jobs of the queue in one answer, so that listing a large one never holds the controller up.
_PAGE = 2000
MOST_ENDED = 10_000
_SPANS = 32
_SHOWN = (ch.TASK_CLOCK, ch.INSTRUCTIONS, ch.READ_BYTES, ch.WRITE_BYTES, ch.RSS_BYTES, ch.PROGRESS)


def list_jobs(state: ControllerState, ask: admin.AskJobs, now: float) -> admin.JobRows:
    ask = replace(ask, nodes=frozenset(map(short_name, ask.nodes)))
    matching = (a for a in state.attempts if a.serial > ask.after and _matches(a.job, ask))
    present = list(islice(matching, _PAGE))
    full = len(present) == _PAGE
    outdated = [a for a in present if state.forecasts.is_outdated(a, preview=True)]
    outdated.sort(key=lambda attempt: state.forecasts.log(attempt, preview=True).read_at)
    share = _PAGE / max(len(state.attempts), 1) if full or ask.after else 1.0
    deadline = time.monotonic() + _LISTING_S * share
    for first in range(0, len(outdated), _BATCH):
        if (first or ask.after) and time.monotonic() > deadline:
            break
        state.forecasts.assess(outdated[first : first + _BATCH], preview=True)
    ended = state.archive.closed_between(
        now - ask.ended_within_s, now, 0 if ask.after else MOST_ENDED
    )
    records = [record for record in ended if _matches(record.job, ask)]
    decisions = journal_queries.by_raw_id(
        state.db, [a.job for a in present if a.job.state == "running"]
    )
    records += (record_of(state, a, now, decisions.get(a.job.raw_id, ())) for a in present)
    running = [record for record in records if record.job.state == "running"]
    behind = {a.job.raw_id for a in outdated if state.forecasts.is_outdated(a, preview=True)}
    return admin.JobRows(
        jobs=tuple(map(row_of, records)),
        queue_age_s=state.queue.age_s(now),
        paused=state.journal.paused,
        footings={
            r.job.id: policy_inputs(r, decisions[r.job.raw_id], r.job.raw_id in behind)
            for r in running
        },
        more_after=present[-1].serial if full else None,
    )


def explain(state: ControllerState, ask: admin.AskExplanation, now: float) -> admin.Explanation:
    found = find_job(state, ask.id)
    decisions = list_decisions(state, admin.AskDecisions(id=ask.id), now).decisions
    if isinstance(found, Attempt):
        state.forecasts.assess([found], preview=True)
        rates = rates_of(whole_trace(found))
        samples = state.forecasts.log(found, preview=True).samples()
        record = replace(record_of(state, found, now, decisions), rates=rates, samples=samples)
    else:
        record = found
    forecast = record.forecast or Forecast(doubt="none was made while it ran")
    return admin.Explanation(
        row=row_of(record),
        job=record.job,
        forecast=replace(forecast, chained=record.chained),
        decisions=decisions,
        rates=record.rates,
        buffered=isinstance(found, Attempt) and found.buffered,
        outlooks=record.samples,
        footing=policy_inputs(record, decisions) if record.job.state == "running" else None,
        orders=tuple(state.journal.orders(record.job.raw_id)),
    )


def list_decisions(state: ControllerState, ask: admin.AskDecisions, now: float) -> Entries:
    now = state.journal.dated(now)
    if ask.id is None:
        return Entries(tuple(journal_queries.search(state.db, ask, None, now)))
    job = find_job(state, ask.id).job
    return Entries(tuple(own_decisions(job, journal_queries.search(state.db, ask, job, now))))


def find_job(state: ControllerState, job_id: str) -> Attempt | ArchivedAttempt:
    """The latest attempt with this id. A PBS id may leave out its server."""
    present = [a for a in state.attempts if job_id in ids_of(a.job)]
    found: list[Attempt | ArchivedAttempt] = [*present] or [*state.archive.with_id(job_id)]
    if not found:
        raise LastlapError(
            f"the controller knows no job {job_id!r}; `lastlap jobs` lists the known jobs, "
            "and a new job appears after the hook's next cycle"
        )
    return latest(found, job_id)


def latest(found: Sequence[Attempt | ArchivedAttempt], job_id: str) -> Attempt | ArchivedAttempt:
    return max(found, key=lambda one: (one.job.id == job_id, one.job.start or float("inf")))


def record_of(
    state: ControllerState, attempt: Attempt, now: float, decisions: Sequence[Decision]
) -> ArchivedAttempt:
    if attempt.job.state in ("running", "pending"):
        forecast: Forecast | None = state.forecasts.forecast(attempt, now, preview=True)
    else:
        forecast = state.forecasts.log(attempt, preview=True).last_forecast()
    return ArchivedAttempt(
        job=replace(attempt.job_at(now), limit_s=_limit_s(attempt, decisions)),
        read_at=now,
        app=attempt.app,
        windows=attempt.windows,
        forecast=forecast,
        chained=state.history.chains.includes(attempt.job),
    )


def rates_of(trace: Trace | None) -> dict[str, tuple[float | None, ...]]:
    """The main channels over equal spans of a job's life, for sparklines."""
    if trace is None:
        return {}
    edges_s = np.linspace(trace.ages_s[0], trace.ages_s[-1], _SPANS + 1)
    rates: dict[str, tuple[float | None, ...]] = {}
    of_gpus = (ch.GPU_CLOCK, ch.GPU_JOULES) if trace.latest(ch.GPUS) else ()
    for name in (*_SHOWN, *of_gpus):
        column = trace.column(name)
        known = ~np.isnan(column)
        if known.sum() >= 2:
            values = np.interp(edges_s, trace.ages_s[known], column[known])
            shown = values[1:] if name in ch.GAUGES else np.diff(values) / np.diff(edges_s)
            rates[name] = tuple(float(f"{value:.4g}") for value in shown)
    return rates


def ids_of(job: Job) -> tuple[str, ...]:
    return job.id, job.raw_id, job.id.partition(".")[0]


def _matches(job: Job, ask: admin.AskJobs) -> bool:
    return (
        (not ask.users or job.user in ask.users)
        and not (ask.partitions and ask.partitions.isdisjoint(job.partition.split(",")))
        and not (ask.nodes and ask.nodes.isdisjoint(map(short_name, job.nodes)))
    )


def _limit_s(attempt: Attempt, decisions: Sequence[Decision]) -> float | None:
    """A limit that the hook has just set reaches us only with its next reading of the queue."""
    job, last = attempt.job, decisions[-1] if decisions else None
    if last is not None and last.applied and last.action in LIMITS:
        unseen = last.time > attempt.read_at - attempt.skew_s - 0.001
        if unseen and (last.attempt, last.before_s) == (job.attempt, job.limit_s):
            return last.after_s
    return job.limit_s


def own_decisions(job: Job, decisions: Sequence[Decision]) -> list[Decision]:
    """Leaves out those on an older job that had the same id. A requeue changes `submit` too."""
    return [
        each
        for each in decisions
        if each.attempt == job.attempt or each.submit == job.submit or each.restarts < job.restarts
    ]


def policy_inputs(
    record: ArchivedAttempt, decisions: Sequence[Decision], outdated: bool = False
) -> admin.PolicyInputs:
    return admin.PolicyInputs(
        outdated=outdated,
        chained=record.chained,
        checkpoints=record.forecast.checkpoints if record.forecast else None,
        counted=bool(record.forecast and record.forecast.counted),
        doubt=record.forecast.doubt if record.forecast else "",
        job=replace(record.job, nodes=()),
        quantiles_s=record.forecast.quantiles_s if record.forecast else (),
        decisions=tuple(decisions),
    )


def row_of(record: ArchivedAttempt) -> admin.JobRow:
    job = record.job
    forecast = (job.state in ("running", "pending") and record.forecast) or Forecast()
    left_s = working_time_left_s(job.elapsed_s, job.limit_s, job.signal_s)
    return admin.JobRow(
        id=job.id,
        state=job.state,
        user=job.user,
        name=job.name,
        partition=job.partition,
        app=record.app or None,
        windows=record.windows,
        elapsed_s=job.elapsed_s,
        limit_s=job.limit_s,
        requested_s=job.requested_s,
        remaining_s=forecast.remaining_s(),
        remaining_low_s=forecast.remaining_s(0.1),
        remaining_high_s=forecast.remaining_s(0.9),
        p_finish=forecast.chance_within(left_s),
        last_phase=forecast.last_phase,
        activity=forecast.activity,
        data_age_s=forecast.data_age_s,
        gpus=forecast.gpus,
    )
