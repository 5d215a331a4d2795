"""Gives a new installation the site's accounting history, before any controller runs."""

import os
import secrets
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from pkgutil import resolve_name

from lastlap.core.errors import LastlapError
from lastlap.core.schedulers import SCHEDULERS
from lastlap.daemon.controller.store.database import open_database
from lastlap.daemon.controller.store.history_table import HistoryTable
from lastlap.daemon.node.finders.pbs import settings
from lastlap.training.accounting.log import Log

DAYS = 180
_SACCT_TIMEOUT_S = 600
_FIELDS = (
    "JobID,JobIDRaw,User,State,Submit,Start,End,Elapsed,Timelimit,AllocCPUS,AdminComment,JobName"
)


#: The files that hold the last `DAYS` of a scheduler's own accounting.
History = AbstractContextManager[list[Path]]


def find_history(scheduler: str) -> History | None:
    name = SCHEDULERS[scheduler].history
    return resolve_name(name)() if name else None


def pbs_history() -> History | None:
    folder = Path(settings()["PBS_HOME"], "server_priv", "accounting")
    logs = sorted(folder.glob("[0-9]" * 8))[-DAYS:] if os.access(folder, os.R_OK) else []
    return nullcontext(logs) if logs else None


def slurm_history() -> History | None:
    return _sacct() if shutil.which("sacct") else None


@contextmanager
def _sacct() -> Iterator[list[Path]]:
    since = time.strftime("%Y-%m-%d", time.localtime(time.time() - DAYS * 86400))
    command = ["sacct", "--allusers", "--allocations", "--duplicates", "--parsable2"]
    # A job's name may hold a line break and a whole row, but not a delimiter that nobody knew.
    command.append(f"--delimiter=|{secrets.randbelow(10**12):012}|")
    with tempfile.NamedTemporaryFile(prefix="sacct-") as file:
        try:
            done = subprocess.run(
                [*command, "--starttime", since, "--format", _FIELDS],
                env=os.environ | {"SLURM_TIME_FORMAT": "%s"},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=subprocess.PIPE,
                timeout=_SACCT_TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise LastlapError("sacct did not finish within ten minutes") from None
        if done.returncode:
            raise LastlapError(f"sacct failed: {os.fsdecode(done.stderr).strip()[:300]}")
        yield [Path(file.name)]


def import_log(state: Path, log: Log) -> int:
    """Returns how many attempts were added."""
    with open_database(state) as db:
        table = HistoryTable(db)
        return sum(len(table.add([job])) for job in log.jobs())
