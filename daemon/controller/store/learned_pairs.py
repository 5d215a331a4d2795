"""Keeps the pairs learned from each user's runs of each program, for the nodes that ask."""

import sqlite3

import msgspec

from lastlap.core.learned_pairs import LearnedPairs, RunPairs
from lastlap.progress.learning import merge

SCHEMA = """
CREATE TABLE IF NOT EXISTS learned_pairs (
    user TEXT NOT NULL,
    app TEXT NOT NULL,
    key_id INTEGER NOT NULL,
    time REAL NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (user, app, key_id)
);
"""

#: A row takes under 2 kB.
MAX_PROGRAMS, PROGRAMS_PER_USER = 50_000, 200
_KEEP_S = 400 * 86400
_bodies = msgspec.msgpack.Decoder(LearnedPairs)


class LearnedPairStore:
    """The caller commits."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def known(self, user: str, app: str, key_id: int) -> LearnedPairs:
        query = "SELECT body FROM learned_pairs WHERE user = ? AND app = ? AND key_id = ?"
        row = self._db.execute(query, (user, app, key_id)).fetchone()
        return _bodies.decode(row[0]) if row else LearnedPairs()

    def learn(self, user: str, run: RunPairs, completed: bool, now: float) -> None:
        """A run that did not complete can only show that a pair misleads."""
        shown = {
            each.pair: each.of_one_run()
            for each in run.pairs.pairs
            if completed or (each.misled and not each.held)
        }
        if not shown:
            return
        merged = merge([self.known(user, run.app, run.key_id), LearnedPairs((*shown.values(),))])
        self._db.execute(
            "INSERT OR REPLACE INTO learned_pairs VALUES (?, ?, ?, ?, ?)",
            (user, run.app, run.key_id, now, msgspec.msgpack.encode(merged)),
        )
        self._db.execute(
            "DELETE FROM learned_pairs WHERE rowid IN (SELECT rowid FROM learned_pairs "
            "WHERE user = ? ORDER BY time DESC LIMIT -1 OFFSET ?)",
            (user, PROGRAMS_PER_USER),
        )

    def prune(self, now: float) -> None:
        self._db.execute(
            "DELETE FROM learned_pairs WHERE time < ? OR rowid IN "
            "(SELECT rowid FROM learned_pairs ORDER BY time DESC LIMIT -1 OFFSET ?)",
            (now - _KEEP_S, MAX_PROGRAMS),
        )
