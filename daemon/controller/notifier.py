"""Runs the site's command on each decision, away from the controller's own thread."""

import logging
import queue
import threading
import time
from collections import Counter
from collections.abc import Sequence

from lastlap.core.decisions import Decision
from lastlap.daemon.controller.site_command import TIMEOUT_S, SiteCommand

log = logging.getLogger(__name__)

BACKLOG = 10_000
#: After a failure is logged, others are only counted for this long.
_QUIET_S = 10.0


class Notifier:
    """One command at a time, in the journal's order, at most once for a decision."""

    def __init__(self, timeout_s: float = TIMEOUT_S, backlog: int = BACKLOG) -> None:
        self._command = SiteCommand(timeout_s)
        self._waiting: queue.Queue[tuple[Sequence[str], Decision]] = queue.Queue(backlog)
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
        self._command.kill()

    def _serve(self) -> None:
        while (waiting := self._waiting.get()) and not self._closed:
            command, decision = waiting
            problem = self._command.run(command, decision, _variables(decision))
            self._count("failed" if problem else "ok", problem)

    def _count(self, outcome: str, problem: str) -> None:
        self.counts[outcome] += 1
        if problem and (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _QUIET_S
            log.warning("on_decision %s (%d so far): %s", outcome, self.counts[outcome], problem)


def _variables(decision: Decision) -> dict[str, str]:
    return {
        "JOB": decision.job,
        "USER": decision.user,
        "ACTION": decision.action,
        "OUTCOME": outcome_of(decision),
        "REASON": decision.reason,
    }


def outcome_of(decision: Decision) -> str:
    """One word for a decision that is no longer pending."""
    if decision.observed:
        return "observed"
    return "failed" if decision.error else "applied" if decision.applied else "noted"
