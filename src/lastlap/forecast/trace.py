"""A job's readings as arrays: the one form that training and serving both compute features from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lastlap.core.channels import GAUGES, WHOLE_JOB
from lastlap.core.series import Series

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Trace:
    """Readings in rising order of age, unevenly spaced where the node cruised. Missing is NaN."""

    channels: tuple[str, ...]
    ages_s: Floats
    #: One row for each reading, one column for each channel.
    values: Floats

    @staticmethod
    def of(series: Series) -> "Trace":
        values = np.array(series.rows, dtype=np.float64)
        return Trace(
            series.channels,
            np.array(series.ages_s, dtype=np.float64),
            values.reshape(len(series.ages_s), len(series.channels)),
        )

    def __len__(self) -> int:
        return len(self.ages_s)

    def column(self, channel: str) -> Floats:
        """One channel's readings; all NaN if it was not measured."""
        if channel not in self.channels:
            return np.full(len(self), np.nan)
        return self.values[:, self.channels.index(channel)]

    def latest(self, channel: str) -> float | None:
        """The newest value that was measured."""
        column = self.column(channel)
        known = column[~np.isnan(column)]
        return float(known[-1]) if len(known) else None

    def until(self, age_s: float) -> "Trace":
        """What was known at that age."""
        count = int(np.searchsorted(self.ages_s, age_s, side="right"))
        return Trace(self.channels, self.ages_s[:count], self.values[:count])

    def series(self, name: str) -> Series:
        rows = tuple(tuple(None if v != v else v for v in row) for row in self.values.tolist())
        return Series(name, self.channels, tuple(self.ages_s.tolist()), rows)


def summed(parts: Sequence[Trace]) -> Trace:
    """The whole job from its nodes or ranks, at the ages of the part that was read last.

    A part that has left keeps its totals. A channel that some part lacks is missing, unless it
    describes the whole job anyway.
    """
    parts = [part for part in parts if len(part)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    ages_s = max(parts, key=lambda part: part.ages_s[-1]).ages_s
    channels = tuple(dict.fromkeys(name for part in parts for name in part.channels))
    values = np.empty((len(ages_s), len(channels)))
    for index, channel in enumerate(channels):
        columns = [_resampled(part, channel, ages_s) for part in parts]
        values[:, index] = (np.fmax if channel in WHOLE_JOB else np.add).reduce(columns)
    return Trace(channels, ages_s, values)


def _resampled(part: Trace, channel: str, ages_s: Floats) -> Floats:
    column = part.column(channel)
    if channel in GAUGES:
        held = np.searchsorted(part.ages_s, ages_s, side="right") - 1
        return np.where(held >= 0, column[held], np.nan if channel in WHOLE_JOB else 0.0)
    return np.asarray(np.interp(ages_s, part.ages_s, column, left=0.0), dtype=np.float64)
