"""Which of a job's readings a forecast is made from: the newest, and an evenly spread past."""

from bisect import bisect_left
from itertools import accumulate
from operator import sub

import numpy as np

from lastlap.core.channels import WINDOW_SAMPLES
from lastlap.core.mica import SAMPLE_S
from lastlap.forecast.trace import Floats, Trace

#: The newest readings, kept as they came, and how many of the older ones are kept.
NEWEST = WINDOW_SAMPLES + 1
PAST = 40


def thinned(table: Floats) -> tuple[Floats, float]:
    """Drops the older readings that leave the smallest gaps. A row starts with its age.

    Also returns the age up to which the gap after the past would be the smallest of all.
    """
    surplus = len(table) - PAST - NEWEST
    if surplus <= 0:
        return table, -1.0
    ages_s: list[float] = table[:, 0].tolist()
    kept = list(range(len(table)))
    # The equations read a job's totals at the end of its first seconds, so those readings stay.
    sampled = bisect_left(ages_s, SAMPLE_S)
    gaps = [np.inf, *map(sub, ages_s[2 : 1 - NEWEST], ages_s)]
    for pinned in (sampled - 1, sampled):
        if 0 <= pinned < len(gaps):
            gaps[pinned] = np.inf
    for _ in range(surplus):
        at = gaps.index(min(gaps))
        before_s, dropped_s, after_s = ages_s[at - 1 : at + 2]
        gaps[at - 1] += after_s - dropped_s
        if at + 1 < len(gaps):
            gaps[at + 1] += dropped_s - before_s
        del gaps[at], ages_s[at], kept[at]
    past_s = ages_s[PAST - 1]
    return table.take(kept, axis=0), past_s + min(gaps[:-1]) if past_s >= SAMPLE_S else -1.0


class ThinnedTrace:
    """A recorded trace as a controller would have held it, thinning it as each window came."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._rows = np.column_stack([trace.ages_s, np.arange(len(trace))])
        windows = np.split(self._rows, range(NEWEST, len(trace), WINDOW_SAMPLES))
        #: The ages and places of the readings held, before each window and after the last.
        self._held = list(accumulate(windows, _with_window, initial=self._rows[:0]))

    def until(self, age_s: float) -> Trace:
        trace, count = self._trace, len(self._trace.until(age_s))
        windows = max(count - 1, 0) // WINDOW_SAMPLES
        sent = 1 + windows * WINDOW_SAMPLES if windows else 0
        rows = _with_window(self._held[windows], self._rows[sent:count])[:, 1].astype(int)
        return Trace(trace.channels, trace.ages_s[rows], trace.values[rows])


def _with_window(held: Floats, window: Floats) -> Floats:
    return thinned(np.concatenate((held, window)))[0]
