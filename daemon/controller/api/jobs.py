"""Answers an administrator's questions about jobs and decisions."""

import sqlite3
import time
from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from lastlap.core.decisions import LIMITS, Decision
from lastlap.core.errors import LastlapError
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.core.machine import short_name
from lastlap.core.wire.admin import (
    AskDecisions,
    AskJobs,
    Explanation,
    JobRow,
    JobRows,
    PolicyInputs,
)
from lastlap.core.wire.hook import Entries
from lastlap.daemon.controller.forecasts.cache import ForecastCache, is_outdated
from lastlap.daemon.controller.forecasts.evidence import rates_of, whole_trace
from lastlap.daemon.controller.jobs.attempts import Attempt, Attempts
from lastlap.daemon.controller.store import journal_queries
from lastlap.daemon.controller.store.archive import Archive, ArchivedAttempt
from lastlap.daemon.controller.store.journal import Journal

#: How long a listing may spend on new forecasts. Other jobs show their last one, moved on.
_LISTING_S = 0.04
_BATCH = 32
#: Jobs of the queue in one answer, so that listing a large one never holds the controller up.
_PAGE = 2000
MOST_ENDED = 10_000


class JobQueries:
    """Reads only."""

    def __init__(
        self,
        db: sqlite3.Connection,
        attempts: Attempts,
        archive: Archive,
        forecasts: ForecastCache,
        journal: Journal,
    ) -> None:
        self._db = db
        self._attempts = attempts
        self._archive = archive
        self._forecasts = forecasts
        self._journal = journal

    def jobs(self, ask: AskJobs, now: float, heard_at: float | None) -> JobRows:
        ask = replace(ask, nodes=frozenset(map(short_name, ask.nodes)))
        matching = (a for a in self._attempts if a.serial > ask.after and _matches(a.job, ask))
        present = list(islice(matching, _PAGE))
        full = len(present) == _PAGE
        outdated = sorted(filter(is_outdated, present), key=lambda attempt: attempt.assessed_at)
        share = _PAGE / len(self._attempts) if full or ask.after else 1.0
        deadline = time.monotonic() + _LISTING_S * share
        for first in range(0, len(outdated), _BATCH):
            if (first or ask.after) and time.monotonic() > deadline:
                break
            self._forecasts.assess(outdated[first : first + _BATCH])
        ended = self._archive.settled_between(
            now - ask.ended_within_s, now, 0 if ask.after else MOST_ENDED
        )
        records = [record for record in ended if _matches(record.job, ask)]
        decisions = journal_queries.by_raw_id(
            self._db, [a.job for a in present if a.job.state == "running"]
        )
        records += (self._record(a, now, decisions.get(a.job.raw_id, ())) for a in present)
        running = [record for record in records if record.job.state == "running"]
        behind = {attempt.job.raw_id for attempt in outdated if is_outdated(attempt)}
        return JobRows(
            jobs=tuple(map(_row, records)),
            queue_age_s=None if heard_at is None else now - heard_at,
            paused=self._journal.paused,
            footings={
                r.job.id: _policy_inputs(r, decisions[r.job.raw_id], r.job.raw_id in behind)
                for r in running
            },
            more_after=present[-1].serial if full else None,
        )

    def explain(self, job_id: str, now: float) -> Explanation:
        found = self.find(job_id)
        decisions = self.decisions(AskDecisions(id=job_id), now).decisions
        if isinstance(found, Attempt):
            self._forecasts.assess([found])
            rates = rates_of(whole_trace(found))
            outlooks = found.log.samples() if found.log else ()
            record = replace(self._record(found, now, decisions), rates=rates, outlooks=outlooks)
        else:
            record = found
        return Explanation(
            row=_row(record),
            job=record.job,
            forecast=record.forecast or Forecast(doubt="none was made while it ran"),
            decisions=decisions,
            rates=record.rates,
            outlooks=record.outlooks,
            footing=_policy_inputs(record, decisions) if record.job.state == "running" else None,
            orders=tuple(self._journal.orders(record.job.raw_id)),
        )

    def decisions(self, ask: AskDecisions, now: float) -> Entries:
        now = self._journal.dated(now)
        if ask.id is None:
            return Entries(tuple(journal_queries.search(self._db, ask, None, now)))
        job = self.find(ask.id).job
        return Entries(tuple(_own(job, journal_queries.search(self._db, ask, job, now))))

    def find(self, job_id: str) -> Attempt | ArchivedAttempt:
        """The latest attempt with this id. A PBS id may leave out its server."""
        present = [a for a in self._attempts if job_id in _ids(a.job)]
        found: list[Attempt | ArchivedAttempt] = [*present] or [*self._archive.with_id(job_id)]
        if not found:
            raise LastlapError(
                f"the controller knows no job {job_id!r}; `lastlap jobs` lists them, "
                "and a new one from the hook's next cycle"
            )
        return max(found, key=lambda one: (one.job.id == job_id, one.job.start or float("inf")))

    def _record(
        self, attempt: Attempt, now: float, decisions: Sequence[Decision]
    ) -> ArchivedAttempt:
        live = attempt.job.state in ("running", "pending")
        return ArchivedAttempt(
            job=replace(attempt.job_at(now), limit_s=_limit_s(attempt, decisions)),
            read_at=now,
            app=attempt.app,
            windows=attempt.windows,
            forecast=self._forecasts.forecast(attempt, now) if live else attempt.forecast,
        )


def _ids(job: Job) -> tuple[str, ...]:
    return job.id, job.raw_id, job.id.partition(".")[0]


def _matches(job: Job, ask: AskJobs) -> bool:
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


def _own(job: Job, decisions: Sequence[Decision]) -> list[Decision]:
    """Leaves out those on an older job that had the same id. A requeue changes `submit` too."""
    return [
        each
        for each in decisions
        if each.attempt == job.attempt or each.submit == job.submit or each.restarts < job.restarts
    ]


def _policy_inputs(
    record: ArchivedAttempt, decisions: Sequence[Decision], outdated: bool = False
) -> PolicyInputs:
    return PolicyInputs(
        outdated=outdated,
        doubt=record.forecast.doubt if record.forecast else "",
        job=replace(record.job, nodes=()),
        quantiles_s=record.forecast.quantiles_s if record.forecast else (),
        decisions=tuple(decisions),
    )


def _row(record: ArchivedAttempt) -> JobRow:
    job = record.job
    forecast = (job.state in ("running", "pending") and record.forecast) or Forecast()
    left_s = float("inf") if job.limit_s is None else job.limit_s - job.elapsed_s
    return JobRow(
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
    )
