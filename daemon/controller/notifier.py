"""Runs the site's command on each decision, away from the controller's own thread."""

import logging
import os
import queue
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from lastlap.core.decisions import Decision
from lastlap.core.escaping import printable

log = logging.getLogger(__name__)

TIMEOUT_S = 30.0
BACKLOG = 10_000
#: After a failure is logged, others are only counted for this long.
_QUIET_S = 10.0


class Notifier:
    """One command at a time, in the journal's order, at most once for a decision."""

    def __init__(self, timeout_s: float = TIMEOUT_S, backlog: int = BACKLOG) -> None:
        self._timeout_s = timeout_s
        self._waiting: queue.Queue[tuple[Sequence[str], Decision]] = queue.Queue(backlog)
        self._running: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._quiet_until = 0.0
        #: Decisions by what came of the command.
        self.counts = Counter({"ok": 0, "failed": 0, "dropped": 0})
        threading.Thread(target=self._serve, name="notifier", daemon=True).start()

    def tell(self, command: Sequence[str], decision: Decision) -> None:
        try:
            self._waiting.put_nowait((command, decision))
        except queue.Full:
            self._count("dropped", "too many decisions are waiting for it")

    def close(self) -> None:
        self._closed = True
        if (process := self._running) and process.poll() is None:
            _kill(process)

    def _serve(self) -> None:
        while (waiting := self._waiting.get()) and not self._closed:
            try:
                problem = self._run(*waiting)
            except (OSError, ValueError) as error:
                problem = str(error)
            self._count("failed" if problem else "ok", problem)

    def _run(self, command: Sequence[str], decision: Decision) -> str:
        """What went wrong, if anything did. No user's text becomes an argument."""
        with tempfile.TemporaryFile() as errors:
            self._running = process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                env=os.environ | _variables(decision),
                start_new_session=True,
            )
            try:
                process.communicate(msgspec.json.encode(decision) + b"\n", self._timeout_s)
            except subprocess.TimeoutExpired:
                _kill(process)
                process.communicate()
                return f"it took over {self._timeout_s:g}s"
            errors.seek(0)
            said = errors.read(300).decode(errors="replace").strip()
            return f"status {process.returncode}: {said}" if process.returncode else ""

    def _count(self, outcome: str, problem: str) -> None:
        self.counts[outcome] += 1
        if problem and (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _QUIET_S
            log.warning("on_decision %s (%d so far): %s", outcome, self.counts[outcome], problem)


def _variables(decision: Decision) -> dict[str, str]:
    values = {
        "JOB": decision.job,
        "USER": decision.user,
        "ACTION": decision.action,
        "OUTCOME": outcome_of(decision),
        "REASON": decision.reason,
    }
    return {f"LASTLAP_{name}": printable(value) for name, value in values.items()}


def outcome_of(decision: Decision) -> str:
    """One word for a decision that is no longer pending."""
    if decision.observed:
        return "observed"
    return "failed" if decision.error else "applied" if decision.applied else "noted"


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
