"""The thirteen variables of an equation, read from a fixed start of the run."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lastlap.core import channels, mica
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.trace import Trace

SIZE = "size"
PERF = (channels.CPU_CLOCK, channels.TASK_CLOCK, channels.PAGE_FAULTS, channels.CONTEXT_SWITCHES)
VARIABLES = (*mica.METRICS, *PERF, SIZE)

#: What the size counts: the owner's hint, bytes of input, or nothing since neither is known.
Unit = Literal["hint", "bytes", "none"]


@dataclass(frozen=True)
class Sample:
    unit: Unit
    #: By variable; one that was not measured is left out.
    values: dict[str, float]


def sample_of(evidence: Evidence, sample_s: float) -> Sample | None:
    """`None` until the job is `sample_s` old. Later readings change nothing."""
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
    return Sample(unit, {name: value for name, value in values.items() if 0 <= value < 1e30})


def age_of(evidence: Evidence) -> float:
    return max((float(part.ages_s[-1]) for part in evidence.parts if len(part)), default=0.0)


def _total(parts: list[Trace], counter: str, sample_s: float) -> float:
    totals = [
        float(np.interp(sample_s, part.ages_s, part.column(counter)))
        for part in parts
        if part.ages_s[0] <= sample_s
    ]
    return sum(totals) if totals else np.nan


def _gauge(parts: list[Trace], gauge: str, sample_s: float) -> float:
    """The most that any part showed, up to its first reading after the sample."""
    seen = [part.column(gauge)[: np.searchsorted(part.ages_s, sample_s) + 1] for part in parts]
    return float(np.fmax.reduce(np.concatenate(seen), initial=0.0))
