"""Adds up, for the report, what owners were told and whom advice would help most."""

import heapq
from collections import Counter
from typing import NamedTuple

from lastlap.core.notices import KINDS, Notice
from lastlap.core.wire.admin import EndedJob
from lastlap.forecast.advice import Advisor

_MOST_USERS = 10


class AdviceGain(NamedTuple):
    """Over one user's runs for which a shorter limit is advised."""

    #: How much less they would have asked for.
    spared_core_s: float
    requested_core_s: float
    runs: int
    user: str


class OwnerTotals:
    def __init__(self) -> None:
        #: By kind of notice, and by whether it was `sent` or `recorded` or how its job ended.
        self.notices: Counter[tuple[str, str]] = Counter()
        self._advisor = Advisor()

    def add(self, ending: EndedJob) -> None:
        self._advisor.observe(ending.job)
        # A notice may be recorded in `observe` mode and sent later.
        for kind, notice in {notice.kind: notice for notice in ending.notices}.items():
            self.notices[kind, "recorded" if notice.withheld else "sent"] += 1
            self.notices[kind, _sequel(ending, notice)] += 1

    @property
    def kinds(self) -> dict[str, str]:
        """The headlines of the kinds that occurred."""
        seen = {kind for kind, _ in self.notices}
        return {name: kind.headline for name, kind in KINDS.items() if name in seen}

    @property
    def gains(self) -> list[AdviceGain]:
        gains = map(self._gain, self._advisor.users())
        return heapq.nlargest(_MOST_USERS, (gain for gain in gains if gain.runs))

    def _gain(self, user: str) -> AdviceGain:
        spared_core_s, requested_core_s, runs = 0.0, 0.0, 0
        for each in self._advisor.for_user(user):
            if each.suggested_limit_s and each.suggested_limit_s < each.requested_s:
                spared_core_s += (
                    each.runs * each.cores * (each.requested_s - each.suggested_limit_s)
                )
                requested_core_s += each.runs * each.cores * each.requested_s
                runs += each.runs
        return AdviceGain(spared_core_s, requested_core_s, runs, user)


def _sequel(ending: EndedJob, notice: Notice) -> str:
    job = ending.job
    if job.state == "timeout":
        return "timeout"
    if notice.limit_s and job.elapsed_s > notice.limit_s:
        return "outran"
    return "in time" if job.state == "completed" else "stopped"
