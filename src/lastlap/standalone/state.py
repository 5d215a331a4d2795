"""The folder in which `run` learns, which several runs may want at the same time."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from lastlap.core.profile_files import profile_paths
from lastlap.core.users import own_folder
from lastlap.daemon.controller.jobs import completion
from lastlap.daemon.controller.store import collected_profiles, database


def default_state() -> Path:
    return own_folder("XDG_STATE_HOME", ".local/state")


@contextmanager
def temporary_copy(state: Path) -> Iterator[Path]:
    """A copy of a state folder that another run holds. Its profiles go to that run's inbox."""
    with tempfile.TemporaryDirectory(prefix="lastlap-") as name:
        copy, inbox = Path(name), state / completion.INBOX
        # Before the database, into which the holder is moving these.
        for path in _profiles(inbox):
            with suppress(FileNotFoundError):
                _deliver(path, copy / completion.INBOX)
        with (
            closing(sqlite3.connect(state / database.FILE_NAME)) as source,
            closing(sqlite3.connect(copy / database.FILE_NAME)) as target,
        ):
            source.backup(target)
            if target.execute("SELECT 1 FROM sqlite_master WHERE name = 'lease'").fetchone():
                with target:
                    target.execute("UPDATE lease SET for_s = 0")
        yield copy
        for path in _profiles(copy / collected_profiles.FOLDER):
            _deliver(path, inbox)


def _profiles(folder: Path) -> list[Path]:
    return profile_paths(folder) if folder.is_dir() else []


def _deliver(path: Path, inbox: Path) -> None:
    inbox.mkdir(exist_ok=True)
    draft = inbox / f".{os.getpid()}"
    shutil.copy(path, draft)
    draft.replace(inbox / path.name)
