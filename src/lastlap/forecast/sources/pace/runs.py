"""What pace keeps of each finished run, and which runs a job may be compared with."""

from collections import OrderedDict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lastlap.core import channels as ch
from lastlap.forecast.activity import Lulls, longest_lulls
from lastlap.forecast.likelihood import SHARES
from lastlap.forecast.trace import Floats, Singles, Trace

#: The shares of a run at which its work is kept.
STAGES: Floats = np.linspace(0, 1, 49)
#: A late stage that still comes before most programs' wrap-up, and the stages leading up to it.
STEADY_AT = int(0.88 * len(STAGES))
LATE = slice(len(STAGES) // 2, STEADY_AT + 1)
#: Elapsed time, treated as one more kind of work.
AGE = "age"
#: The share of its input that the job has read.
OFFSET_SHARE = "offset-share"

FEWEST_RUNS = 2
#: This many finished tasks of a job's own array make its user's other runs beside the point.
_FEWEST_TASKS = 3
_MOST_ARRAYS = 256
RUNS_PER_USER = 24
USERS_PER_APP = 32
MOST_RUNS = 20_000
MOST_CHANNELS = 24
#: A run with fewer readings has no shape to learn from.
FEWEST_READINGS = 3

# The first two repeat other counters; the rest follow the machine's load as much as the job.
_UNUSED = {
    ch.CPU_CLOCK,
    ch.MINOR_FAULTS,
    ch.MAJOR_FAULTS,
    ch.SYSTEM_CLOCK,
    ch.CONTEXT_SWITCHES,
    ch.CPU_MIGRATIONS,
}
_PEAKS = (ch.RSS_BYTES, ch.INPUT_BYTES, ch.SIZE_HINT, ch.PROGRESS, ch.EPOCHS)
_LACKING = np.full((1, len(STAGES)), np.nan, dtype=np.float32)


def work_of(trace: Trace) -> tuple[tuple[str, ...], Floats]:
    """The kinds of work, age first, and how much of each was done by each reading.

    All of them only rise.
    """
    names, columns = _counted(trace.channels)
    rows = np.empty((len(trace.channels) + 2, len(trace)))
    rows[:-2], rows[-2], rows[-1] = trace.values.T, trace.ages_s, np.nan
    rows = rows.take(columns, axis=0)
    size, peaked = rows[names.index(ch.INPUT_BYTES)], names.index(OFFSET_SHARE) + 1
    rows[peaked - 1] /= np.where(size > 0, size, np.nan)
    peaks = np.fmax.accumulate(rows, axis=1)
    newest = [*peaks[:peaked, -1].tolist(), *rows[peaked:, -1].tolist()]
    kept = [place for place, value in enumerate(newest) if value == value][:MOST_CHANNELS]
    return tuple(names[place] for place in kept), np.fmax(peaks.take(kept, axis=0), 0.0)


@lru_cache(maxsize=64)
def _counted(channels: tuple[str, ...]) -> tuple[tuple[str, ...], NDArray[np.intp]]:
    """The names of all kinds of work, and their places: the age's is -2, and an absent one's -1."""
    counters = [name for name in channels if name not in ch.GAUGES and name not in _UNUSED]
    read = (*_PEAKS, ch.INPUT_OFFSET, *counters)
    places = [-2, *(channels.index(name) if name in channels else -1 for name in read)]
    return (AGE, *_PEAKS, OFFSET_SHARE, *counters), np.array(places)


def work_at(ages_s: Floats, work: Floats, moments_s: Floats) -> Floats:
    """Interpolates each row between readings, and from nothing at age zero."""
    if ages_s[0] > 0:
        ages_s = np.concatenate([[0.0], ages_s])
        work = np.concatenate([np.zeros((len(work), 1)), work], axis=1)
    part, before = np.modf(np.interp(moments_s, ages_s, np.arange(len(ages_s))))
    places = before.astype(np.intp)
    low, high = work.take(places, axis=1), work.take(places + 1, axis=1, mode="clip")
    return np.asarray(low + part * (high - low))


def interpolation(shares: Floats) -> Floats:
    """The matrix that takes values at `STAGES` to values at those shares."""
    return np.array([np.interp(shares, STAGES, row) for row in np.eye(len(STAGES))])


_TO_SHARES = interpolation(SHARES).astype(np.float32)


def at_shares(values: Floats | Singles) -> Singles:
    """With the last axis taken from `STAGES` to `SHARES`."""
    rows = values.reshape(-1, len(STAGES)).astype(np.float32, copy=False)
    return (rows @ _TO_SHARES).reshape(*values.shape[:-1], len(SHARES))


def mean_of_runs(values: Any) -> Any:
    """Over the first axis. On arrays this small, `mean` takes three times as long."""
    return np.add.reduce(values) / len(values)


def steady_work(curves: Floats) -> Floats:
    """Each run's work in each channel, less a last burst that would drown all before it."""
    steady = curves[:, :, STEADY_AT]
    if steady.min() > 0:
        return steady
    return np.where((steady > 0).all(axis=0), steady, curves.max(axis=2))


@dataclass(frozen=True, eq=False, slots=True)
class PaceRun:
    """A run that ended by itself, reduced to a few kilobytes."""

    #: The kinds of work, and each of them at each of `STAGES`.
    names: tuple[str, ...]
    curves: Singles
    lulls: Lulls

    @property
    def length_s(self) -> float:
        return float(self.curves[self.names.index(AGE), -1])

    @staticmethod
    def of(trace: Trace) -> "PaceRun | None":
        """Summarises a trace whose last reading is the run's end, unless it is too short."""
        if len(trace) < FEWEST_READINGS or trace.ages_s[-1] <= 0:
            return None
        names, work = work_of(trace)
        curves = work_at(trace.ages_s, work, STAGES * trace.ages_s[-1])
        return PaceRun.packed(dict(zip(names, curves, strict=True)), longest_lulls(trace))

    @staticmethod
    def packed(work: Mapping[str, Floats | Singles], lulls: Lulls) -> "PaceRun":
        return PaceRun(_shared(tuple(work)), np.array([*work.values()], dtype=np.float32), lulls)


def curves_of(runs: Sequence[PaceRun], names: tuple[str, ...]) -> Floats:
    """Indexed by run, name and stage; NaN where a run lacks that kind of work."""
    places = _places(names, tuple([run.names for run in runs]))
    rows = np.concatenate([*(run.curves for run in runs), _LACKING])
    return rows.take(places, axis=0).astype(np.float64)


@lru_cache(maxsize=1024)
def _places(names: tuple[str, ...], kinds: tuple[tuple[str, ...], ...]) -> NDArray[np.intp]:
    """By run and name, the place among all the runs' curves; -1 where it lacks that kind."""
    starts = accumulate(map(len, kinds), initial=0)
    return np.array(
        [
            [start + own.index(name) if name in own else -1 for name in names]
            for own, start in zip(kinds, starts, strict=False)
        ]
    )


@lru_cache(maxsize=256)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """One copy for all the runs that have equal names."""
    return names


class PaceRuns:
    """The newest runs of each program, kept apart by user and bounded in number."""

    def __init__(self) -> None:
        self._apps: OrderedDict[str, OrderedDict[str, deque[PaceRun]]] = OrderedDict()
        self._count = 0
        self._arrays: OrderedDict[tuple[str, str, str | None], deque[PaceRun]] = OrderedDict()

    def learn(self, app: str, user: str, run: PaceRun, array: str | None = None) -> None:
        if array:
            self._arrays.setdefault((app, user, array), deque(maxlen=RUNS_PER_USER)).append(run)
            self._arrays.move_to_end((app, user, array))
            if len(self._arrays) > _MOST_ARRAYS:
                self._arrays.popitem(last=False)
        users = self._apps.setdefault(app, OrderedDict())
        own = users.setdefault(user, deque(maxlen=RUNS_PER_USER))
        self._count += len(own) < RUNS_PER_USER
        own.append(run)
        users.move_to_end(user)
        self._apps.move_to_end(app)
        if len(users) > USERS_PER_APP:
            self._forget_a_user(app)
        while self._count > MOST_RUNS:
            self._forget_a_user(next(iter(self._apps)))

    def comparable(self, app: str, user: str, scripted: bool = False) -> list[PaceRun]:
        """The user's own runs; until there are two, also a few of each other user's.

        So nobody's runs affect a user who has a record of their own. A script's name says
        nothing about another user's script of that name.
        """
        users = self._apps.get(app, OrderedDict())
        own = list(users.get(user, ()))
        if len(own) >= FEWEST_RUNS or scripted:
            return own
        others = [run for name, runs in users.items() if name != user for run in list(runs)[-4:]]
        return others[-RUNS_PER_USER:] + own

    def of_array(self, app: str, user: str, array: str | None) -> list[PaceRun]:
        """The finished tasks of an array; none until they are enough to go by alone."""
        tasks = self._arrays.get((app, user, array), ())
        return list(tasks) if len(tasks) >= _FEWEST_TASKS else []

    def counts(self) -> dict[str, int]:
        return {app: sum(map(len, users.values())) for app, users in self._apps.items()}

    def _forget_a_user(self, app: str) -> None:
        self._count -= len(self._apps[app].popitem(last=False)[1])
        if not self._apps[app]:
            del self._apps[app]
