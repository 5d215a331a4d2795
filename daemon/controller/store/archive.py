"""Keeps attempts, their readings and their dense samples in the database, within a bound."""

import math
import sqlite3
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from lastlap.core import channels as ch
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.core.wire.admin import ForecastSample
from lastlap.daemon.controller.ingest.readings import NodeReadings, SavedReadings
from lastlap.daemon.controller.jobs.attempts import Attempt
from lastlap.daemon.controller.jobs.interning import intern
from lastlap.daemon.controller.store.compression import compress, decompress, unpacked
from lastlap.forecast.trace import Trace

SCHEMA = """
CREATE TABLE IF NOT EXISTS attempts (
    attempt TEXT PRIMARY KEY,
    id TEXT NOT NULL,
    raw_id TEXT NOT NULL,
    read_at REAL NOT NULL,
    settled INTEGER NOT NULL,
    body TEXT NOT NULL,
    settled_at REAL
);
CREATE INDEX IF NOT EXISTS attempts_id ON attempts (id);
CREATE INDEX IF NOT EXISTS attempts_raw_id ON attempts (raw_id);
CREATE INDEX IF NOT EXISTS attempts_age ON attempts (settled, read_at);
CREATE INDEX IF NOT EXISTS attempts_settled ON attempts (settled_at) WHERE settled_at NOT NULL;
CREATE TABLE IF NOT EXISTS readings (
    attempt TEXT NOT NULL,
    node TEXT NOT NULL,
    began REAL NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (attempt, node, began)
);
CREATE TABLE IF NOT EXISTS samples (
    attempt TEXT NOT NULL,
    node TEXT NOT NULL,
    slot INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (attempt, node, slot)
);
"""

#: A job's readings are saved each time that its age has grown by 8%: about 150 times in two days.
_BAND = math.log(1.08)
#: The ending of a job that is sampled continuously is kept in this many rows, of so many windows.
_ENDING_ROWS, _ROW_WINDOWS = 13, 10


class ArchivedAttempt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An attempt as it is stored. The fields from `app` on are filled in once it is settled."""

    job: Job
    read_at: float
    skew_s: float = 0.0
    app: str = ""
    windows: int = 0
    forecast: Forecast | None = None
    rates: dict[str, tuple[float | None, ...]] = {}
    outlooks: tuple[ForecastSample, ...] = ()


class _Checkpoint(Struct, frozen=True):
    part: SavedReadings
    app: str
    scripted: bool
    mica: dict[str, float]


_records = msgspec.json.Decoder(ArchivedAttempt)
_samples = msgspec.msgpack.Decoder(tuple[tuple[str, ...], bytes])
_checkpoints = msgspec.msgpack.Decoder(_Checkpoint)
_pack = msgspec.msgpack.Encoder().encode


class Archive:
    """The caller commits."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def keep_window(
        self, attempt: Attempt, part: NodeReadings, first_s: float, before_s: float
    ) -> None:
        """Stores what is needed of a window that began at `first_s` and followed `before_s`.

        A restart needs the readings, and loses only those since the last band of age opened.
        Training needs the windows that were sampled continuously: one in a band, and the newest.
        """
        band = _band(part.age_s)
        opens = part.windows == 1 or band > _band(before_s)
        if opens or part.final:
            saved = _Checkpoint(part.saved(), attempt.app, attempt.scripted, attempt.mica)
            self._db.execute(
                "INSERT INTO readings VALUES (?, ?, ?, ?) "
                "ON CONFLICT (attempt, node, began) DO UPDATE SET body = excluded.body",
                (attempt.job.attempt, part.node, part.began, _pack(saved)),
            )
        continuous = first_s - max(before_s, 0.0) < 2 * ch.SAMPLE_PERIOD_S
        if continuous:
            part.unsaved += part.newest
            if opens:
                self._keep_samples(attempt, part, band, part.newest)
        if part.unsaved and not (continuous and part.windows % _ROW_WINDOWS):
            packed, part.unsaved = part.unsaved, b""
            slot = -1 - (part.windows - 1) // _ROW_WINDOWS % _ENDING_ROWS
            self._keep_samples(attempt, part, slot, packed)

    def restore(self, attempt: Attempt) -> None:
        """Gives an attempt back the readings that were last saved."""
        query = "SELECT body FROM readings WHERE attempt = ?"
        for (body,) in self._db.execute(query, (attempt.job.attempt,)):
            saved = _checkpoints.decode(body)
            try:
                part = NodeReadings.restored(saved.part)
            except (ValueError, IndexError) as error:
                raise sqlite3.DatabaseError(f"job {attempt.job.id}'s readings: {error}") from None
            attempt.node_readings[part.node, part.began] = part
            attempt.windows += part.windows
            attempt.app, attempt.scripted = intern(saved.app) or attempt.app, saved.scripted
            attempt.mica = saved.mica or attempt.mica

    def samples(self, attempt: Attempt, part: NodeReadings) -> Iterator[Trace]:
        """What is kept of the stretches that were sampled continuously, in no order."""
        query = "SELECT body FROM samples WHERE attempt = ? AND node = ?"
        rows = self._db.execute(query, (attempt.job.attempt, part.node)).fetchall()
        stored = (_samples.decode(body) for (body,) in rows)
        tables = [(channels, decompress(data, channels)) for channels, data in stored]
        for channels, table in (*tables, (part.channels, unpacked(part.unsaved, part.channels))):
            yield Trace(channels, table[:, 0], table[:, 1:])

    def keep(self, record: ArchivedAttempt, settled_at: float | None = None) -> None:
        """`settled_at` is by the record clock, and is what `prune` goes by."""
        settled = settled_at is not None
        job, body = record.job, msgspec.json.encode(record).decode()
        self._db.execute(
            "INSERT OR REPLACE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?)",
            (job.attempt, job.id, job.raw_id, record.read_at, settled, body, settled_at),
        )
        if settled:
            self._drop_readings(job.attempt)

    def is_settled(self, attempt: str) -> bool:
        query = "SELECT 1 FROM attempts WHERE attempt = ? AND settled"
        return self._db.execute(query, (attempt,)).fetchone() is not None

    def unsettled(self) -> Iterator[ArchivedAttempt]:
        rows = self._db.execute("SELECT body FROM attempts WHERE settled = 0")
        return (_records.decode(body) for (body,) in rows)

    def settled_between(self, since: float, until: float, most: int) -> list[ArchivedAttempt]:
        """The latest `most`, oldest first."""
        clause = "settled = 1 AND read_at BETWEEN ? AND ? ORDER BY read_at DESC LIMIT ?"
        return self._select(clause, since, until, most)[::-1]

    def settled_page(
        self, since: float, after: int, until: float, most: int
    ) -> list[tuple[int, ArchivedAttempt]]:
        """Oldest first, each with its row. Of those just at `since`, the rows after `after`."""
        rows = self._db.execute(
            "SELECT rowid, body FROM attempts WHERE settled = 1 AND read_at >= ?1 "
            "AND (read_at > ?1 OR rowid > ?2) AND read_at < ?3 ORDER BY read_at, rowid LIMIT ?4",
            (since, after, until, most),
        )
        return [(row, _records.decode(body)) for row, body in rows]

    def with_id(self, job_id: str) -> list[ArchivedAttempt]:
        """A PBS id may leave out its server: "/" is the character that sorts after the dot."""
        clause = "id = ?1 OR raw_id = ?1 OR (id > ?1 || '.' AND id < ?1 || '/')"
        return self._select(clause, job_id)

    def prune(self, before: float) -> None:
        self._db.execute("DELETE FROM attempts WHERE settled_at < ?", (before,))
        # A failed write may have left readings without their attempt.
        orphans = (
            "SELECT attempt FROM readings EXCEPT SELECT attempt FROM attempts WHERE settled = 0"
        )
        for (attempt,) in self._db.execute(orphans).fetchall():
            self._drop_readings(attempt)

    def _keep_samples(self, attempt: Attempt, part: NodeReadings, slot: int, rows: bytes) -> None:
        body = _pack((part.channels, compress(unpacked(rows, part.channels))))
        self._db.execute(
            "INSERT INTO samples VALUES (?, ?, ?, ?) "
            "ON CONFLICT (attempt, node, slot) DO UPDATE SET body = excluded.body",
            (attempt.job.attempt, part.node, slot, body),
        )

    def _drop_readings(self, attempt: str) -> None:
        for table in ("readings", "samples"):
            self._db.execute(f"DELETE FROM {table} WHERE attempt = ?", (attempt,))

    def _select(self, clause: str, *values: object) -> list[ArchivedAttempt]:
        rows = self._db.execute(f"SELECT body FROM attempts WHERE {clause}", values)
        return [_records.decode(body) for (body,) in rows]


def _band(age_s: float) -> int:
    return int(math.log1p(max(age_s, 0.0)) / _BAND)
