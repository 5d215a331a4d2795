"""The clock by which budgets and stored records age. A wrong time of day does not move it.

It runs with the controller's steady clock, and goes on after a restart from where it stopped. The
time in between is added once the scheduler's clock has confirmed it.
"""

import logging
import sqlite3
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from lastlap.core.durations import format_duration
from lastlap.daemon.controller.jobs.attempts import Attempt

log = logging.getLogger(__name__)

SCHEMA = """
CREATE TABLE IF NOT EXISTS clocks (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    records REAL NOT NULL,
    controller REAL NOT NULL,
    scheduler REAL NOT NULL
);
"""

#: One host may run both controller and scheduler, so both clocks can be wrong by the same years.
_LONGEST_OUTAGE_S = 300 * 86400
#: A smaller error of the controller's clock is not worth a line in the log.
_NOTABLE_S = 300.0


class _Clocks(NamedTuple):
    records: float
    controller: float
    scheduler: float

    def moved(self, by_s: float) -> "_Clocks":
        return _Clocks(*(each + by_s for each in self))


class RecordClock:
    """`now` is always the controller's steady time. The caller commits."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        #: How far each clock is ahead of `now`, if it has gone on from its last known reading.
        self._ahead_s: _Clocks | None = None

    def at(self, now: float) -> float:
        return self._expected(now).records

    def earliest(self, now: float) -> float:
        """For dates that came from outside: an instant that every clock says has passed."""
        return min(now, *self._expected(now))

    def compare(self, attempts: Iterable[Attempt], now: float) -> float:
        """Reads the scheduler's clock from a whole queue. Returns the outage that this adds."""
        expected, outage_s = self._expected(now), 0.0
        if (scheduler := _scheduler_time(attempts, now)) is not None:
            own_s = now - expected.controller
            outage_s = _outage_s(own_s, scheduler - expected.scheduler)
            if abs(own_s - outage_s) > _NOTABLE_S:
                log.warning(
                    "this host's clock has gone %s by %s since the controller last ran; "
                    "budgets and records are aged by %s",
                    "forward" if own_s > 0 else "back",
                    format_duration(abs(own_s)),
                    format_duration(outage_s),
                )
            self._ahead_s = _Clocks(expected.records + outage_s, now, scheduler).moved(-now)
        return outage_s

    def save(self, now: float) -> None:
        self._db.execute("INSERT OR REPLACE INTO clocks VALUES (1, ?, ?, ?)", self._expected(now))

    def _expected(self, now: float) -> _Clocks:
        if self._ahead_s is None:
            saved = self._db.execute("SELECT records, controller, scheduler FROM clocks").fetchone()
            self._ahead_s = _Clocks(*saved or (now, now, now)).moved(-now)
        return self._ahead_s.moved(now)


def _outage_s(own_s: float, scheduler_s: float) -> float:
    """The lesser of the two clocks' gaps, unless the controller's clock has plainly gone back."""
    outage_s = scheduler_s if own_s < 0 else min(own_s, scheduler_s)
    return outage_s if 0 < outage_s <= _LONGEST_OUTAGE_S else 0.0


def _scheduler_time(attempts: Iterable[Attempt], now: float) -> float | None:
    """The latest that a running job gives, since one that was suspended gives too early a time.

    squeue counts elapsed time by the clock of the hook's host, which is not believed if it puts a
    job past its limit.
    """
    return max(
        (
            job.start + elapsed_s
            for attempt in attempts
            if (job := attempt.job).state == "running"
            and job.start is not None
            and (elapsed_s := job.elapsed_s + now - attempt.read_at) <= (job.limit_s or inf)
        ),
        default=None,
    )
