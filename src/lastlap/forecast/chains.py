"""Recognises chains: series of jobs that time out on purpose, and are submitted again."""

import math
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from lastlap.core.jobs import Job
from lastlap.forecast.sources.history import reached_limit, series_name

#: A series lapses when its next job is not submitted within this long of its last timeout.
LAPSE_S = 48 * 3600.0
#: Beyond this many series, the one that has been quiet longest is forgotten.
MAX_SERIES = 50_000
#: The weight of the newest ending in a series' share of timeouts.
_NEWEST = 0.25
#: A scheduler may start a job a moment before it records the end of the one before.
_SLACK_S = 2.0


class _Series(NamedTuple):
    """The timeouts of one user's jobs with one name, size and walltime."""

    first_start: float
    first_end: float
    last_end: float
    #: Among its recent jobs that completed or timed out.
    timeout_share: float = 1.0
    #: No two of its timeouts ran at once.
    serial: bool = True
    #: When a job that followed the first timeout timed out as well.
    repeated_at: float = math.inf


class Chains:
    """Learns from each attempt as it ends, so that an answer can rest only on the past."""

    def __init__(self) -> None:
        self._series: OrderedDict[int, _Series] = OrderedDict()

    def observe(self, job: Job) -> None:
        """Takes in one ended attempt. Failures and cancellations say nothing of purpose."""
        if not job.user or not job.requested_s or job.start is None:
            return
        key, series = _key(job), self._current(job)
        if reached_limit(job) or (job.state == "completed" and job.unfinished):
            self._series[key] = _with_timeout(series, job, job.start)
            self._series.move_to_end(key)
            if len(self._series) > MAX_SERIES:
                self._series.popitem(last=False)
        elif job.state == "completed" and series is not None:
            self._series[key] = series._replace(timeout_share=series.timeout_share * (1 - _NEWEST))

    def includes(self, job: Job) -> bool:
        """Whether two like jobs timed out in turn before it, and most such jobs still do."""
        series = self._current(job)
        if series is None or series.timeout_share < 0.5:
            return False
        return series.repeated_at < (math.inf if job.start is None else job.start + _SLACK_S)

    def _current(self, job: Job) -> _Series | None:
        series = self._series.get(_key(job))
        lapsed = series is None or (job.submit or job.start or 0.0) > series.last_end + LAPSE_S
        return None if lapsed else series


def chained(jobs: Iterable[Job]) -> list[bool]:
    """For each job of a log, whether those that had ended when it started show it to be chained."""
    jobs = list(jobs)
    events = sorted(
        event
        for index, job in enumerate(jobs)
        if job.start is not None
        for event in ((job.start, True, index), (job.start + job.elapsed_s, False, index))
    )
    chains, marks = Chains(), [False] * len(jobs)
    for _, starts, index in events:
        if starts:
            marks[index] = chains.includes(jobs[index])
        else:
            chains.observe(jobs[index])
    return marks


def _key(job: Job) -> int:
    return hash((job.user, series_name(job), job.cores, job.requested_s))


def _with_timeout(series: _Series | None, job: Job, start: float) -> _Series:
    end = start + job.elapsed_s
    if series is None:
        return _Series(start, end, end)
    serial = series.serial and start + _SLACK_S >= series.last_end
    # Jobs that were all submitted at once, and time out in waves, were not submitted again.
    again = serial or (job.submit or start) > series.first_start
    follows = again and start + _SLACK_S >= series.first_end
    return series._replace(
        last_end=max(end, series.last_end),
        timeout_share=series.timeout_share * (1 - _NEWEST) + _NEWEST,
        serial=serial,
        repeated_at=min(series.repeated_at, end if follows else math.inf),
    )
