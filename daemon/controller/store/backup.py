"""Copies the database as of one moment, while the controller goes on writing."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from lastlap.core.errors import LastlapError
from lastlap.daemon.controller.store.database import FILE_NAME


def back_up(state: Path, target: Path) -> None:
    source = state / FILE_NAME
    if not source.is_file():
        raise LastlapError(f"there is no database at {source}; this runs on the controller's host")
    if target.resolve() == source.resolve():
        raise LastlapError(f"{target} is the database itself")
    try:
        with tempfile.TemporaryDirectory(prefix=".lastlap-", dir=target.parent) as folder:
            draft = Path(folder, FILE_NAME)
            draft.touch(mode=0o600)
            with (
                closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", uri=True)) as live,
                closing(sqlite3.connect(draft)) as copy,
            ):
                live.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")
            os.replace(draft, target)
    except sqlite3.Error as error:
        raise LastlapError(f"cannot copy {source}: {error}") from None
    except OSError as error:
        raise LastlapError(f"cannot write {target}: {error.strerror}") from None
