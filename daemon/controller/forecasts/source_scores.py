"""Scores forecasts against real endings, and stops trusting a source that keeps being wrong.

Trust is kept for each program of each user, and for each array. So a program that always prints
99% loses that source, while its user's other programs, and other users, keep it.
"""

import logging
import sqlite3
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from lastlap.core.jobs import Job
from lastlap.core.wire.admin import SourceScore
from lastlap.forecast.combine import Quantiles
from lastlap.forecast.sources.table import SOURCES

log = logging.getLogger(__name__)

SCHEMA = """
CREATE TABLE IF NOT EXISTS scores (
    time REAL NOT NULL,
    source TEXT NOT NULL,
    user TEXT NOT NULL,
    array TEXT,
    misled INTEGER NOT NULL,
    covered REAL,
    error REAL,
    app TEXT NOT NULL DEFAULT ''
);
CREATE INDEX IF NOT EXISTS scores_source ON scores (source, time);
"""

COMBINED = "combined"
#: A source is ignored while it has misled on this many of the last five scored jobs of a user's
#: program, or of an array, whose tasks are more alike.
_MISLED_JOBS, _MISLED_TASKS = 3, 2
_REMEMBERED = 5
_SCORED_FOR_MODELS = 2000
_MOST_SCORES = 100_000


class _Scope(NamedTuple):
    """The jobs that share their trust: a user's runs of one program, or one array's tasks."""

    user: str
    app: str = ""
    array: str = ""

    def __str__(self) -> str:
        if self.array:
            return f"array {self.array}"
        return f"user {self.user} running {self.app or 'an unnamed program'}"


class SourceScores:
    """The caller commits."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        #: By source and scope; only while the source has misled on one of them.
        self._misled: dict[tuple[str, _Scope], list[bool]] = {}
        self._reload()

    def distrusted(self, job: Job, app: str) -> frozenset[str]:
        """The sources to ignore for this job. They are still scored, and so can recover."""
        scopes = _scopes(job.user, app, job.array)
        return frozenset(s for s in SOURCES if any(self._ignored(s, scope) for scope in scopes))

    def score(
        self,
        job: Job,
        app: str,
        samples: Sequence[tuple[float, dict[str, Quantiles]]],
        ran_s: float,
        natural: bool,
        now: float,
    ) -> None:
        """Judges what was said in the second half of an attempt that has ended.

        Any end but a `natural` one is only a lower bound: it can show that a source promised too
        much, but not that it was right.
        """
        before = self.distrusted(job, app)
        for source in (*SOURCES, COMBINED):
            forecasts = [(age_s, by[source]) for age_s, by in samples if source in by]
            forecasts = [
                (age_s, quantiles) for age_s, quantiles in forecasts if ran_s / 2 <= age_s < ran_s
            ]
            misled = any(
                _overpromised(quantiles, age_s, ran_s - age_s) for age_s, quantiles in forecasts
            )
            covered = error = None
            if forecasts and natural:
                misled |= any(low_s > 2 * (ran_s - a) + 0.25 * a for a, (low_s, *_) in forecasts)
                covered = statistics.fmean(c[0] <= ran_s - a <= c[2] for a, c in forecasts)
                error = statistics.fmean(abs(a / (a + c[1]) - a / ran_s) for a, c in forecasts)
            elif not misled:
                continue
            self._db.execute(
                "INSERT INTO scores VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (now, source, job.user, job.array, misled, covered, error, app),
            )
            self._remember(source, job.user, app, job.array, misled)
        after = self.distrusted(job, app)
        for source in sorted(after - before):
            scopes = (s for s in _scopes(job.user, app, job.array) if self._ignored(source, s))
            log.warning(
                "%s is now ignored for %s: it was badly wrong again on job %s",
                *(source, next(scopes), job.id),
            )
        for source in sorted(before - after):
            log.info("%s is trusted again for %s", source, _Scope(job.user, app))

    def reset(self, user: str, app: str | None) -> tuple[str, ...]:
        """Stops counting a user's misses, or one program's. Returns what is trusted again."""
        before = self._all_ignored()
        query = "UPDATE scores SET misled = 0 WHERE misled AND user = ? AND app = coalesce(?, app)"
        if self._db.execute(query, (user, app)).rowcount:
            self._reload()
        restored = sorted(before - self._all_ignored())
        return tuple(f"{source} for {scope}" for source, scope in restored)

    def summary(self) -> tuple[SourceScore, ...]:
        return tuple(self._summary(source) for source in (COMBINED, *SOURCES))

    def prune(self, before: float) -> None:
        query = "DELETE FROM scores WHERE time < ? OR rowid <= (SELECT max(rowid) FROM scores) - ?"
        if self._db.execute(query, (before, _MOST_SCORES)).rowcount:
            self._reload()

    def _summary(self, source: str) -> SourceScore:
        rows = self._db.execute(
            "SELECT covered, error FROM scores WHERE source = ? AND error IS NOT NULL "
            "ORDER BY time DESC LIMIT ?",
            (source, _SCORED_FOR_MODELS),
        ).fetchall()
        errors = [error for _, error in rows]
        return SourceScore(
            source=source,
            endings=len(rows),
            covered=statistics.fmean(covered for covered, _ in rows) if rows else None,
            error=statistics.median(errors) if rows else None,
            recent_error=statistics.median(errors[: len(rows) // 5]) if len(rows) >= 25 else None,
            distrusted=tuple(str(s) for of, s in sorted(self._all_ignored()) if of == source),
        )

    def _ignored(self, source: str, scope: _Scope) -> bool:
        most = _MISLED_TASKS if scope.array else _MISLED_JOBS
        return sum(self._misled.get((source, scope), ())) >= most

    def _all_ignored(self) -> set[tuple[str, _Scope]]:
        return {key for key in self._misled if key[0] != COMBINED and self._ignored(*key)}

    def _remember(self, source: str, user: str, app: str, array: str | None, misled: bool) -> None:
        for scope in _scopes(user, app, array):
            recent = [*self._misled.pop((source, scope), ()), misled][-_REMEMBERED:]
            if any(recent):
                self._misled[source, scope] = recent

    def _reload(self) -> None:
        self._misled.clear()
        for row in self._db.execute(
            "SELECT source, user, app, array, misled FROM scores ORDER BY rowid"
        ):
            self._remember(*row)


def _overpromised(quantiles: Quantiles, age_s: float, needed_s: float) -> bool:
    """One source alone always leaves a long tail, so its median is judged too."""
    _, middle_s, high_s = quantiles
    return needed_s > min(2 * high_s + 0.05 * age_s, 2.5 * middle_s + 0.2 * age_s)


def _scopes(user: str, app: str, array: str | None) -> list[_Scope]:
    return [_Scope(user, app), *([_Scope(user, array=array)] if array else [])]
