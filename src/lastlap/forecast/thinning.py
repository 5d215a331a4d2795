"""Which of a job's readings a forecast is made from: the newest, and an evenly spread past."""

from bisect import bisect_left
from operator import sub

import numpy as np

from lastlap.core.channels import WINDOW_SAMPLES
from lastlap.core.mica import SAMPLE_S
from lastlap.forecast.trace import Floats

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
