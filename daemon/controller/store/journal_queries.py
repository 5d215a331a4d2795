"""Reads the journal for people: by job, by period, and as it grows."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence

from lastlap.core.decisions import Decision
from lastlap.core.jobs import Job
from lastlap.core.wire.admin import AskDecisions
from lastlap.daemon.controller.store.journal import select, slots

_AT_ONCE = 500


def search(
    db: sqlite3.Connection, ask: AskDecisions, job: Job | None, now: float
) -> list[Decision]:
    """The latest that match, oldest first. A job's include those on its earlier attempts."""
    tests = {
        "raw_id = ?": job and job.raw_id,
        "user = ?": ask.user,
        "action = ?": ask.action,
        "time >= ?": None if ask.within_s is None else now - ask.within_s,
    }
    wanted = {test: value for test, value in tests.items() if value is not None}
    clauses = " AND ".join(wanted) or "1"
    return select(db, f"{clauses} ORDER BY serial DESC LIMIT ?", *wanted.values(), ask.limit)[::-1]


def by_raw_id(db: sqlite3.Connection, jobs: Sequence[Job]) -> defaultdict[str, list[Decision]]:
    """Every decision on these jobs, oldest first."""
    found: defaultdict[str, list[Decision]] = defaultdict(list)
    raw_ids = list({job.raw_id for job in jobs})
    for first in range(0, len(raw_ids), _AT_ONCE):
        batch = raw_ids[first : first + _AT_ONCE]
        for decision in select(db, f"raw_id IN ({slots(batch)}) ORDER BY serial", *batch):
            found[decision.raw_id].append(decision)
    return found


class NewDecisions:
    """Yields each decision once, when its outcome is known, from the moment that it is made."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        (self._latest,) = db.execute("SELECT coalesce(max(serial), 0) FROM decisions").fetchone()
        self._open = {decision.serial for decision in select(db, "pending")}

    def poll(self) -> list[Decision]:
        fresh = select(self._db, "serial > ? ORDER BY serial LIMIT 2000", self._latest)
        self._latest = fresh[-1].serial if fresh else self._latest
        known = [d for serial in sorted(self._open) for d in select(self._db, "serial = ?", serial)]
        self._open = {decision.serial for decision in known + fresh if decision.pending}
        return [decision for decision in known + fresh if not decision.pending]
