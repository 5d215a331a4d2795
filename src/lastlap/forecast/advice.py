"""Advises a limit for each recurring job, from how long its earlier runs took."""

import math
from array import array
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

from lastlap.core.jobs import Job
from lastlap.core.overruns import round_limit
from lastlap.core.workflow_steps import step_of
from lastlap.forecast.endings import left_unfinished
from lastlap.forecast.sources.history import reached_limit, series_name

COVERED = 0.95
#: A series needs this many runs. The tasks of one array are much alike, so many are remembered.
FEWEST_RUNS, MOST_RUNS = 5, 1000
#: Beyond these, the series and the users that have been quiet longest are forgotten.
MAX_USER_SERIES, MAX_USERS = 200, 20_000
#: Later runs differ from earlier ones. A short job also needs some minutes for a slow start.
_MARGIN, _START_S = 1.2, 300.0


class SeriesAdvice(NamedTuple):
    """On one user's jobs with one name, size and walltime."""

    name: str
    cores: int
    requested_s: float
    last_attempt: str
    runs: int
    #: The runs that reached their limit, or left with work still to do.
    cut_short: int
    #: The median; `None` if most runs were cut short.
    typical_s: float | None
    #: `None` if too many were cut short to tell what they needed.
    suggested_limit_s: float | None


class _Runs:
    __slots__ = ("advice", "hours", "last", "runtimes_s")

    def __init__(self) -> None:
        #: Oldest first. A run that was cut short counts as endless.
        self.runtimes_s = array("f")
        #: The hour in which each was submitted.
        self.hours = array("f")
        self.last = ("", "")
        self.advice: SeriesAdvice | None = None


_Key = tuple[str, int, float]


class Advisor:
    """Learns from each attempt as it ends, so that advice can rest only on the past."""

    def __init__(self) -> None:
        self._users: OrderedDict[str, dict[_Key, _Runs]] = OrderedDict()

    def observe(self, job: Job) -> None:
        """Failures and cancellations say nothing of the time that the work takes."""
        if not job.user or not job.requested_s or job.state not in ("completed", "timeout"):
            return
        own, key = self._users.setdefault(job.user, {}), _key(job)
        runs = own[key] = own.pop(key) if key in own else _Runs()
        unfinished = left_unfinished(job) if job.unfinished is None else job.unfinished
        runs.runtimes_s.append(math.inf if unfinished or reached_limit(job) else job.elapsed_s)
        runs.hours.append((job.submit or job.start or 0.0) // 3600)
        del runs.runtimes_s[:-MOST_RUNS], runs.hours[:-MOST_RUNS]
        runs.last, runs.advice = (step_of(job) or job.name, job.attempt), None
        self._users.move_to_end(job.user)
        if len(own) > MAX_USER_SERIES:
            del own[next(iter(own))]
        if len(self._users) > MAX_USERS:
            self._users.popitem(last=False)

    def for_job(self, job: Job) -> SeriesAdvice | None:
        runs = self._users.get(job.user, {}).get(key := _key(job))
        return _advice(key, runs) if runs else None

    def for_user(self, user: str) -> Iterator[SeriesAdvice]:
        """The series that ran last comes first."""
        own = self._users.get(user, {})
        return filter(None, (_advice(key, own[key]) for key in reversed(own)))

    def users(self) -> list[str]:
        return list(self._users)


def _key(job: Job) -> _Key:
    return step_of(job) or series_name(job), job.cores, job.requested_s or 0.0


def _advice(key: _Key, runs: _Runs) -> SeriesAdvice | None:
    if runs.advice is None and (count := len(runs.runtimes_s)) >= FEWEST_RUNS:
        (_, cores, requested_s), (name, last_attempt) = key, runs.last
        rising_s = sorted(runs.runtimes_s)
        # One rank more than 95% of the runs so far, since the next run is to be covered as well.
        long_s = rising_s[min(math.ceil(COVERED * (count + 1)), count) - 1]
        typical_s = rising_s[count // 2]
        runs.advice = SeriesAdvice(
            name=name,
            cores=cores,
            requested_s=requested_s,
            last_attempt=last_attempt,
            runs=count,
            cut_short=rising_s.count(math.inf),
            typical_s=typical_s if typical_s < math.inf else None,
            suggested_limit_s=_limit_s(long_s, requested_s, batches=len(set(runs.hours))),
        )
    return runs.advice


def _limit_s(long_s: float, requested_s: float, batches: int) -> float | None:
    if math.isinf(long_s):
        return None
    limit_s = _MARGIN * long_s + min(_START_S, long_s)
    if long_s > requested_s:
        return round_limit(limit_s)
    # Runs that were submitted together say little of the next batch. So the owner's own request
    # counts as one more batch, in a geometric mean.
    limit_s *= (requested_s / max(limit_s, 1.0)) ** (1 / (batches + 1))
    return min(round_limit(limit_s), requested_s)
