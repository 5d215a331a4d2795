"""Tells when a job checkpoints, from its own reports or from regular bursts in what it writes."""

from collections import deque
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from lastlap.core.checkpoints import Checkpoints

#: Less than this may be a log's buffer going down a pipe.
MIN_BYTES = 32 * 1024
#: A burst is this many times what the job's steady writing would have come to.
_ABOVE_STEADY = 4.0
#: The fewest bursts that show a period, and the most that are judged.
_FEWEST, _JUDGED = 3, 6
#: How far the size of a checkpoint, and an interval, may be from the usual.
_SIZE_SHARE, _INTERVAL_SHARE = 0.25, 0.15
#: A checkpoint takes at most this share of its period, counting the gaps between looks.
_LONGEST_SHARE = 1 / 3
#: A job that reads this share of a burst's size from new input before each is passing data on.
_STREAMED_SHARE = 0.1
#: Writes belong to one checkpoint across a pause of this share of the period, or of a second.
_PAUSE_SHARE, _LEAST_PAUSE_S = 0.02, 1.0
#: The next checkpoint is given this share of the period beyond the longest recent interval.
_MARGIN_SHARE = 0.05
#: When it is later than that by this share of the period, it is no longer expected.
_OVERDUE_SHARE = 0.25

FileId = tuple[int, int]


class _Burst(NamedTuple):
    #: It began after the first of these ages, and ended between the other two.
    start_s: float
    unfinished_s: float
    end_s: float
    size: float
    #: How far the job had read its input by then.
    input_offset: float = 0.0


class _OpenFile(NamedTuple):
    #: It was opened after this age.
    since_s: float
    size: int
    grown: float


class CheckpointFinder:
    """One job on one node. What goes into a file counts only when the file is closed.

    So a log or a trajectory, which stays open and grows, makes no burst however it is flushed.
    """

    def __init__(self) -> None:
        self._age_s = 0.0
        self._written: float | None = None
        self._open: dict[FileId, _OpenFile] = {}
        #: Growth that was seen in a file before the job's total showed it.
        self._ahead = 0.0
        self._steady_bytes = self._steady_s = 0.0
        self._current: _Burst | None = None
        self._bursts: deque[_Burst] = deque(maxlen=4 * _JUDGED)
        self._series: list[_Burst] = []
        self._reports_s: deque[float] = deque(maxlen=_JUDGED)

    def report(self, age_s: float) -> None:
        """The job said at that age that a checkpoint was complete. Each of its ranks may."""
        reports_s, age_s = self._reports_s, max(age_s, 0.0)
        if reports_s and age_s < reports_s[-1] + _pause_s(_reported_intervals_s(reports_s)[-1]):
            age_s = max(age_s, reports_s.pop())
        reports_s.append(age_s)

    def look(
        self,
        age_s: float,
        written: float | None,
        open_sizes: Mapping[FileId, int],
        input_offset: float = 0.0,
    ) -> None:
        """`written` is a running total of bytes, or `None` if it or the open files are unknown."""
        before_s, before = self._age_s, self._written
        self._age_s, self._written = age_s, written
        if written is None or before is None:
            self._open = {key: _OpenFile(0.0, size, 0.0) for key, size in open_sizes.items()}
            self._current, self._series = None, []
            return
        size, start_s = self._closed_bytes(before_s, written - before, open_sizes)
        steady = self._steady_bytes / max(self._steady_s, _LEAST_PAUSE_S) * (age_s - before_s)
        if size >= max(MIN_BYTES, _ABOVE_STEADY * steady):
            burst = _Burst(start_s, before_s, age_s, size - steady, input_offset)
            if current := self._current:
                start_s = min(start_s, current.start_s)
                burst = burst._replace(start_s=start_s, size=current.size + burst.size)
            self._current = burst
        else:
            self._steady_bytes += size
            self._steady_s += age_s - before_s
        self._finish_burst()

    def checkpoints(self) -> Checkpoints | None:
        """As of the last look."""
        if self._reports_s:
            last_s = self._reports_s[-1]
            return self._expecting(last_s, last_s, _reported_intervals_s(self._reports_s), True)
        if not (series := self._series):
            return None
        intervals_s = [b.end_s - a.end_s for a, b in pairwise(series)]
        found = self._expecting(series[-1].start_s, series[-1].end_s, intervals_s, False)
        return None if found.next_s is None else found

    def _closed_bytes(
        self, before_s: float, written: float, open_sizes: Mapping[FileId, int]
    ) -> tuple[float, float]:
        """What has been written, but not to a file that is still open; and since when."""
        size, start_s, was_open, self._open = written - self._ahead, before_s, self._open, {}
        for key, now in open_sizes.items():
            # A file that is appended to may be far larger than all that has been written.
            file = was_open.pop(key, None) or _OpenFile(before_s, max(now - int(written), 0), 0.0)
            growth = max(now - file.size, 0)
            self._open[key] = _OpenFile(file.since_s, now, file.grown + growth)
            size -= growth
        for file in was_open.values():
            size += file.grown
            if file.grown >= MIN_BYTES:
                start_s = min(start_s, file.since_s)
        self._ahead = max(-size - self._ahead, 0.0)
        return max(size, 0.0), start_s

    def _finish_burst(self) -> None:
        if (burst := self._current) is None:
            return
        previous_s = self._bursts[-1].end_s if self._bursts else 0.0
        if self._age_s >= burst.end_s + _pause_s(burst.start_s - previous_s):
            self._bursts.append(burst)
            self._current, self._series = None, _regular(self._bursts)
        elif burst.end_s - burst.start_s > self._steady_s + 10 * _LEAST_PAUSE_S:
            # It has written like this for most of its life, as to an MPI socket.
            self._steady_bytes += burst.size
            self._steady_s += burst.end_s - burst.start_s
            self._current = None

    def _expecting(
        self, saved_s: float, end_s: float, intervals_s: Sequence[float], reported: bool
    ) -> Checkpoints:
        period_s = median(intervals_s)
        # A report that was missed doubles an interval.
        longest_s = min(max(intervals_s), (1 + _OVERDUE_SHARE) * period_s)
        margin_s = _MARGIN_SHARE * period_s + _pause_s(period_s)
        next_s = end_s + longest_s + margin_s
        overdue = self._age_s > next_s + _OVERDUE_SHARE * period_s
        opened = (f for f in self._open.values() if f.since_s >= end_s and f.grown >= MIN_BYTES)
        return Checkpoints(
            reported=reported,
            last_s=round(saved_s, 2),
            period_s=round(period_s, 2),
            write_s=round(min((b.end_s - b.start_s for b in self._series), default=0.0), 2),
            next_s=None if overdue else round(max(next_s, self._age_s + margin_s), 2),
            writing=self._current is not None or any(opened),
        )


def _pause_s(period_s: float) -> float:
    return max(_PAUSE_SHARE * period_s, _LEAST_PAUSE_S)


def _reported_intervals_s(reports_s: Sequence[float]) -> list[float]:
    """Until there are two reports, the time up to the first stands for the period."""
    return [b - a for a, b in pairwise(reports_s)] or [reports_s[0]]


def _regular(bursts: Sequence[_Burst]) -> list[_Burst]:
    """The latest of the largest bursts that recur, if they are like checkpoints in every way."""
    if len(bursts) < _FEWEST:
        return []
    usual = sorted(burst.size for burst in bursts)[-_FEWEST]
    series = [burst for burst in bursts if burst.size >= (1 - _SIZE_SHARE) * usual][-_JUDGED:]
    # The job may have begun with something else, such as a copy of its input.
    return next((s for s in (series, series[1:]) if len(s) >= _FEWEST and _is_regular(s)), [])


def _is_regular(series: Sequence[_Burst]) -> bool:
    period_s = (series[-1].end_s - series[0].end_s) / (len(series) - 1)
    size = median(burst.size for burst in series)
    return all(
        abs(burst.size - size) <= _SIZE_SHARE * size
        and burst.end_s - burst.start_s <= _LONGEST_SHARE * period_s
        for burst in series
    ) and all(
        b.unfinished_s - a.end_s <= (1 + _INTERVAL_SHARE) * period_s
        and b.end_s - a.unfinished_s >= (1 - _INTERVAL_SHARE) * period_s
        and b.input_offset - a.input_offset < _STREAMED_SHARE * size
        for a, b in pairwise(series)
    )
