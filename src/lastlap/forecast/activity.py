"""Tells a working job from an idle or a stalled one."""

import math
from dataclasses import dataclass

import numpy as np

from lastlap.core import channels as ch
from lastlap.core.forecasts import Activity
from lastlap.forecast.trace import Floats, Trace

#: Below this share of its lifetime average a channel is quiet; polling stays below it.
QUIET_RATE = 0.02
#: A lull shorter than this share of the job's age means nothing.
_SHORTEST_LULL = 0.1


@dataclass(frozen=True)
class Lulls:
    """How long a job has gone without something, as shares of its age."""

    #: Without computing or traffic.
    idle: float = 0.0
    #: Without reading, writing or printing progress, though perhaps computing.
    silent: float = 0.0


def silence(trace: Trace, progress: bool = True) -> float | None:
    """The last share of its age without traffic, or believed progress; `None` if unmeasured."""
    return _lull(trace, (*ch.TRAFFIC, ch.PROGRESS) if progress else ch.TRAFFIC)


def lulls(trace: Trace, progress: bool = True) -> Lulls | None:
    """The lulls that reach up to the newest reading; `None` if the job's work is not visible."""
    if len(trace) < 2 or trace.ages_s[-1] <= 0:
        return None
    silent = silence(trace, progress)
    still = _lull(trace, (ch.TASK_CLOCK, ch.INSTRUCTIONS))
    if still is None:
        return None
    return Lulls(idle=still if silent is None else min(still, silent), silent=silent or 0.0)


def longest_lulls(trace: Trace) -> Lulls:
    """The longest that a finished run showed after its first quarter.

    Its progress is left out, so that they also hold for a job whose progress is not believed.
    """
    moments_s = np.linspace(0.25, 1, 16) * trace.ages_s[-1]
    found = (lulls(trace.until(age_s), progress=False) for age_s in moments_s)
    seen = [lull for lull in found if lull] or [Lulls()]
    return Lulls(max(lull.idle for lull in seen), max(lull.silent for lull in seen))


def activity(now: Lulls | None, usual: list[Lulls]) -> Activity:
    """Judges a job's lulls by those of the finished runs that resemble it.

    Computing in silence is called a stall only where such runs were never silent for nearly as
    long; for an unknown program it may be quite normal.
    """
    if now is None:
        return "unknown"
    if now.idle > _SHORTEST_LULL + 1.5 * max((lull.idle for lull in usual), default=0.0):
        return "stalled" if usual else "idle"
    if usual and now.silent > 1.5 * _SHORTEST_LULL + 2 * max(lull.silent for lull in usual):
        return "stalled"
    return "working"


def _lull(trace: Trace, channels: tuple[str, ...]) -> float | None:
    """The last share of the job's age over which all those channels were quiet."""
    newest = trace.values[-1].tolist()
    places = [trace.channels.index(name) for name in channels if name in trace.channels]
    if not (places := [place for place in places if not math.isnan(newest[place])]):
        return None
    columns = trace.values.take(places, axis=1)
    before: Floats = 1 - trace.ages_s / trace.ages_s[-1]
    quiet = np.abs(columns[-1] - columns) <= QUIET_RATE * before[:, None] * columns[-1]
    busy = (~quiet[:-1]).nonzero()[0]
    return float(before[busy[-1] + 1] if len(busy) else before[0])
