"""Keeps ended attempts, seen live or imported, from which the history source is rebuilt."""

import math
import sqlite3
from collections.abc import Iterable, Iterator

from lastlap.core.jobs import ENDED, Job

SCHEMA = """
CREATE TABLE IF NOT EXISTS past_jobs (
    id TEXT NOT NULL,
    start INTEGER NOT NULL,
    end REAL NOT NULL,
    raw_id TEXT NOT NULL,
    state TEXT NOT NULL,
    name TEXT NOT NULL,
    user TEXT NOT NULL,
    submit REAL,
    elapsed_s REAL NOT NULL,
    limit_s REAL,
    requested_s REAL,
    cores INTEGER NOT NULL,
    unfinished INTEGER,
    step TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (id, start)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS past_jobs_by_end ON past_jobs (end);
"""

_COLUMNS = (
    "id, start, end, raw_id, state, name, user, submit, elapsed_s, limit_s, requested_s, cores, "
    "unfinished, step"
)
_FIELDS = _COLUMNS.split(", ")
# Accounting may give either of a job's ids, and its clock may differ from the queue's by a moment.
_SLACK_S = 2
_ADD = f"""
INSERT OR IGNORE INTO past_jobs ({_COLUMNS})
SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14
WHERE NOT EXISTS (
    SELECT 1 FROM past_jobs
    WHERE id IN (?1, ?4) AND start BETWEEN ?2 - {_SLACK_S} AND ?2 + {_SLACK_S} AND state = ?5
)
"""
_LARGEST = 2**53
#: How many attempts are kept and learned from: those that ended last.
KEPT = 200_000
#: One pruning holds up the controller for no more rows than this.
_PRUNED_AT_ONCE = 50_000


class HistoryTable:
    """One row for each attempt. The caller owns the connection, and commits."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._oldest_end = self._oldest_kept()

    def add(self, jobs: Iterable[Job]) -> list[Job]:
        """Stores the attempts that started and ended, and returns those that were new.

        The first record of an attempt stands: the live one knows the owner's request, where
        accounting shows only the limit as we left it. One too old to be kept is not new.
        """
        cursor = self._db.cursor()
        fresh = (job for job in jobs if _is_storable(job) and _end(job) >= self._oldest_end)
        return [job for job in fresh if cursor.execute(_ADD, _row(job)).rowcount]

    def recent(self, limit: int) -> Iterator[Job]:
        """The `limit` attempts that ended last, oldest first."""
        rows = self._db.execute(
            f"SELECT * FROM (SELECT {_COLUMNS} FROM past_jobs ORDER BY end DESC LIMIT ?) "
            "ORDER BY end, start, id",
            (limit,),
        )
        for row in rows:
            yield Job(**dict(zip(_FIELDS, row, strict=True)))

    def prune(self, before: float) -> None:
        """Forgets the attempts that ended before this instant, or before the last `KEPT`."""
        self._oldest_end = self._oldest_kept()
        self._db.execute(
            "DELETE FROM past_jobs WHERE (id, start) IN "
            "(SELECT id, start FROM past_jobs WHERE end < ? ORDER BY end LIMIT ?)",
            (max(before, self._oldest_end), _PRUNED_AT_ONCE),
        )

    def _oldest_kept(self) -> float:
        query = "SELECT end FROM past_jobs ORDER BY end DESC LIMIT 1 OFFSET ?"
        row = self._db.execute(query, (KEPT - 1,)).fetchone()
        return float(row[0]) if row else -math.inf


def _is_storable(job: Job) -> bool:
    return (
        job.state in ENDED
        and job.start is not None
        and abs(job.start) < _LARGEST
        and abs(job.cores) < _LARGEST
        and math.isfinite(job.elapsed_s + (job.end or 0.0) + (job.submit or 0.0))
    )


def _end(job: Job) -> float:
    return (job.start or 0.0) + job.elapsed_s if job.end is None else job.end


def _row(job: Job) -> list[object]:
    computed = {"start": round(job.start or 0.0), "end": _end(job)}
    return [computed[name] if name in computed else getattr(job, name) for name in _FIELDS]
