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
from lastlap.daemon.controller.ingest.readings import NodeReadings
from lastlap.daemon.controller.jobs.attempts import Attempt, Checkpoint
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
    """An attempt as it is stored. The fields from `app` on are filled in once it is closed."""

    job: Job
    read_at: float
    skew_s: float = 0.0
    app: str = ""
    windows: int = 0
    forecast: Forecast | None = None
    chained: bool = False
    rates: dict[str, tuple[float | None, ...]] = {}
    samples: tuple[ForecastSample, ...] = msgspec.field(default=(), name="outlooks")


_records = msgspec.json.Decoder(ArchivedAttempt)
_samples = msgspec.msgpack.Decoder(tuple[tuple[str, ...], bytes])
_checkpoints = msgspec.msgpack.Decoder(Checkpoint)
_pack = msgspec.msgpack.Encoder().encode


class Archive:
    """The caller commits."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def keep_window(
        self, attempt: Attempt, readings: NodeReadings, first_s: float, before_s: float
    ) -> None:
        """Stores what is needed of a window that began at `first_s` and followed `before_s`.

        A restart needs the readings, and loses only those since the last band of age opened.
        Training needs the windows that were sampled continuously: one in a band, and the newest.
        """
        band = _band(readings.age_s)
        opens = readings.windows == 1 or band > _band(before_s)
        if opens or readings.final:
            body = _pack(attempt.checkpoint(readings))
            self._db.execute(
                "INSERT INTO readings VALUES (?, ?, ?, ?) "
                "ON CONFLICT (attempt, node, began) DO UPDATE SET body = excluded.body",
                (attempt.job.attempt, readings.node, readings.began, body),
            )
        continuous = first_s - max(before_s, 0.0) < 2 * ch.SAMPLE_PERIOD_S
        if continuous:
            readings.unsaved += readings.newest
            if opens:
                self._keep_samples(attempt, readings, band, readings.newest)
        if readings.unsaved and not (continuous and readings.windows % _ROW_WINDOWS):
            packed, readings.unsaved = readings.unsaved, b""
            slot = -1 - (readings.windows - 1) // _ROW_WINDOWS % _ENDING_ROWS
            self._keep_samples(attempt, readings, slot, packed)

    def restore(self, attempt: Attempt) -> None:
        """Gives an attempt back the readings that were last saved."""
        query = "SELECT body FROM readings WHERE attempt = ?"
        for (body,) in self._db.execute(query, (attempt.job.attempt,)):
            saved = _checkpoints.decode(body)
            try:
                attempt.restore(saved)
            except (ValueError, IndexError) as error:
                raise sqlite3.DatabaseError(f"job {attempt.job.id}'s readings: {error}") from None

    def samples(self, attempt: Attempt, readings: NodeReadings) -> Iterator[Trace]:
        """What is kept of the stretches that were sampled continuously, in no order."""
        query = "SELECT body FROM samples WHERE attempt = ? AND node = ?"
        rows = self._db.execute(query, (attempt.job.attempt, readings.node)).fetchall()
        stored = (_samples.decode(body) for (body,) in rows)
        tables = [(channels, decompress(data, channels)) for channels, data in stored]
        tables.append((readings.channels, unpacked(readings.unsaved, readings.channels)))
        for channels, table in tables:
            yield Trace(channels, table[:, 0], table[:, 1:])

    def keep(self, record: ArchivedAttempt, closed_at: float | None = None) -> None:
        """`closed_at` is by the record clock, and is what `prune` goes by."""
        closed = closed_at is not None
        job, body = record.job, msgspec.json.encode(record).decode()
        self._db.execute(
            "INSERT OR REPLACE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?)",
            (job.attempt, job.id, job.raw_id, record.read_at, closed, body, closed_at),
        )
        if closed:
            self._drop_readings(job.attempt)

    def is_closed(self, attempt: str) -> bool:
        query = "SELECT 1 FROM attempts WHERE attempt = ? AND settled"
        return self._db.execute(query, (attempt,)).fetchone() is not None

    def unclosed(self) -> Iterator[ArchivedAttempt]:
        rows = self._db.execute("SELECT body FROM attempts WHERE settled = 0")
        return (_records.decode(body) for (body,) in rows)

    def closed_between(self, since: float, until: float, most: int) -> list[ArchivedAttempt]:
        """The latest `most`, oldest first."""
        clause = "settled = 1 AND read_at BETWEEN ? AND ? ORDER BY read_at DESC LIMIT ?"
        return self._select(clause, since, until, most)[::-1]

    def closed_page(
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

    def app_of(self, attempt: str) -> str:
        query = "SELECT json_extract(body, '$.app') FROM attempts WHERE attempt = ?"
        return next((app or "" for (app,) in self._db.execute(query, (attempt,))), "")

    def prune(self, before: float) -> None:
        self._db.execute("DELETE FROM attempts WHERE settled_at < ?", (before,))
        # A failed write may have left readings without their attempt.
        orphans = (
            "SELECT attempt FROM readings EXCEPT SELECT attempt FROM attempts WHERE settled = 0"
        )
        for (attempt,) in self._db.execute(orphans).fetchall():
            self._drop_readings(attempt)

    def _keep_samples(
        self, attempt: Attempt, readings: NodeReadings, slot: int, rows: bytes
    ) -> None:
        body = _pack((readings.channels, compress(unpacked(rows, readings.channels))))
        self._db.execute(
            "INSERT INTO samples VALUES (?, ?, ?, ?) "
            "ON CONFLICT (attempt, node, slot) DO UPDATE SET body = excluded.body",
            (attempt.job.attempt, readings.node, slot, body),
        )

    def _drop_readings(self, attempt: str) -> None:
        for table in ("readings", "samples"):
            self._db.execute(f"DELETE FROM {table} WHERE attempt = ?", (attempt,))

    def _select(self, clause: str, *values: object) -> list[ArchivedAttempt]:
        rows = self._db.execute(f"SELECT body FROM attempts WHERE {clause}", values)
        return [_records.decode(body) for (body,) in rows]


def _band(age_s: float) -> int:
    return int(math.log1p(max(age_s, 0.0)) / _BAND)
