"""Lists and changes jobs through pyslurm, which runs in a process of its own.

pyslurm holds the GIL while slurmctld is slow, and exits its process on a bad configuration.
"""

import importlib.util
import logging
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

from lastlap.core.errors import FormatError, LastlapError, UnreachableError
from lastlap.core.jobs import Job
from lastlap.core.wire.stream import Receiver, send
from lastlap.plugin.slurm.commands import Changes, SlurmCommands, failure
from lastlap.plugin.slurm.jobs import Row, row_of
from lastlap.plugin.slurm.versions import Series, series_name
from lastlap.plugin.subprocesses import MAX_OUTPUT_BYTES, Subprocesses

log = logging.getLogger(__name__)

#: The worker is replaced after so many requests, which bounds any leak in the library.
_WORKER_LIFE = 2000
#: The last release whose attributes we have checked. Slurm 26.05 changed what `shared` means.
NEWEST_PYSLURM: Series = (25, 11)


class PyslurmClient(SlurmCommands):
    """Cancelling stays with `scancel`: on an array's last task, pyslurm would cancel them all."""

    name = "pyslurm"

    def __init__(self, programs: Subprocesses) -> None:
        super().__init__(programs)
        self._worker: subprocess.Popen[bytes] | None = None
        self._served = 0

    def version(self) -> Series:
        """The Slurm series that the installed pyslurm was made for."""
        major, minor = self._ask("version")
        return major, minor

    def rows(self, series: Series, raw_id: str | None = None) -> Iterable[Row]:
        return map(row_of, self._ask("rows", raw_id))

    def update(self, job: Job, changes: Changes) -> None:
        if all(changes.values()):
            self._ask("update", job.raw_id, dict(changes))
        else:
            # pyslurm takes an empty value for no change.
            super().update(job, changes)

    def requeue(self, job: Job) -> None:
        self._ask("requeue", job.raw_id)

    def close(self) -> None:
        if self._worker is not None:
            with self._worker as worker:
                worker.kill()
        self._worker, self._served = None, 0

    def _ask(self, *request: Any) -> Any:
        if self._served >= _WORKER_LIFE:
            self.close()
        self._served += 1
        self._programs.calls += 1
        try:
            answer = self._exchange(request)
        except (OSError, FormatError, EOFError) as error:
            self.close()
            raise UnreachableError(f"pyslurm failed: {error}") from None
        if "error" in answer:
            raise failure(f"pyslurm failed: {answer['error']}")
        return answer["result"]

    def _exchange(self, request: object) -> Any:
        if self._worker is None:
            self._worker = subprocess.Popen(
                [sys.executable, "-P", "-m", "lastlap.plugin.slurm.pyslurm_worker"],
                env=self._programs.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
            assert self._worker.stdout
            self._answers = Receiver(self._worker.stdout.fileno(), MAX_OUTPUT_BYTES)
        assert self._worker.stdin
        send(self._worker.stdin.fileno(), request)
        return self._answers.receive(self._programs.timeout_s)


def choose_client(programs: Subprocesses, wanted: str, version: Series) -> SlurmCommands:
    problem = "it is not installed"
    if version > NEWEST_PYSLURM:
        problem = f"it is used only up to Slurm {series_name(NEWEST_PYSLURM)}"
    elif wanted != "commands" and importlib.util.find_spec("pyslurm"):
        library = PyslurmClient(programs)
        try:
            if library.version() == version:
                return library
            problem = f"it was not made for Slurm {series_name(version)}"
        except LastlapError as error:
            problem = str(error)
        library.close()
        log.warning("cannot use pyslurm: %s", problem)
    if wanted == "pyslurm":
        raise LastlapError(f"slurm.client is pyslurm, but {problem}")
    return SlurmCommands(programs)
