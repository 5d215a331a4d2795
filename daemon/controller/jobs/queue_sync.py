"""Follows the scheduler's queue through the hook's chunks of changes."""

from collections import deque
from itertools import islice

from msgspec.structs import replace

from lastlap.core.jobs import ENDED, Job
from lastlap.core.wire.hook import MAX_JOBS, HookStatus, SnapshotChunk, Started, Synced
from lastlap.daemon.controller.jobs.attempts import Attempt, Attempts
from lastlap.daemon.controller.store.archive import Archive, ArchivedAttempt

#: The hook's clock is judged by the quickest of this many cycles, unless the latest seems later
#: than the hook would have waited: then that clock has been set back.
_CYCLES, _SET_BACK_S = 8, 30.0


class QueueSync:
    """Keeps `Attempts` as the hook last saw them."""

    def __init__(self, attempts: Attempts, archive: Archive) -> None:
        self._attempts = attempts
        self._archive = archive
        self._synced = False
        #: During a full snapshot: the attempts that it has not named yet.
        self._unlisted: set[str] | None = None
        #: Attempts that ended or vanished and are not closed yet, with when we learned of it.
        self.leaving: dict[Attempt, float] = {}
        self.heard_at: float | None = None
        self.status: HookStatus | None = None
        self._skews_s: deque[float] = deque(maxlen=_CYCLES)

    @property
    def skew_s(self) -> float | None:
        """How far the controller's clock is ahead of the hook's."""
        return min(self._skews_s, default=None)

    def age_s(self, now: float) -> float | None:
        return None if self.heard_at is None else now - self.heard_at

    def request_full_snapshot(self) -> None:
        """Has the hook send the whole queue again."""
        self._synced = False

    def restore(self) -> None:
        """Brings back the attempts that were running when the controller last stopped."""
        for record in self._archive.unclosed():
            attempt = self._attempts.put(record.job, record.read_at, record.skew_s)
            if attempt.ended:
                self.leaving[attempt] = record.read_at
            self._archive.restore(attempt)

    def started(self, after: int, now: float) -> Started:
        """What a hook that has just taken over needs, to tell what has changed since the last."""
        live = (
            a
            for a in self._attempts
            if a.serial > after and a.job.state != "pending" and a not in self.leaving
        )
        page = list(islice(live, MAX_JOBS))
        jobs = tuple(replace(attempt.job_at(now), nodes=()) for attempt in page)
        return Started(jobs, page[-1].serial if len(page) == MAX_JOBS else None)

    def apply(self, chunk: SnapshotChunk, now: float) -> Synced:
        if chunk.first or not self._skews_s:
            if now - chunk.read_at > (self.skew_s or 0.0) + _SET_BACK_S:
                self._skews_s.clear()
            self._skews_s.append(now - chunk.read_at)
        skew_s = min(self._skews_s)
        if chunk.first:
            self._synced |= chunk.full
            self._unlisted = {a.job.attempt for a in self._attempts} if chunk.full else None
        for job in chunk.jobs:
            if self._unlisted is not None:
                self._unlisted.discard(job.attempt)
            self._update(job, chunk.read_at + skew_s, skew_s, now)
        gone = list(chunk.gone)
        if chunk.last:
            gone += self._unlisted or ()
            self._unlisted = None
            self.heard_at = now
        for attempt in filter(None, map(self._attempts.get, gone)):
            self._mark_gone(attempt, now)
        self.status = chunk.status or self.status
        return Synced(wants_full=not self._synced)

    def _update(self, job: Job, read_at: float, skew_s: float, now: float) -> None:
        known = self._attempts.get(job.attempt)
        if known is None and job.state in ENDED and self._archive.is_closed(job.attempt):
            return
        attempt = self._attempts.put(job, read_at, skew_s)
        if attempt.ended:
            self.leaving.setdefault(attempt, now)
        else:
            self.leaving.pop(attempt, None)
        if job.start is not None and job.state != "pending":
            record = ArchivedAttempt(job=attempt.job, read_at=read_at, skew_s=skew_s)
            self._archive.keep(record)

    def _mark_gone(self, attempt: Attempt, now: float) -> None:
        if attempt.job.state == "pending":
            self._attempts.remove(attempt)
        elif attempt not in self.leaving:
            attempt.mark_vanished(now)
            self.leaving[attempt] = now
