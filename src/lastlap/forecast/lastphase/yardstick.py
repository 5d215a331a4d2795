"""Places a running job along its application's earlier runs, from one window.

Totals, gauges and rates are called marks, and a course is what the runs of one input showed of
them at each hundredth of their length. Each input has a close course, for a job that repeats it,
and a loose one of the marks that carry over to another input. Each step of each course is weighed
by how well the window matches it. A mark that was steady between the earlier runs counts for more.
"""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from lastlap.core import channels as ch
from lastlap.forecast.lastphase.windows import POWERS, Windows
from lastlap.forecast.trace import Floats

Singles = NDArray[np.float32]

STEPS = 100
SHARES = (np.arange(STEPS) + 0.5) / STEPS
CHANCE = "chance by earlier runs"
#: What `Yardstick.place` gives.
PLACING = ("share done", "share done near the end", CHANCE, "familiarity")

AGE = "age"
#: Suffixes of a channel's name: its mean rate over the job's life, its rate in the window, and the
#: total that a whole life at that rate would give, which a faster machine leaves unchanged.
MEAN, RATE, PACE = ":mean", ":rate", ":pace"
#: Its recent totals, and each over the next longer one, which neither size nor speed changes.
RECENT = tuple(f":recent{power}" for power in POWERS)
SHAPE = tuple(f":shape{power}" for power in POWERS)
#: Suffixes that divide a mark by the job's size.
PER_SIZE = {":per-byte": ch.INPUT_BYTES, ":per-hint": ch.SIZE_HINT}
#: So few events mean nothing.
FEW_EVENTS = 3.0

# Student's t, so that one mark far off cannot outvote the rest.
_FREEDOM = 3.0
# A close course is harder to match than a loose one; it is forgiven this much for each mark.
_ALLOWANCE = 1.0
_CHUNK = 32
_ONE = 2048


def marks(windows: Windows, names: tuple[str, ...]) -> Floats:
    """Indexed by window and mark."""
    return np.maximum(np.stack([_mark(windows, name) for name in names], axis=1), 0)


def _mark(windows: Windows, name: str) -> Floats:
    ages_s = windows.ages_s
    base, colon, suffix = name.rpartition(":")
    if (form := colon + suffix) in PER_SIZE:
        size = windows.column(PER_SIZE[form])[:, -1]
        return _mark(windows, base) / np.where(size > 0, size, np.nan)
    if form in RECENT:
        return windows.recent(base)[:, RECENT.index(form)]
    if form in SHAPE:
        recent, place = windows.recent(base), SHAPE.index(form)
        longer = recent[:, place - 1] if place else windows.column(base)[:, -1]
        return recent[:, place] / (np.maximum(longer, 0) + FEW_EVENTS)
    if form not in (MEAN, RATE, PACE):
        return ages_s[:, -1] if name == AGE else windows.column(name)[:, -1]
    readings = windows.column(base)
    if form == MEAN:
        return readings[:, -1] / ages_s[:, -1]
    rate = (readings[:, -1] - readings[:, 0]) / (ages_s[:, -1] - ages_s[:, 0])
    return rate * ages_s[:, -1] if form == PACE else rate


def packed(table: Floats) -> bytes:
    """Values from 0 to 32 in 16-bit fixed point, since a controller may hold hundreds of these."""
    return np.clip(np.round(table * _ONE), 0, 2**16 - 1).astype("<u2").tobytes()


def _unpacked(table: bytes) -> Singles:
    return np.asarray(np.frombuffer(table, dtype="<u2").reshape(-1, STEPS) / np.float32(_ONE))


class Courses(Struct, frozen=True, kw_only=True):
    """Courses of the same marks, each held as `log1p(value / unit)`. The tables are `packed`."""

    names: tuple[str, ...]
    units: tuple[float, ...]
    #: How much each mark counts.
    votes: tuple[float, ...]
    #: By mark and step, how far a run may be from a course.
    spreads: bytes
    #: By course, mark and step.
    levels: bytes
    #: By course and step, the share of runs that were in their last phase.
    endings: bytes

    def __post_init__(self) -> None:
        spreads, count = _unpacked(self.spreads), len(_unpacked(self.endings))
        sizes = {len(self.names), len(self.units), len(self.votes), len(spreads)}
        if len(sizes) > 1 or not self.levels or len(self.levels) != count * len(self.spreads):
            raise ValueError("a yardstick's tables do not match its marks")
        if not (spreads.all() and min(self.units) > 0 and all(0 < v < 100 for v in self.votes)):
            raise ValueError("a yardstick's spreads, units or votes are out of range")

    def misfits(self, windows: Windows, allowance: float = 0.0) -> Singles:
        """How badly each window matches, indexed by window, course and step."""
        levels = _unpacked(self.levels).reshape(-1, len(self.names), STEPS)
        closeness = 1 / (_FREEDOM * _unpacked(self.spreads) ** 2)
        seen = np.log1p(marks(windows, self.names) / self.units).astype(np.float32)
        known = np.isfinite(seen)
        votes = (known * self.votes).astype(np.float32)
        seen = np.where(known, seen, np.float32(0))[:, None, :, None]
        costs = np.empty((len(seen), len(levels), STEPS), dtype=np.float32)
        for rows in (slice(at, at + _CHUNK) for at in range(0, len(seen), _CHUNK)):
            each = np.log(1 + (seen[rows] - levels) ** 2 * closeness)
            costs[rows] = (votes[rows, None, None] @ each)[:, :, 0]
        forgiven = allowance * np.minimum(votes, 1).sum(axis=1)[:, None, None]
        return np.asarray((_FREEDOM + 1) / 2 * costs - forgiven, dtype=np.float32)


class Yardstick(Struct, frozen=True, kw_only=True):
    """An application's earlier runs."""

    close: Courses
    loose: Courses

    def place(self, windows: Windows) -> Floats:
        """Indexed by window and `PLACING`."""
        close = self.close.misfits(windows, _ALLOWANCE)
        misfits = np.concatenate([close, self.loose.misfits(windows)], axis=1, dtype=np.float64)
        weights = np.exp(misfits.min(axis=(1, 2), keepdims=True) - misfits)
        weights /= weights.sum(axis=(1, 2), keepdims=True)
        steps, familiarity = weights.sum(axis=1), weights[:, : close.shape[1]].sum(axis=(1, 2))
        chance = (weights * _unpacked(self.close.endings + self.loose.endings)).sum(axis=(1, 2))
        # The root spreads out the small chances, among which the line between yes and no lies.
        return np.stack([steps @ SHARES, steps @ SHARES**8, np.sqrt(chance), familiarity], axis=1)
