"""Keeps attempts and their windows in the database, within a bound for each job."""

import math
import sqlite3
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from lastlap.core import channels as ch
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.core.wire.admin import Outlook
from lastlap.core.wire.node import Window
from lastlap.daemon.controller.readings import Readings

SCHEMA = """
CREATE TABLE IF NOT EXISTS attempts (
    attempt TEXT PRIMARY KEY,
    id TEXT NOT NULL,
    raw_id TEXT NOT NULL,
    read_at REAL NOT NULL,
    settled INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS attempts_id ON attempts (id);
CREATE INDEX IF NOT EXISTS attempts_raw_id ON attempts (raw_id);
CREATE INDEX IF NOT EXISTS attempts_age ON attempts (settled, read_at);
CREATE TABLE IF NOT EXISTS windows (
    attempt TEXT NOT NULL,
    node TEXT NOT NULL,
    slot INTEGER NOT NULL,
    age_s REAL NOT NULL,
    offset_s REAL NOT NULL,
    heard_at REAL NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (attempt, node, slot)
);
"""

#: One window is kept for each growth of the job's age by this factor: about 100 in two days.
_BAND = 1.08
#: How many of the newest windows are kept of a job that is sampled continuously.
ENDING_WINDOWS = 120


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An attempt as it is stored. The last four fields are filled in once it is settled."""

    job: Job
    read_at: float
    skew_s: float = 0.0
    app: str = ""
    windows: int = 0
    forecast: Forecast | None = None
    rates: dict[str, tuple[float | None, ...]] = {}
    outlooks: tuple[Outlook, ...] = ()


class StoredWindow(Struct, frozen=True):
    """A window, and what places it in its attempt."""

    node: str
    offset_s: float
    heard_at: float
    window: Window


_records = msgspec.json.Decoder(Record)
_windows = msgspec.msgpack.Decoder(Window)
_pack = msgspec.msgpack.Encoder().encode


class Archive:
    """The caller commits."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def keep_window(
        self, attempt: str, part: Readings, window: Window, offset_s: float, gap_s: float
    ) -> None:
        """Stores a window for good if it opens a band of age, else among the newest."""
        count, last_band = part.stored
        band = int(math.log1p(part.age_s) / math.log(_BAND))
        continuous = gap_s < 2 * ch.SAMPLE_PERIOD_S
        slot = band if band > last_band else -1 - (count % ENDING_WINDOWS if continuous else 0)
        part.stored = (count + 1, band)
        self._db.execute(
            "INSERT OR REPLACE INTO windows VALUES (?, ?, ?, ?, ?, ?, ?)",
            (attempt, part.node, slot, part.age_s, offset_s, part.heard_at, _pack(window)),
        )

    def windows(self, attempt: str) -> Iterator[StoredWindow]:
        """Oldest first."""
        rows = self._db.execute(
            "SELECT node, offset_s, heard_at, body FROM windows WHERE attempt = ? ORDER BY age_s",
            (attempt,),
        )
        for node, offset_s, heard_at, body in rows.fetchall():
            yield StoredWindow(node, offset_s, heard_at, _windows.decode(body))

    def keep(self, record: Record, settled: bool) -> None:
        job, body = record.job, msgspec.json.encode(record).decode()
        self._db.execute(
            "INSERT OR REPLACE INTO attempts VALUES (?, ?, ?, ?, ?, ?)",
            (job.attempt, job.id, job.raw_id, record.read_at, settled, body),
        )
        if settled:
            self._db.execute("DELETE FROM windows WHERE attempt = ?", (job.attempt,))

    def is_settled(self, attempt: str) -> bool:
        query = "SELECT 1 FROM attempts WHERE attempt = ? AND settled"
        return self._db.execute(query, (attempt,)).fetchone() is not None

    def unsettled(self) -> list[Record]:
        return self._select("settled = 0")

    def settled_since(self, since: float, most: int) -> list[Record]:
        """The latest `most`, oldest first."""
        clause = "settled = 1 AND read_at >= ? ORDER BY read_at DESC LIMIT ?"
        return self._select(clause, since, most)[::-1]

    def with_id(self, job_id: str) -> list[Record]:
        """A PBS id may leave out its server: "/" is the character that sorts after the dot."""
        clause = "id = ?1 OR raw_id = ?1 OR (id > ?1 || '.' AND id < ?1 || '/')"
        return self._select(clause, job_id)

    def prune(self, before: float) -> None:
        self._db.execute("DELETE FROM attempts WHERE settled = 1 AND read_at < ?", (before,))

    def _select(self, clause: str, *values: object) -> list[Record]:
        rows = self._db.execute(f"SELECT body FROM attempts WHERE {clause}", values)
        return [_records.decode(body) for (body,) in rows]
