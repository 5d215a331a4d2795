"""The variables of an equation, read from the start of the run."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lastlap.core import channels, mica
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.trace import Floats, Trace

SIZE = "size"
PERF = (channels.CPU_CLOCK, channels.TASK_CLOCK, channels.PAGE_FAULTS, channels.CONTEXT_SWITCHES)
VARIABLES = (*mica.METRICS, *PERF, SIZE)
#: The paper's size times steps, with no hint: the stated total times the seconds that a step takes.
STATED = "stated-size"
#: The same for a job that reads its input as it goes: the bytes times the seconds that one takes.
STREAMED = "streamed-size"
TIMED_SIZES = (STATED, STREAMED)
#: A step is timed until the sample is over and the job has done this share of its total.
_TIMED_SHARE = 0.1

#: What the size counts: the owner's hint, bytes of input, or nothing since neither is known.
Unit = Literal["hint", "bytes", "none"]


@dataclass(frozen=True)
class Sample:
    unit: Unit
    #: By variable; one that was not measured is left out.
    values: dict[str, float]


def sample_of(evidence: Evidence, sample_s: float) -> Sample | None:
    """`None` until the job is `sample_s` old. Later readings can only time its steps better."""
    age_s = age_of(evidence)
    if age_s < sample_s:
        return None
    parts = [part for part in evidence.parts if len(part)]
    values = {name: _total(parts, name, sample_s) for name in PERF}
    if age_s >= evidence.mica.get(mica.SAMPLED_UNTIL, 0):
        values |= {name: evidence.mica.get(name, np.nan) for name in mica.METRICS}
    # A rank that starts later must not change a sample that has been taken.
    early = [part for part in parts if part.ages_s[0] <= sample_s] or parts
    unit: Unit = "none"
    if (size := _gauge(early, channels.SIZE_HINT, sample_s)) > 0:
        unit, values[SIZE] = "hint", size
    elif (size := _gauge(early, channels.INPUT_BYTES, sample_s)) > 0:
        unit, values[SIZE] = "bytes", size
    whole = evidence.whole
    if not (evidence.belief and evidence.belief.cap):
        values[STATED] = _stated(whole, sample_s)
    values[STREAMED] = _streamed(whole, sample_s)
    return Sample(unit, {name: value for name, value in values.items() if 0 <= value < 1e30})


def age_of(evidence: Evidence) -> float:
    return max((float(part.ages_s[-1]) for part in evidence.parts if len(part)), default=0.0)


def _stated(whole: Trace, sample_s: float) -> float:
    shares = whole.column(channels.PROGRESS)
    if not np.fmax.reduce(shares) > 0:
        return np.nan
    end = _timed(whole, shares, sample_s)
    # A node of an earlier release sends only the share.
    moved_s = np.fmin(whole.column(channels.PROGRESS_MOVED_S), whole.ages_s)
    moved_s, shares = moved_s[:end], shares[:end]
    seen = shares > 0
    moved_s, shares = moved_s[seen], shares[seen]
    if len(shares) and (shares == shares[0]).all():
        # Buffered output has shown one block so far, so start-up is timed with the steps.
        return float(moved_s[0] / shares[0])
    return _at_full_share(moved_s, shares)


def _streamed(whole: Trace, sample_s: float) -> float:
    sizes = whole.column(channels.INPUT_BYTES)
    shares = whole.column(channels.INPUT_OFFSET) / np.where(sizes > 0, sizes, np.nan)
    end = _timed(whole, shares, sample_s)
    return _at_full_share(whole.ages_s[:end], shares[:end])


def _timed(whole: Trace, shares: Floats, sample_s: float) -> int:
    """How many readings a step is timed over."""
    enough = ((whole.ages_s >= sample_s) & (shares >= _TIMED_SHARE)).nonzero()[0]
    return int(enough[0]) + 1 if len(enough) else len(whole)


def _at_full_share(ages_s: Floats, shares: Floats) -> float:
    """The age at which the share would be whole; NaN until it has been seen to rise."""
    first = last = (0.0, np.inf)
    for age_s, share in zip(ages_s.tolist(), shares.tolist(), strict=True):
        if 0 < share < last[1]:
            # Where it fell, the count started again.
            first = last = age_s, share
        elif share > last[1]:
            last = age_s, share
    if first is last:
        return np.nan
    slowness = (last[0] - first[0]) / (last[1] - first[1])
    return float(last[0] + max(1 - last[1], 0) * slowness)


def _total(parts: list[Trace], counter: str, sample_s: float) -> float:
    totals = [
        float(np.interp(sample_s, part.ages_s, part.column(counter)))
        for part in parts
        if part.ages_s[0] <= sample_s
    ]
    return sum(totals) if totals else np.nan


def _gauge(parts: list[Trace], gauge: str, sample_s: float) -> float:
    """The most that any part showed, up to its first reading after the sample."""
    seen = [part.column(gauge)[: part.ages_s.searchsorted(sample_s) + 1] for part in parts]
    return float(np.fmax.reduce(np.concatenate(seen), initial=0.0))
