"""Keeps the controller's picture of the queue up to date, by sending what has changed."""

from collections.abc import Iterable, Iterator, Sequence
from math import inf

import msgspec
from msgspec.structs import replace

from lastlap.core.jobs import ENDED, Job
from lastlap.core.wire.client import Client
from lastlap.core.wire.codec import MAX_MESSAGE_BYTES
from lastlap.core.wire.hook import MAX_JOBS, AskStarted, HookStatus, SnapshotChunk, Started, Synced
from lastlap.plugin.hook.journal_client import PATIENCE_S, batched
from lastlap.plugin.scheduler import Snapshot

#: How far a running job's elapsed time may stray from the clock before it is sent again.
_DRIFT_S = 5.0
#: How long a missing job is given the benefit of the doubt while some records are unreadable.
_ABSENCE_S = 600.0


class QueueSender:
    """Remembers what the controller has been told, by this hook or by the one before."""

    def __init__(self, client: Client) -> None:
        self._client = client
        #: By attempt: the job without what changes all the time, its elapsed time, and when.
        self._told: dict[str, tuple[Job, float, float]] = {}
        #: An adapter may list an unchanged job as the same object, which then needs no comparing.
        self._waiting: dict[str, Job] = {}
        self._missing: dict[str, float] = {}
        self._in_step = False
        self._term = ""

    def recall(self, term: str, now: float) -> None:
        """Fetches the controller's picture, if that may differ from what we told it."""
        if self._in_step and term == self._term:
            return
        self._in_step, self._term, self._waiting = False, term, {}
        after: int | None = 0
        while after is not None:
            page = self._client.ask(AskStarted(after), Started, PATIENCE_S)
            self._told |= {job.attempt: (_steady(job), job.elapsed_s, now) for job in page.jobs}
            after = page.more_after

    def lowered(self, jobs: Iterable[Job]) -> list[Job]:
        """The jobs that had started when last reported, and had a higher limit then."""
        started = {was.raw_id: was for was, _, _ in self._told.values() if _is_live(was)}
        return [
            job
            for job in jobs
            if (was := started.get(job.raw_id))
            and (job.limit_s or inf) < (was.limit_s or inf)
            and job.user == was.user
            and (job.attempt == was.attempt or job.restarts > was.restarts)
        ]

    def may_be_unreadable(self, attempt: str) -> bool:
        """Whether the attempt was missing from the last listing, but is not given up yet."""
        return attempt in self._missing

    def send(self, snapshot: Snapshot, now: float, status: HookStatus) -> None:
        in_step, self._in_step = self._in_step, False
        changed, gone = self._changes(snapshot, now)
        if not in_step or self._deliver(changed, gone, now, status, full=False):
            requeued = [job for job in changed if job.attempt not in self._told]
            everything = [_as_of(*told, now) for told in self._told.values()]
            self._deliver(requeued + everything, [], now, status, full=True)
        self._in_step = True

    def _changes(self, snapshot: Snapshot, now: float) -> tuple[list[Job], list[str]]:
        before, self._told = self._told, {}
        waited, self._waiting = self._waiting, {}
        changed = []
        for job in snapshot.jobs:
            attempt = job.attempt
            told = before.pop(attempt, None)
            if job.state == "pending":
                self._waiting[attempt] = job
                if told and waited.get(attempt) is job:
                    self._told[attempt] = told
                    continue
            steady = _steady(job)
            if (
                told is None
                or told[0] != steady
                or abs(_elapsed_s(*told, now) - job.elapsed_s) > _DRIFT_S
            ):
                told = (steady, job.elapsed_s, now)
                changed.append(replace(steady, elapsed_s=job.elapsed_s))
            self._told[attempt] = told

        gone, missing = [], {}
        restarts = {job.raw_id: job.restarts for job in snapshot.jobs} if before else {}
        for attempt, told in before.items():
            job, since = told[0], self._missing.get(attempt, now)
            if job.raw_id not in restarts and snapshot.unreadable and 0 <= now - since < _ABSENCE_S:
                self._told[attempt], missing[attempt] = told, since
                continue
            gone.append(attempt)
            # The scheduler keeps no record of the attempt that a requeue ended.
            if _is_live(job) and restarts.get(job.raw_id, 0) > job.restarts:
                changed.append(replace(_as_of(*told, now), state="requeued", end=now))
        self._missing = missing
        return changed, gone

    def _deliver(
        self, jobs: Sequence[Job], gone: Sequence[str], now: float, status: HookStatus, full: bool
    ) -> bool:
        """Returns whether the controller wants the whole queue instead."""
        chunks = [SnapshotChunk(read_at=now, jobs=batch) for batch in _batches(jobs)]
        chunks += [SnapshotChunk(read_at=now, gone=batch) for batch in batched(gone, MAX_JOBS)]
        for i, chunk in enumerate(chunks := chunks or [SnapshotChunk(read_at=now)], 1):
            last = i == len(chunks)
            chunk = replace(
                chunk, full=full, first=i == 1, last=last, status=status if last else None
            )
            if self._client.ask(chunk, Synced, PATIENCE_S).wants_full:
                return True
        return False


def _steady(job: Job) -> Job:
    return replace(job, elapsed_s=0.0, priority=0, planned_start=None, planned_nodes=())


def _is_live(job: Job) -> bool:
    return bool(job.start) and job.state not in ENDED


def _elapsed_s(job: Job, elapsed_s: float, told_at: float, now: float) -> float:
    return elapsed_s + (now - told_at if job.state == "running" else 0.0)


def _as_of(job: Job, elapsed_s: float, told_at: float, now: float) -> Job:
    return replace(job, elapsed_s=max(_elapsed_s(job, elapsed_s, told_at, now), 0.0))


def _batches(jobs: Sequence[Job]) -> Iterator[tuple[Job, ...]]:
    """Splits by count, and further by size: one job may hold ten thousand nodes."""
    if len(jobs) > MAX_JOBS:
        for batch in batched(jobs, MAX_JOBS):
            yield from _batches(batch)
    elif len(jobs) > 1 and len(msgspec.msgpack.encode(jobs)) > MAX_MESSAGE_BYTES - 4096:
        yield from _batches(jobs[: len(jobs) // 2])
        yield from _batches(jobs[len(jobs) // 2 :])
    elif jobs:
        yield tuple(jobs)
