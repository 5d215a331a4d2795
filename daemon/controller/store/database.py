"""Opens the controller's SQLite database: one writer, a known version, and its tables."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from lastlap.core.errors import FormatError, LastlapError
from lastlap.daemon.controller.forecasts import source_scores
from lastlap.daemon.controller.store import (
    archive,
    history_table,
    journal,
    learned_pairs,
    notices,
    pace_runs,
    record_clock,
    usage,
)

DATABASE_VERSION = 2
FILE_NAME = "lastlap.db"
_APPLICATION_ID = int.from_bytes(b"llap")
_MODULES = (
    notices,
    usage,
    learned_pairs,
    archive,
    journal,
    pace_runs,
    history_table,
    record_clock,
    source_scores,
)
#: Format 1 dated all by the time of day. The record clock goes on from the hook's last request,
#: and a grant that is dated after that was made under a wrong clock.
_FROM_1 = f"""
ALTER TABLE attempts ADD COLUMN settled_at REAL;
UPDATE attempts SET settled_at = read_at WHERE settled;
ALTER TABLE scores ADD COLUMN app TEXT NOT NULL DEFAULT '';
ALTER TABLE decisions ADD COLUMN gpu_s REAL NOT NULL DEFAULT 0;
{usage.SCHEMA}
{usage.FROM_ARCHIVE}
ALTER TABLE past_jobs ADD COLUMN unfinished INTEGER;
ALTER TABLE past_jobs ADD COLUMN step TEXT NOT NULL DEFAULT '';
{record_clock.SCHEMA}
INSERT INTO clocks SELECT 1, renewed, renewed, renewed FROM lease WHERE renewed;
UPDATE decisions SET time = (SELECT records FROM clocks)
    WHERE core_s > 0 AND time > (SELECT records FROM clocks);
"""


class BusyError(LastlapError):
    """Another controller holds the state folder."""


@contextmanager
def open_database(state: Path) -> Iterator[sqlite3.Connection]:
    """Locks the state folder for as long as the connection is open."""
    path = state / FILE_NAME
    try:
        state.mkdir(parents=True, exist_ok=True, mode=0o750)
        lock = os.open(state / "controller.lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise LastlapError(f"cannot use the state folder {state}: {error.strerror}") from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BusyError(f"another controller is using {state}") from None
        with closing(sqlite3.connect(path, check_same_thread=False)) as db:
            _prepare(db, path)
            yield db
            db.commit()
    except sqlite3.OperationalError as error:
        raise LastlapError(f"cannot use the database {path}: {error}") from None
    except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
        raise FormatError(
            f"the database {path} is damaged ({error}): restore a backup, or move it away"
        ) from None
    finally:
        os.close(lock)


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    (owner,) = db.execute("PRAGMA application_id").fetchone()
    if owner != _APPLICATION_ID and db.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise FormatError(f"{path} is not a lastlap database")
    if version > DATABASE_VERSION:
        raise FormatError(f"{path} has database format {version}, from a newer lastlap")
    db.execute("PRAGMA journal_mode = WAL")
    # A journalled intent must outlive a power cut, since the scheduler may have acted on it.
    db.execute("PRAGMA synchronous = FULL")
    # Room for the indexes of 50,000 running jobs.
    db.execute(f"PRAGMA cache_size = {-12 << 10}")
    db.execute(f"PRAGMA journal_size_limit = {64 << 20}")
    tables = (_FROM_1 if version == 1 else "") + "".join(module.SCHEMA for module in _MODULES)
    db.executescript(
        f"BEGIN; {tables}; PRAGMA application_id = {_APPLICATION_ID};"
        f"PRAGMA user_version = {DATABASE_VERSION}; COMMIT;"
    )
