"""Keeps what pace has learned from finished runs, in memory and in the database."""

import sqlite3

import msgspec
import numpy as np

from lastlap.forecast.activity import Lulls
from lastlap.forecast.sources.pace.runs import MOST_RUNS, RUNS_PER_USER, PaceRun, PaceRuns

SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (
    serial INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    app TEXT NOT NULL,
    user TEXT NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS runs_app ON runs (app, user);
CREATE TABLE IF NOT EXISTS timeouts (
    app TEXT NOT NULL,
    user TEXT NOT NULL,
    time REAL NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (app, user)
);
"""

#: Runs are worth keeping far longer than jobs' records: some programs are run twice a year.
_KEEP_S = 400 * 86400
_STORED = np.dtype("<f4")
_bodies = msgspec.msgpack.Decoder(tuple[dict[str, bytes], Lulls])


class PaceRunStore:
    """The caller commits."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.runs = PaceRuns()
        for app, user, body in db.execute("SELECT app, user, body FROM runs ORDER BY serial"):
            work, lulls = _bodies.decode(body)
            curves = {n: np.frombuffer(c, _STORED) for n, c in work.items()}
            self.runs.learn(app, user, PaceRun.packed(curves, lulls))

    def learn(
        self, app: str, user: str, run: PaceRun, now: float, array: str | None = None
    ) -> None:
        self.runs.learn(app, user, run, array)
        work = dict(zip(run.names, map(bytes, run.curves.astype(_STORED)), strict=True))
        self._db.execute(
            "INSERT INTO runs (time, app, user, body) VALUES (?, ?, ?, ?)",
            (now, app, user, msgspec.msgpack.encode((work, run.lulls))),
        )
        self._db.execute(
            "DELETE FROM runs WHERE serial IN (SELECT serial FROM runs WHERE app = ? AND user = ? "
            "ORDER BY serial DESC LIMIT -1 OFFSET ?)",
            (app, user, RUNS_PER_USER),
        )

    def note_timeout(self, app: str, user: str, now: float) -> None:
        self._db.execute(
            "INSERT INTO timeouts VALUES (?, ?, ?3, 1) "
            "ON CONFLICT (app, user) DO UPDATE SET count = count + 1, time = ?3",
            (app, user, now),
        )

    def always_times_out(self, app: str, user: str) -> bool:
        """Whether this user's runs of it have timed out twice, and none has finished."""
        query = (
            "SELECT 1 FROM timeouts WHERE app = ?1 AND user = ?2 AND count >= 2 "
            "AND NOT EXISTS (SELECT 1 FROM runs WHERE app = ?1 AND user = ?2)"
        )
        return self._db.execute(query, (app, user)).fetchone() is not None

    def prune(self, now: float) -> None:
        for table in ("runs", "timeouts"):
            self._db.execute(f"DELETE FROM {table} WHERE time < ?", (now - _KEEP_S,))
        self._db.execute(
            "DELETE FROM runs WHERE serial IN "
            "(SELECT serial FROM runs ORDER BY serial DESC LIMIT -1 OFFSET ?)",
            (MOST_RUNS,),
        )
