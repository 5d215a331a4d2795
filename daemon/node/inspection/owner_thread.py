"""Runs a job's inspection on a thread that has only the owner's rights, and that may hang."""

import logging
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue

from lastlap.daemon.node import syscalls
from lastlap.daemon.node.inspection.processes import InspectionResult, ProcessInspection
from lastlap.daemon.node.procfs import proc
from lastlap.daemon.node.procfs.proc import Identity, Stat

log = logging.getLogger(__name__)

PATIENCE_S = 0.1
#: No later look could bring what the last one learns.
_LAST_PATIENCE_S = 2.0
#: After this long without an answer, the last findings no longer describe the job.
STALE_S = 2.0
#: A thread stuck on a dead filesystem outlives its job, so their number needs a limit.
_threads = threading.BoundedSemaphore(2048)
#: The arguments of `ProcessInspection.look`.
_Request = tuple[Sequence[tuple[int, Stat]], float, bool, float | None]


class OwnerThread:
    """Asks for a look, and waits for it only briefly."""

    def __init__(self, inspection: ProcessInspection, uid: int) -> None:
        #: Why there will be no findings.
        self.trouble: str | None = None
        #: The CPU time that the looks have taken.
        self.cpu_s = 0.0
        self._inspection = inspection
        self._uid = uid
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        self._answers: SimpleQueue[InspectionResult] = SimpleQueue()
        self._findings = InspectionResult({})
        self._started = False
        self._asked_at: float | None = None
        self._written = 0.0

    def look(
        self, living: Sequence[tuple[int, Stat]], written: float | None, age_s: float, last: bool
    ) -> InspectionResult:
        """`written` is the bytes that the job has written since the last call, if known."""
        self._written += written or 0.0
        idle = self._asked_at is None and not last
        if (
            idle
            and written is not None
            and (findings := self._inspection.quick_look(living, written))
        ):
            self._findings = findings
            return findings
        if not self._started and not self._start(living):
            return self._findings
        self._collect(_LAST_PATIENCE_S if last else 0)
        if self._asked_at is None:
            self._asked_at = time.monotonic()
            self._requests.put((living, age_s, last, None if written is None else self._written))
            self._collect(max(PATIENCE_S, _LAST_PATIENCE_S * last))
        elif time.monotonic() - self._asked_at > STALE_S:
            return self._findings._replace(values={}, checkpoints=None)
        return self._findings

    def close(self) -> None:
        self._requests.put(None)

    def _collect(self, wait_s: float) -> None:
        if self._asked_at is not None:
            with suppress(Empty):
                self._findings = self._answers.get(timeout=wait_s)
                self._asked_at = None

    def _start(self, living: Sequence[tuple[int, Stat]]) -> bool:
        owner = None
        if self._uid != os.geteuid():
            identities = (proc.identity(pid) for pid, _ in living)
            owner = next((each for each in identities if each and each.uid == self._uid), None)
            if owner is None:
                return False
        if _threads.acquire(blocking=False):
            threading.Thread(target=self._serve, args=(owner,), name="owner", daemon=True).start()
            self._started = True
        return self._started

    def _serve(self, owner: Identity | None) -> None:
        try:
            if owner:
                syscalls.become(owner)
            if self._uid:
                syscalls.drop_capabilities()
            while (request := self._requests.get()) is not None:
                findings = self._inspection.look(*request)
                self.cpu_s = time.thread_time()
                self._answers.put(findings)
        except OSError as error:
            self.trouble = (
                f"cannot look at files as user {self._uid}: {error.strerror} "
                "(it takes root, or CAP_SETUID and CAP_SETGID)"
            )
            log.warning("%s", self.trouble)
        finally:
            _threads.release()
