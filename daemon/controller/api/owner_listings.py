"""Keeps the rows that owners have been shown, and shares out the CPU time to make new ones.

A forecast takes milliseconds, and hundreds of users may watch hundreds of jobs each. So all owners
together get a fixed share of a core. A row that there was no time to renew says how old it is.
"""

import time
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, takewhile
from typing import NamedTuple

from lastlap.core.jobs import Job
from lastlap.core.wire.owner import OwnJob
from lastlap.daemon.controller.jobs.attempts import Attempt, Attempts

CPU_SHARE = 0.04
#: The most that one listing may spend, and how long a newcomer is taken to have saved up for.
_MOST_S, _SAVED_S = 0.06, 2.0
#: A newcomer may borrow this much, which forecasts a few jobs. No debt grows beyond it.
_LOAN_S = 0.008
#: In place of the time of its renewal: a row has no forecast, or none from the newest readings.
_BARE, _OUTDATED = -2.0, -1.0
#: A user who has not asked for this long is forgotten.
_IDLE_S = 60.0
#: Ended jobs are listed for this long, and so many of each user's.
_ENDED_S, _MOST_ENDED = 3600.0, 20


class _KeptRow(NamedTuple):
    #: When it was made from the newest readings, or `_BARE` or `_OUTDATED`.
    renewed: float
    job: Job
    row: OwnJob


@dataclass
class _ActiveOwner:
    asked_at: float
    credit_s: float = 0.0
    rows: dict[Attempt, _KeptRow] = field(default_factory=dict)


def bare_row(job: Job, as_of: float, app: str) -> OwnJob:
    """What is known without a forecast."""
    return OwnJob(
        id=job.id,
        state=job.state,
        as_of=as_of,
        name=job.name,
        app=app or None,
        elapsed_s=job.elapsed_s,
        limit_s=job.limit_s,
        requested_s=job.requested_s,
    )


class OwnerListings:
    """Nothing here is stored, or seen by the hook."""

    def __init__(self, attempts: Attempts) -> None:
        #: The one who asked longest ago comes first.
        self._owners: OrderedDict[str, _ActiveOwner] = OrderedDict()
        self._ended: dict[str, deque[_KeptRow]] = {}
        attempts.on_remove.append(self._note_removal)

    def rows(
        self,
        user: str,
        attempts: Sequence[Attempt],
        make: Callable[[Attempt, bool], OwnJob],
        now: float,
    ) -> list[OwnJob]:
        """`make` is told whether to forecast from the newest readings, which is the slow part."""
        owner = self._owner(user, now)
        kept, began = owner.rows, time.thread_time()
        until = began + max(owner.credit_s, 0.0 if kept else _LOAN_S)
        for attempt in attempts:
            if (known := kept.get(attempt)) is None or known.job is not attempt.job:
                row = bare_row(attempt.job, attempt.read_at, attempt.app)
                kept[attempt] = _KeptRow(_BARE, attempt.job, row)
        in_turn = sorted(attempts, key=lambda attempt: kept[attempt].renewed)
        for newest, attempt in chain(
            ((False, each) for each in takewhile(lambda a: kept[a].renewed == _BARE, in_turn)),
            ((True, each) for each in in_turn),
        ):
            if time.thread_time() >= until:
                break
            kept[attempt] = _KeptRow(
                now if newest else _OUTDATED, attempt.job, make(attempt, newest)
            )
        owner.credit_s = max(owner.credit_s - (time.thread_time() - began), -_LOAN_S)
        return [kept[attempt].row for attempt in attempts]

    def ended(self, user: str, now: float) -> list[tuple[Job, OwnJob]]:
        """The latest first."""
        recent = reversed(self._ended.get(user, ()))
        return [(each.job, each.row) for each in recent if now - each.renewed < _ENDED_S]

    def outdate(self, attempt: Attempt) -> None:
        if owner := self._owners.get(attempt.job.user):
            owner.rows.pop(attempt, None)

    def prune(self, now: float) -> None:
        self._forget_idle(now)
        self._ended = {user: rows for user, rows in self._ended.items() if self.ended(user, now)}

    def _owner(self, user: str, now: float) -> _ActiveOwner:
        self._forget_idle(now)
        owner = self._owners.setdefault(user, _ActiveOwner(now - _SAVED_S))
        self._owners.move_to_end(user)
        earned_s = (now - owner.asked_at) * CPU_SHARE / len(self._owners)
        owner.credit_s, owner.asked_at = min(owner.credit_s + earned_s, _MOST_S), now
        return owner

    def _forget_idle(self, now: float) -> None:
        while self._owners and now - next(iter(self._owners.values())).asked_at > _IDLE_S:
            self._owners.popitem(last=False)

    def _note_removal(self, attempt: Attempt) -> None:
        self.outdate(attempt)
        if attempt.ended:
            job, row = attempt.job, bare_row(attempt.job, attempt.read_at, attempt.app)
            recent = self._ended.setdefault(job.user, deque(maxlen=_MOST_ENDED))
            recent.append(_KeptRow(attempt.read_at, job, row))
