"""Finds where a finished run's last phase began, by the rule of the AWTY paper's section 3.3."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lastlap.core.channels import GAUGES, WHOLE_JOB
from lastlap.core.errors import LastlapError
from lastlap.core.profiles import Profile
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.trace import Floats

Origin = Literal["change", "fallback"]

# Min-max scaling would blow a steady channel's jitter up to the size of a real change. So a
# channel's range counts as at least a share of its peak and, for a counter, some events a sample.
_LEAST_RANGE_OF_PEAK = 0.25
_LEAST_RANGE_EVENTS = 20.0
# A run without phases still has a largest distance. A change must also reach this many channel
# ranges, and lie this many median deviations above the median distance.
_LEAST_DISTANCE = 0.25
_LEAST_DEVIATIONS = 6.0


@dataclass(frozen=True)
class LabelSettings:
    """The paper's values, and a threshold, which it leaves open."""

    past: int = 5
    future: int = 3
    #: The shares of the run between which the last phase may begin.
    earliest: float = 0.90
    latest: float = 0.99
    #: The share of the run's largest distance that makes a phase change.
    threshold: float = 0.5

    def __post_init__(self) -> None:
        if min(self.past, self.future) < 1:
            raise LastlapError("a label's past and future windows need at least one sample")
        if not 0 < self.earliest < self.latest <= 1:
            raise LastlapError("a last phase's bounds must keep 0 < earliest < latest <= 1")
        if not 0 < self.threshold <= 1:
            raise LastlapError("a phase change's threshold must be above 0 and at most 1")


@dataclass(frozen=True)
class LastPhaseLabel:
    """The age at which the last phase began, and the rule that said so."""

    start_s: float
    origin: Origin


PAPER_LABELS = LabelSettings()


def last_phase(profile: Profile, settings: LabelSettings = PAPER_LABELS) -> LastPhaseLabel:
    """The last phase change within the bounds, or else the earlier bound."""
    earliest_s = settings.earliest * profile.duration_s
    latest_s = settings.latest * profile.duration_s
    within = [age_s for age_s in phase_changes(profile, settings) if earliest_s <= age_s < latest_s]
    return (
        LastPhaseLabel(within[-1], "change") if within else LastPhaseLabel(earliest_s, "fallback")
    )


def phase_changes(profile: Profile, settings: LabelSettings = PAPER_LABELS) -> list[float]:
    """The ages at which the Manhattan distance between past and future samples peaks."""
    starts_s, samples = scaled_samples(profile)[1:]
    past, future = settings.past, settings.future
    if len(samples) < past + future:
        return []
    spans = sliding_window_view(samples, past + future, axis=0)
    distances = np.abs(spans[..., :past].mean(axis=2) - spans[..., past:].mean(axis=2)).sum(axis=1)
    median = np.median(distances)
    noise = median + _LEAST_DEVIATIONS * np.median(np.abs(distances - median))
    bar = max(settings.threshold * distances.max(), noise, _LEAST_DISTANCE)
    # One step raises the distance at several neighbouring points; it happened at the highest.
    around = sliding_window_view(np.pad(distances, future), 2 * future + 1)
    peaks = (distances >= bar) & (around.argmax(axis=1) == future)
    return [float(age_s) for age_s in starts_s[np.flatnonzero(peaks) + past]]


def scaled_samples(profile: Profile) -> tuple[list[str], Floats, Floats]:
    """The measured channels, each sample's starting age, and its values scaled to 0..1."""
    trace = Evidence.of(profile).whole
    spans_s = np.diff(trace.ages_s)
    # The sample cut short by the exit shows only the process being torn down.
    count = len(spans_s) - int(len(spans_s) > 0 and spans_s[-1] < 0.99 * profile.period_s)
    names, columns = [], []
    for channel in trace.channels:
        readings = trace.column(channel)
        if channel in GAUGES:
            # The last reading is of a process that has gone.
            values, least = np.append(readings[1:-1], np.nan)[:count], 0.0
        else:
            values = (np.diff(readings) / spans_s)[:count]
            least = _LEAST_RANGE_EVENTS / profile.period_s
        known = np.flatnonzero(np.isfinite(values))
        if channel in WHOLE_JOB or not len(known):
            continue
        values = np.interp(np.arange(count), known, values[known])
        extent = max(np.ptp(values), _LEAST_RANGE_OF_PEAK * np.abs(values).max(), least)
        names.append(channel)
        columns.append((values - values.min()) / (extent or 1.0))
    return names, trace.ages_s[:count], np.array(columns).reshape(len(names), count).T
