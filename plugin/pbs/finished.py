"""Finds out how jobs ended, without ever listing the whole of PBS's job history."""

import logging
from collections.abc import Collection

from lastlap.core.errors import LastlapError
from lastlap.plugin.pbs.commands import PbsCommands
from lastlap.plugin.pbs.formats import Record

log = logging.getLogger(__name__)

#: How long a finished job stays in the snapshot, and how far back a new hook looks.
RECENT_S = 300.0


class FinishedJobs:
    """Each finished job is fetched once."""

    def __init__(self, commands: PbsCommands) -> None:
        self._commands = commands
        self._records: dict[str, tuple[float, Record]] = {}
        self._awaited: set[str] = set()
        self._asked_at: float | None = None

    def recent(self, queued: Collection[str], now: float) -> tuple[dict[str, Record], int]:
        """The jobs that have just left the queue, and how many more could not be looked up."""
        self._records = {
            job_id: each
            for job_id, each in self._records.items()
            if now - each[0] < RECENT_S and job_id not in queued
        }
        gone = self._awaited.difference(queued)
        try:
            # A short job may come and go between two cycles. The margin is for the server's clock.
            since = now - RECENT_S if self._asked_at is None else self._asked_at - 60
            gone.update(self._commands.finished_since(since))
            gone.difference_update(queued, self._records)
            for listing in self._commands.finished(sorted(gone)):
                found = gone.intersection(listing.records)
                self._records |= {job_id: (now, listing.records[job_id]) for job_id in found}
            self._asked_at, gone = now, set()
        except LastlapError as error:
            log.warning("cannot read how jobs ended: %s", error)
            gone.difference_update(self._records)
        self._awaited = gone.union(queued)
        return {job_id: record for job_id, (_, record) in self._records.items()}, len(gone)
