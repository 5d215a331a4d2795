"""Places a running job along its application's earlier runs, from one window.

Totals, gauges and rates are called marks, and a course is what runs showed of them at each
hundredth of their length. The yardstick has a close course for each known input, and a loose one,
mostly of work per input byte, for any other. Each step of each course is weighed by how well the
window matches it. A mark that was steady between the earlier runs counts for more.
"""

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
PLACING = ("share done", "share done near the end", "chance by earlier runs", "familiarity")

AGE = "age"
#: Suffixes of a channel's name: its mean rate over the job's life, its rate in the window, and the
#: total that a whole life at that rate would give, which a faster machine leaves unchanged.
MEAN, RATE, PACE = ":mean", ":rate", ":pace"
#: Suffixes that divide a mark by the job's size.
PER_SIZE = {":per-byte": ch.INPUT_BYTES, ":per-hint": ch.SIZE_HINT}

# Student's t, so that one mark far off cannot outvote the rest.
_FREEDOM = 3.0
# Marks are far from independent, so their joint evidence is discounted.
_TEMPER = 0.5
# Another size means another input, whatever the other marks say.
_SIZE_VOTES = 4.0
# A close course is harder to match than the loose one; it is forgiven this much for each mark.
_ALLOWANCE = 1.5
_CHUNK = 64


def marks(windows: Windows, names: tuple[str, ...]) -> Floats:
    """Indexed by window and mark."""
    return np.maximum(np.stack([_mark(windows, name) for name in names], axis=1), 0)


def _mark(windows: Windows, name: str) -> Floats:
    ages_s = windows.ages_s
    base, colon, suffix = name.rpartition(":")
    if (form := colon + suffix) in PER_SIZE:
        size = windows.column(PER_SIZE[form])[:, -1]
        return _mark(windows, base) / np.where(size > 0, size, np.nan)
    if form not in (MEAN, RATE, PACE):
        return ages_s[:, -1] if name == AGE else windows.column(name)[:, -1]
    readings = windows.column(base)
    if form == MEAN:
        return readings[:, -1] / ages_s[:, -1]
    rate = (readings[:, -1] - readings[:, 0]) / (ages_s[:, -1] - ages_s[:, 0])
    return rate * ages_s[:, -1] if form == PACE else rate


class Courses(Struct, frozen=True, kw_only=True):
    """Courses of the same marks, each held as `log1p(value / unit)`."""

    names: tuple[str, ...]
    units: tuple[float, ...]
    #: Little-endian floats by table, mark and step: the spread around a course, then the courses.
    tables: bytes

    def __post_init__(self) -> None:
        count, rest = divmod(len(self.tables), 4 * STEPS * max(len(self.names), 1))
        if rest or count < 2 or not self.names or len(self.units) != len(self.names):
            raise ValueError("a yardstick's tables do not match its marks")

    def misfits(self, windows: Windows, allowance: float = 0.0) -> Singles:
        """How badly each window matches, indexed by window, course and step."""
        tables = np.frombuffer(self.tables, dtype="<f4").reshape(-1, len(self.names), STEPS)
        seen = np.log1p(marks(windows, self.names) / self.units).astype(np.float32)
        known = np.isfinite(seen)
        votes = known * [_SIZE_VOTES if name in PER_SIZE.values() else 1.0 for name in self.names]
        votes = votes.astype(np.float32)[:, None, None, :]
        seen = np.where(known, seen, np.float32(0))[:, None, :, None]
        closeness = 1 / (_FREEDOM * tables[0] ** 2)
        costs = np.empty((len(seen), len(tables) - 1, STEPS), dtype=np.float32)
        for rows in (slice(at, at + _CHUNK) for at in range(0, len(seen), _CHUNK)):
            each = np.log(1 + (seen[rows] - tables[1:]) ** 2 * closeness)
            costs[rows] = (votes[rows] @ each)[:, :, 0]
        forgiven = allowance * known.sum(axis=1)[:, None, None]
        return np.asarray((_FREEDOM + 1) / 2 * costs - forgiven, dtype=np.float32)


class Yardstick(Struct, frozen=True, kw_only=True):
    """An application's earlier runs."""

    known: Courses
    other: Courses
    #: The share of runs that were in their last phase, at each step.
    ending: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.ending) != STEPS:
            raise ValueError(f"a yardstick has {STEPS} steps")

    def place(self, windows: Windows) -> Floats:
        """Indexed by window and `PLACING`."""
        both = [self.other.misfits(windows), self.known.misfits(windows, _ALLOWANCE)]
        misfits = np.concatenate(both, axis=1, dtype=np.float64)
        weights = np.exp(_TEMPER * (misfits.min(axis=(1, 2), keepdims=True) - misfits))
        weights /= weights.sum(axis=(1, 2), keepdims=True)
        steps, familiarity = weights.sum(axis=1), 1 - weights[:, 0].sum(axis=1)
        return np.stack([steps @ SHARES, steps @ SHARES**8, steps @ self.ending, familiarity], 1)
