"""Places a running job along its application's earlier runs, from one window.

The yardstick holds what those runs showed at each hundredth of their length: totals, gauges and
rates, which are called marks. It has a course for each known input, and a line through them on
which any other input lies at some unknown size. Bayes' rule over course, size and share done then
says how far the job has come. A mark that was steady between runs counts for more.
"""

from functools import cached_property

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from lastlap.core import channels as ch
from lastlap.forecast.lastphase.windows import Windows
from lastlap.forecast.trace import Floats

Singles = NDArray[np.float32]

STEPS = 100
SHARES = (np.arange(STEPS) + 0.5) / STEPS
#: What `Yardstick.place` gives.
PLACING = ("share done", "share done near the end", "chance by earlier runs", "doubt of share")

AGE = "age"
OFFSET_SHARE = "offset-share"
#: Suffixes of a counter's name: its mean rate over the job's life, its rate in the window, and the
#: total that a whole life at that rate would give, which a faster machine leaves unchanged.
MEAN, RATE, PACE = ":mean", ":rate", ":pace"

# Student's t, so that one mark far off cannot outvote the rest.
_FREEDOM = 3.0
# Marks are far from independent, so their joint evidence is discounted.
_TEMPER = 0.5
#: The spread of an unknown input's size, as the logarithm of its run time.
_SIZE_SPREAD = 0.7
_CHUNK = 64


def marks(windows: Windows, names: tuple[str, ...]) -> Floats:
    """Indexed by window and mark."""
    return np.maximum(np.stack([_mark(windows, name) for name in names], axis=1), 0)


def _mark(windows: Windows, name: str) -> Floats:
    if name == AGE:
        return windows.ages_s[:, -1]
    if name == OFFSET_SHARE:
        size = windows.column(ch.INPUT_BYTES)[:, -1]
        return windows.column(ch.INPUT_OFFSET)[:, -1] / np.where(size > 0, size, np.nan)
    channel, colon, form = name.rpartition(":")
    if colon + form not in (MEAN, RATE, PACE):
        return windows.column(name)[:, -1]
    readings, ages_s = windows.column(channel), windows.ages_s
    if name.endswith(MEAN):
        return readings[:, -1] / ages_s[:, -1]
    rate = (readings[:, -1] - readings[:, 0]) / (ages_s[:, -1] - ages_s[:, 0])
    return rate * ages_s[:, -1] if name.endswith(PACE) else rate


class Yardstick(Struct, frozen=True, kw_only=True, dict=True):
    """An application's earlier runs. Marks are held as `log1p(value / unit)`."""

    names: tuple[str, ...]
    units: tuple[float, ...]
    #: The share of runs that were in their last phase, at each step.
    ending: tuple[float, ...]
    #: Little-endian floats by table, mark and step. The tables are the spread around a course,
    #: then the line's centre, slope and spread, then the courses.
    tables: bytes

    def __post_init__(self) -> None:
        count, rest = divmod(len(self.tables), 4 * STEPS * max(len(self.names), 1))
        if rest or count < 5 or len(self.units) != len(self.names) or len(self.ending) != STEPS:
            raise ValueError("a yardstick's tables do not match its marks")

    @cached_property
    def _tables(self) -> Singles:
        return np.frombuffer(self.tables, dtype="<f4").reshape(-1, len(self.names), STEPS)

    def place(self, windows: Windows) -> Floats:
        """Indexed by window and `PLACING`."""
        seen = np.log1p(marks(windows, self.names) / self.units).astype(np.float32)
        chunks = [self._belief(seen[at : at + _CHUNK]) for at in range(0, len(seen), _CHUNK)]
        belief = np.concatenate([np.empty((0, STEPS)), *chunks])
        share = belief @ SHARES
        doubt = np.sqrt(np.maximum(belief @ SHARES**2 - share**2, 0))
        return np.stack([share, belief @ SHARES**8, belief @ self.ending, doubt], axis=1)

    def _belief(self, seen: Singles) -> Floats:
        """The chance of each step, for each window."""
        within, centre, slope, across = self._tables[:4]
        courses = self._tables[4:]
        known = np.isfinite(seen).astype(np.float32)[:, :, None]
        seen = np.where(known > 0, seen[:, :, None], np.float32(0))
        fits = [_fit(seen - course, within, known) - np.log(len(courses)) for course in courses]

        off, weight = seen - centre, known / across**2
        trust = weight
        for _ in range(3):
            firmness = (trust * slope**2).sum(axis=1) + _SIZE_SPREAD**-2
            size = (trust * slope * off).sum(axis=1) / firmness
            left = off - slope * size[:, None]
            trust = weight * (_FREEDOM + 1) / (_FREEDOM + weight * left**2)
        unlikely = (size / _SIZE_SPREAD) ** 2 + np.log(firmness * _SIZE_SPREAD**2)
        fits.append(_fit(left, across, known) - _TEMPER * unlikely / 2)

        fit = np.stack(fits).astype(np.float64)
        belief = np.exp(fit - fit.max(axis=(0, 2), keepdims=True)).sum(axis=0)
        return np.asarray(belief / belief.sum(axis=1, keepdims=True))


def _fit(off: Singles, spread: Singles, known: Singles) -> Singles:
    """The tempered log-likelihood of each step, for each window."""
    cost = (_FREEDOM + 1) / 2 * np.log(1 + (off / spread) ** 2 / _FREEDOM) + np.log(spread)
    return np.asarray(-_TEMPER * (known.transpose(0, 2, 1) @ cost)[:, 0], dtype=np.float32)
