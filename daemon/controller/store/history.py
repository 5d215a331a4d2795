"""Keeps the history source, the chains and the advice current as jobs end or are imported."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import islice

from lastlap.core.jobs import Job
from lastlap.daemon.controller.store.history_table import KEPT, HistoryTable
from lastlap.forecast.advice import Advisor
from lastlap.forecast.chains import Chains
from lastlap.forecast.sources.history import History

_QUIET_S = 3.0
#: Jobs taken in at a time during a rebuild, so that the controller keeps answering.
_REBUILT_AT_ONCE = 2000


class HistoryStore:
    """The caller commits."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.table = HistoryTable(db)
        self.source = History()
        self.chains = Chains()
        self.advisor = Advisor()
        self._imported_at: float | None = 0.0
        self._rebuilding: tuple[History, Chains, Advisor, Iterator[Job]] | None = None
        self._ended_meanwhile: list[Job] = []

    @property
    def is_current(self) -> bool:
        """False until the rebuild that follows a start or an import is over."""
        return self._imported_at is None and self._rebuilding is None

    def observe(self, job: Job) -> None:
        for new in self.table.add([job]):
            self.source.observe(new)
            self.chains.observe(new)
            self.advisor.observe(new)
            if self._rebuilding is not None:
                self._ended_meanwhile.append(new)

    def take_import(self, jobs: Iterable[Job], now: float) -> int:
        """Returns how many were new. They may be older than live ones, so all are read again."""
        added = len(self.table.add(jobs))
        if added:
            self._imported_at, self._rebuilding = now, None
        return added

    def catch_up(self, now: float) -> bool:
        """Does a slice of the rebuild that follows a start or an import; true if more remains."""
        if self._imported_at is not None and abs(now - self._imported_at) > _QUIET_S:
            self._imported_at, self._ended_meanwhile = None, []
            self._rebuilding = History(), Chains(), Advisor(), self.table.recent(KEPT)
        if self._rebuilding is None:
            return False
        history, chains, advisor, jobs = self._rebuilding
        batch = list(islice(jobs, _REBUILT_AT_ONCE))
        for job in batch or self._ended_meanwhile:
            history.observe(job)
            chains.observe(job)
            advisor.observe(job)
        if not batch:
            self.source, self.chains, self.advisor = history, chains, advisor
            self._rebuilding = None
        return bool(batch)
