"""Runs a program that the site has named, with no shell, and for a limited time."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec

from lastlap.core.escaping import printable

TIMEOUT_S = 30.0


class SiteCommand:
    """One run at a time. `kill` may be called from another thread."""

    def __init__(self, timeout_s: float = TIMEOUT_S) -> None:
        self._timeout_s = timeout_s
        self._running: subprocess.Popen[bytes] | None = None

    def run(self, command: Sequence[str], record: object, variables: Mapping[str, str]) -> str:
        """What went wrong, if anything did. No user's text becomes an argument."""
        named = {f"LASTLAP_{name}": printable(value) for name, value in variables.items()}
        try:
            return self._run(command, msgspec.json.encode(record) + b"\n", os.environ | named)
        except (OSError, ValueError) as error:
            return str(error)

    def kill(self) -> None:
        if (process := self._running) and process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def _run(self, command: Sequence[str], line: bytes, environment: Mapping[str, str]) -> str:
        with tempfile.TemporaryFile() as errors:
            self._running = process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                env=environment,
                start_new_session=True,
            )
            try:
                process.communicate(line, self._timeout_s)
            except subprocess.TimeoutExpired:
                self.kill()
                process.communicate()
                return f"it took over {self._timeout_s:g}s"
            errors.seek(0)
            said = errors.read(300).decode(errors="replace").strip()
            return f"status {process.returncode}: {said}" if process.returncode else ""
