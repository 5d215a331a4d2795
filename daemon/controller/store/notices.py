"""Keeps notices, the deliveries that each still needs, and who has opted out."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from lastlap.core.notices import DIGEST, Notice
from lastlap.daemon.controller.store.journal import slots

SCHEMA = """
CREATE TABLE IF NOT EXISTS notices (
    serial INTEGER PRIMARY KEY AUTOINCREMENT,
    time REAL NOT NULL,
    job TEXT NOT NULL,
    user TEXT NOT NULL,
    kind TEXT NOT NULL,
    withheld INTEGER NOT NULL,
    attempt TEXT NOT NULL,
    array TEXT NOT NULL,
    is_message INTEGER NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (job, user, kind, withheld)
);
CREATE INDEX IF NOT EXISTS notices_time ON notices (time);
CREATE INDEX IF NOT EXISTS notices_attempt ON notices (attempt);
CREATE INDEX IF NOT EXISTS notices_array ON notices (array) WHERE array != '';
CREATE INDEX IF NOT EXISTS notices_messages ON notices (user, time) WHERE is_message;
CREATE TABLE IF NOT EXISTS deliveries (
    channel TEXT NOT NULL,
    notice INTEGER NOT NULL,
    due REAL NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (channel, notice)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS deliveries_due ON deliveries (channel, due);
CREATE TABLE IF NOT EXISTS digests (
    array TEXT NOT NULL,
    user TEXT NOT NULL,
    due REAL,
    PRIMARY KEY (array, user)
);
CREATE TABLE IF NOT EXISTS opted_out (user TEXT PRIMARY KEY);
"""

#: A failed delivery waits this long, then twice as long each time, up to the longest wait.
_FIRST_WAIT_S, _LONGEST_WAIT_S = 5.0, 1800.0
#: With those waits, the last try comes about a day after the first.
MOST_TRIES = 56
_decoder = msgspec.json.Decoder(Notice)


class Delivery(NamedTuple):
    channel: str
    serial: int
    tries: int
    notice: Notice


class NoticeStore:
    """The caller commits. Every instant is by the record clock."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, notice: Notice, channels: Iterable[str], is_message: bool, now: float) -> bool:
        """False, and nothing is added, if its job already has a notice of this kind."""
        key = (notice.job, notice.user, notice.kind, notice.withheld)
        body = msgspec.json.encode(notice).decode()
        cursor = self._db.execute(
            "INSERT OR IGNORE INTO notices VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (now, *key, notice.attempt, notice.array, is_message, body),
        )
        if not cursor.rowcount:
            return False
        rows = [(channel, cursor.lastrowid, now) for channel in channels]
        self._db.executemany("INSERT INTO deliveries VALUES (?, ?, ?, 0)", rows)
        return True

    def messages_since(self, user: str, since: float) -> int:
        query = "SELECT count(*) FROM notices WHERE is_message AND user = ? AND time > ?"
        return int(self._db.execute(query, (user, since)).fetchone()[0])

    def by_attempt(self, attempts: Sequence[str]) -> defaultdict[str, list[Notice]]:
        found: defaultdict[str, list[Notice]] = defaultdict(list)
        for notice in self._select(f"attempt IN ({slots(attempts)})", *attempts):
            found[notice.attempt].append(notice)
        return found

    def due(self, channel: str, now: float, most: int) -> list[Delivery]:
        rows = self._db.execute(
            "SELECT serial, tries, body FROM deliveries JOIN notices ON serial = notice "
            "WHERE channel = ? AND due <= ? ORDER BY due, notice LIMIT ?",
            (channel, now, most),
        )
        return [Delivery(channel, n, tries, _decoder.decode(body)) for n, tries, body in rows]

    def finish(self, channel: str, serials: Iterable[int]) -> None:
        query = "DELETE FROM deliveries WHERE channel = ? AND notice = ?"
        self._db.executemany(query, [(channel, serial) for serial in serials])

    def postpone(self, delivery: Delivery, now: float) -> bool:
        """False if it has had its last try, and is given up."""
        if delivery.tries + 1 >= MOST_TRIES:
            self.finish(delivery.channel, [delivery.serial])
            return False
        wait_s = min(_FIRST_WAIT_S * 2**delivery.tries, _LONGEST_WAIT_S)
        self._db.execute(
            "UPDATE deliveries SET due = ?, tries = tries + 1 WHERE channel = ? AND notice = ?",
            (now + wait_s, delivery.channel, delivery.serial),
        )
        return True

    def drop_older(self, channel: str, attempt: str) -> None:
        """Forgets the attempt's waiting deliveries on this channel, but for the newest notice's."""
        self._db.execute(
            "DELETE FROM deliveries WHERE channel = ? AND notice IN "
            "(SELECT serial FROM notices WHERE attempt = ? ORDER BY serial DESC LIMIT -1 OFFSET 1)",
            (channel, attempt),
        )

    def plan_digest(self, notice: Notice, due: float | None) -> None:
        """Unless the array has had its digest. With no `due`, it waits for the array's end."""
        if not self._select("job = ? AND user = ? AND kind = ?", notice.array, notice.user, DIGEST):
            self._db.execute(
                "INSERT INTO digests VALUES (?, ?, ?) "
                "ON CONFLICT DO UPDATE SET due = coalesce(due, excluded.due)",
                (notice.array, notice.user, due),
            )

    def planned_digests(self) -> list[tuple[str, str, float | None]]:
        """Each one's array, user and time."""
        return self._db.execute("SELECT array, user, due FROM digests").fetchall()

    def take_digest(self, array: str, user: str) -> list[Notice]:
        """The notices of the array's tasks. Its digest is no longer planned."""
        self._db.execute("DELETE FROM digests WHERE array = ? AND user = ?", (array, user))
        return self._select("array != '' AND array = ? AND user = ? AND NOT withheld", array, user)

    def has_opted_out(self, user: str) -> bool:
        query = "SELECT 1 FROM opted_out WHERE user = ?"
        return self._db.execute(query, (user,)).fetchone() is not None

    def set_opted_out(self, user: str, opted_out: bool) -> None:
        self._db.execute("DELETE FROM opted_out WHERE user = ?", (user,))
        if opted_out:
            self._db.execute("INSERT INTO opted_out VALUES (?)", (user,))
            self._db.execute(
                "DELETE FROM deliveries WHERE (SELECT user FROM notices WHERE serial = notice) = ?",
                (user,),
            )

    def prune(self, before: float, queued: Sequence[str]) -> None:
        """Keeps the notices of these jobs and arrays, which would otherwise be sent again."""
        self._db.execute(
            "DELETE FROM notices WHERE time < ? AND job NOT IN (SELECT value FROM json_each(?))",
            (before, msgspec.json.encode(queued).decode()),
        )
        self._db.execute("DELETE FROM deliveries WHERE notice NOT IN (SELECT serial FROM notices)")

    def _select(self, clause: str, *values: object) -> list[Notice]:
        rows = self._db.execute(f"SELECT body FROM notices WHERE {clause} ORDER BY serial", values)
        return [_decoder.decode(body) for (body,) in rows]
