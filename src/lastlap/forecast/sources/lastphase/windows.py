"""Cuts windows of six consecutive readings from a job's nodes, by a multi-node strategy.

A window also sums up the job's recent past. Every feature is computed from one window, and a
window holds nothing later than its moment.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from lastlap.core.channels import WHOLE_JOB, WINDOW_SAMPLES
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.trace import Floats, Trace

Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]
Rows = Ints | Bools | slice

#: Aggregate then predict, predict then aggregate, and select then predict.
Strategy = Literal["aggregate", "vote", "select"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)

#: How sharply each of a window's recent totals favours the present: growth at a share `s` of the
#: job's age counts in proportion to `s ** power`. They look back about 1/3, 1/7 and 1/20 of it.
POWERS = (1, 5, 18)

_POWERS = np.array(POWERS, dtype=np.float64)
_FIRST = np.zeros(1, dtype=np.intp)
_BACK = np.arange(-WINDOW_SAMPLES, 1)
# Readings further apart than this many periods have a gap between them.
_LONGEST_STEP = 2.5
# A node is late once its newest window lags by a share of the job's age, within these bounds.
# The upper one lets nodes that cruise out of step with each other count together.
_LATE_SHARE, _LATE_LEAST_PERIODS, _LATE_MOST_S = 0.05, 10, 45.0


@dataclass(frozen=True, eq=False)
class Windows:
    """Windows of one job at several moments, or of several jobs."""

    channels: tuple[str, ...]
    #: Indexed by window and reading.
    ages_s: Floats
    #: Indexed by window, row and channel. The rows are the recent totals, then the readings.
    values: Floats
    #: The moment that each window speaks for. Under `vote` a moment has one for each node.
    owners: Ints

    def __len__(self) -> int:
        return len(self.owners)

    def take(self, rows: Rows) -> "Windows":
        return Windows(self.channels, self.ages_s[rows], self.values[rows], self.owners[rows])

    def only(self, channels: tuple[str, ...]) -> "Windows":
        """With just these channels; NaN for those that were not measured."""
        values = _columns(self.values, self.channels, channels)
        return Windows(channels, self.ages_s, values, self.owners)

    @property
    def readings(self) -> Floats:
        """Indexed by window, reading and channel."""
        return self.values[:, len(POWERS) :]

    @property
    def recents(self) -> Floats:
        """By window, power and channel, what a whole life at the recent rate would add up to."""
        return self.values[:, : len(POWERS)]

    def column(self, channel: str) -> Floats:
        """One channel, by window and reading; NaN if it was not measured."""
        if channel not in self.channels:
            return np.full(self.ages_s.shape, np.nan)
        return self.readings[:, :, self.channels.index(channel)]

    def recent(self, channel: str) -> Floats:
        """One channel of `recents`; NaN if it was not measured."""
        if channel not in self.channels:
            return np.full((len(self), len(POWERS)), np.nan)
        return self.recents[:, :, self.channels.index(channel)]

    @staticmethod
    def joined(many: Sequence["Windows"], channels: tuple[str, ...]) -> "Windows":
        """All their windows, each owned by the place in `many` that it came from."""
        return Windows(
            channels,
            np.concatenate([one.ages_s for one in many]),
            np.concatenate([_columns(one.values, one.channels, channels) for one in many]),
            np.repeat(np.arange(len(many)), [len(one) for one in many]),
        )


def window_ends(trace: Trace, period_s: float) -> Ints:
    """The readings that end a window."""
    gaps = np.zeros(len(trace), dtype=np.intp)
    np.cumsum(trace.ages_s[1:] - trace.ages_s[:-1] > _LONGEST_STEP * period_s, out=gaps[1:])
    unbroken: Bools = gaps[WINDOW_SAMPLES:] == gaps[:-WINDOW_SAMPLES]
    return unbroken.nonzero()[0] + WINDOW_SAMPLES


def windows_at(evidence: Evidence, moments_s: Floats, strategy: Strategy) -> Windows:
    """Each node's newest window at each moment, brought together by the strategy.

    Late nodes are left out, since their held totals would look like a job winding down. A moment
    at which under half of the job's nodes are on time has no window; `select` needs only one.
    Counts are scaled up to the whole job, so that it matters little how many nodes share it.
    """
    parts = evidence.parts or (Trace((), np.empty(0), np.empty((0, 0))),)
    if len(parts) == 1 and not evidence.silent_nodes:
        return _newest(parts[0], moments_s, evidence.period_s)
    nodes = [_newest(part, moments_s, evidence.period_s) for part in parts]
    channels = tuple(dict.fromkeys(name for part in parts for name in part.channels))
    owners = np.concatenate([node.owners for node in nodes])
    joined = Windows.joined(nodes, channels)
    count = len(parts) + evidence.silent_nodes
    scale = [1 if name in WHOLE_JOB else count for name in channels]
    windows = Windows(channels, joined.ages_s, joined.values * scale, owners)
    if strategy == "select":
        return windows.take(np.unique(owners, return_index=True)[1])
    on_time = np.bincount(owners, minlength=len(moments_s))
    windows = windows.take(2 * on_time[owners] >= count)
    return _averaged(windows) if strategy == "aggregate" else windows


def newest_windows(evidence: Evidence, strategy: Strategy) -> Windows:
    """`windows_at` the job's newest reading, with a short cut for the usual job."""
    parts = [part for part in evidence.parts if len(part)]
    if len(evidence.parts) == len(parts) == 1 and not evidence.silent_nodes:
        trace = parts[0]
        ages_s = trace.ages_s[-len(_BACK) :]
        steps_s = (ages_s[1:] - ages_s[:-1]).tolist()
        if len(steps_s) == WINDOW_SAMPLES and max(steps_s) <= _LONGEST_STEP * evidence.period_s:
            values = np.concatenate([_recent_by_last(trace), trace.values[-len(_BACK) :]])
            return Windows(trace.channels, ages_s[None], values[None], _FIRST)
    moments_s = np.array([max(part.ages_s[-1] for part in parts)] if parts else [])
    return windows_at(evidence, moments_s, strategy)


def voted(chances: Floats, owners: Ints, moments: int) -> Floats:
    """For each moment, the chance that a third of its windows reach; NaN if none answered."""
    answered = ~np.isnan(chances)
    chances, owners = chances[answered], owners[answered]
    counts = np.bincount(owners, minlength=moments)
    ranked = chances[np.lexsort((-chances, owners))]
    places = np.cumsum(counts) - counts + (counts - 1) // 3
    result = np.full(moments, np.nan)
    result[counts > 0] = ranked[places[counts > 0]]
    return result


def _newest(trace: Trace, moments_s: Floats, period_s: float) -> Windows:
    ends = window_ends(trace, period_s)
    ends_s = trace.ages_s[ends]
    newest = ends_s.searchsorted(moments_s, side="right") - 1
    owners = (newest >= 0).nonzero()[0]
    now_s = moments_s[owners]
    lag_s = np.maximum(
        np.minimum(_LATE_SHARE * now_s, _LATE_MOST_S), _LATE_LEAST_PERIODS * period_s
    )
    owners = owners[now_s - ends_s[newest[owners]] <= lag_s]
    rows = ends[newest[owners], None] + _BACK
    values = np.concatenate([_recent(trace, rows[:, -1]), trace.values[rows]], axis=1)
    return Windows(trace.channels, trace.ages_s[rows], values, owners)


def _recent(trace: Trace, ends: Ints) -> Floats:
    """Indexed by end, power and channel. Being integrals, they change little with thinning."""
    weights, growth = _steps(trace)
    sums = (weights[:, :, None] * growth[:, None]).cumsum(axis=0)[ends - 1]
    recent = sums / (trace.ages_s[ends, None] ** _POWERS)[:, :, None]
    return np.where(np.isnan(trace.values[ends, None]), np.nan, recent)


def _recent_by_last(trace: Trace) -> Floats:
    weights, growth = _steps(trace)
    recent = weights.T @ growth / (trace.ages_s[-1] ** _POWERS)[:, None]
    return np.where(np.isnan(trace.values[-1]), np.nan, recent)


def _steps(trace: Trace) -> tuple[Floats, Floats]:
    """From each reading to the next: its weight for each power, and each channel's growth."""
    ages_s = trace.ages_s[:, None]
    raised = ages_s ** (_POWERS + 1)
    growth = trace.values[1:] - trace.values[:-1]
    growth[np.isnan(growth)] = 0
    return (raised[1:] - raised[:-1]) / np.maximum(ages_s[1:] - ages_s[:-1], 1e-9), growth


def _averaged(windows: Windows) -> Windows:
    if not len(windows):
        return windows
    windows = windows.take(np.argsort(windows.owners, kind="stable"))
    owners, starts, counts = np.unique(windows.owners, return_index=True, return_counts=True)
    values = np.add.reduceat(windows.values, starts) / counts[:, None, None]
    shared = [channel in WHOLE_JOB for channel in windows.channels]
    values[:, :, shared] = np.fmax.reduceat(windows.values[:, :, shared], starts)
    ages_s = np.add.reduceat(windows.ages_s, starts) / counts[:, None]
    return Windows(windows.channels, ages_s, values, owners)


def _columns(values: Floats, have: tuple[str, ...], want: tuple[str, ...]) -> Floats:
    if have == want:
        return values
    places, lacking = _places(have, want)
    if lacking:
        values = np.concatenate([values, np.full((*values.shape[:2], 1), np.nan)], axis=2)
    return values.take(places, axis=2)


@lru_cache(maxsize=1024)
def _places(have: tuple[str, ...], want: tuple[str, ...]) -> tuple[Ints, bool]:
    places = [have.index(name) if name in have else -1 for name in want]
    return np.array(places, dtype=np.intp), -1 in places
