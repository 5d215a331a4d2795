"""Places a running job along its program's earlier runs, from one window.

A curve is what the runs of one input showed of some stats at each hundredth of their length. Each
input has a close curve, for a job that repeats it, and a loose one of the stats that carry over to
another input. Each step of each curve is weighed by how well the window matches it. A stat that
was steady between the earlier runs counts for more.
"""

import numpy as np
from msgspec import Struct

from lastlap.forecast.sources.lastphase.window_stats import WindowStats
from lastlap.forecast.trace import Floats, Singles

STEPS = 100
SHARES = (np.arange(STEPS) + 0.5) / STEPS
CHANCE = "chance by earlier runs"
#: What `ReferenceCurves.place` gives.
PLACING = ("share done", "share done near the end", CHANCE, "familiarity")

# Student's t, so that one stat far off cannot outvote the rest.
_FREEDOM = 3.0
# A close curve is harder to match than a loose one; it is forgiven this much for each stat.
_ALLOWANCE = 1.0
_CHUNK = 32
_ONE = 2048
_MOMENTS = np.stack([SHARES, SHARES**8], axis=1)


def packed(table: Floats) -> bytes:
    """Values from 0 to 32 in 16-bit fixed point, since a controller may hold hundreds of these."""
    return np.clip(np.round(table * _ONE), 0, 2**16 - 1).astype("<u2").tobytes()


def _unpacked(table: bytes) -> Singles:
    """In units of `1 / _ONE`."""
    return np.frombuffer(table, dtype="<u2").astype(np.float32).reshape(-1, STEPS)


class Curves(Struct, frozen=True, kw_only=True):
    """Curves of the same stats, each held as `log1p(value / unit)`. The tables are `packed`."""

    names: tuple[str, ...]
    units: tuple[float, ...]
    #: How much each stat counts.
    votes: tuple[float, ...]
    #: By stat and step, how far a run may be from a curve.
    spreads: bytes
    #: By curve, stat and step.
    levels: bytes
    #: By curve and step, the share of runs that were in their last phase.
    endings: bytes

    def __post_init__(self) -> None:
        spreads, count = _unpacked(self.spreads), len(_unpacked(self.endings))
        sizes = {len(self.names), len(self.units), len(self.votes), len(spreads)}
        if len(sizes) > 1 or not self.levels or len(self.levels) != count * len(self.spreads):
            raise ValueError("the reference curves' tables do not match their names")
        if not (spreads.all() and min(self.units) > 0 and all(0 < v < 100 for v in self.votes)):
            raise ValueError("the reference curves' spreads, units or votes are out of range")

    def misfits(self, stats: WindowStats, allowance: float = 0.0) -> Singles:
        """How badly each window matches, indexed by window, curve and step."""
        levels = _unpacked(self.levels).reshape(-1, len(self.names), STEPS)
        closeness = (1 / _FREEDOM) / np.square(_unpacked(self.spreads))
        seen = (_ONE * np.log1p(stats.named(self.names) / self.units)).astype(np.float32)
        known = np.isfinite(seen)
        votes = known * np.array(self.votes, dtype=np.float32)
        seen[~known] = 0
        costs = np.empty((len(seen), len(levels), STEPS), dtype=np.float32)
        for rows in (slice(at, at + _CHUNK) for at in range(0, len(seen), _CHUNK)):
            each = seen[rows, None, :, None] - levels
            each *= each
            each *= closeness
            each += 1
            costs[rows] = (votes[rows, None, None] @ np.log(each, out=each))[:, :, 0]
        costs *= (_FREEDOM + 1) / 2
        if allowance:
            costs -= allowance * np.minimum(votes, 1).sum(axis=1)[:, None, None]
        return costs


class ReferenceCurves(Struct, frozen=True, kw_only=True):
    """A program's earlier runs."""

    close: Curves
    loose: Curves
    #: The input that brings no work, such as a reference genome; below zero for a long start-up.
    fixed_bytes: float = 0.0

    def place(self, stats: WindowStats) -> Floats:
        """Indexed by window and `PLACING`."""
        stats = stats.less_input(self.fixed_bytes)
        close = self.close.misfits(stats, _ALLOWANCE)
        misfits = np.concatenate([close, self.loose.misfits(stats)], axis=1, dtype=np.float64)
        weights = np.exp(misfits.min(axis=(1, 2), keepdims=True) - misfits)
        weights /= weights.sum(axis=(1, 2), keepdims=True)
        endings = _unpacked(self.close.endings + self.loose.endings)
        placing = np.empty((len(weights), len(PLACING)))
        placing[:, :2] = weights.sum(axis=1) @ _MOMENTS
        # The root spreads out the small chances, among which the line between yes and no lies.
        placing[:, 2] = np.sqrt((weights * endings).sum(axis=(1, 2)) / _ONE)
        placing[:, 3] = weights[:, : close.shape[1]].sum(axis=(1, 2))
        return placing
