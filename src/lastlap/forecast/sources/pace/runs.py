"""What pace keeps of each finished run, and which runs a job may be compared with."""

from collections import OrderedDict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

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


def work_of(trace: Trace) -> tuple[tuple[str, ...], Floats]:
    """The kinds of work, age first, and how much of each was done by each reading.

    All of them only rise.
    """
    names, columns = _counted(trace.channels)
    size = trace.column(ch.INPUT_BYTES)
    first = [
        trace.ages_s,
        *(trace.column(name) for name in _PEAKS),
        trace.column(ch.INPUT_OFFSET) / np.where(size > 0, size, np.nan),
    ]
    rows = np.concatenate([first, trace.values.T[columns]])
    peaks = np.fmax.accumulate(rows, axis=1)
    newest = [*peaks[: len(first), -1].tolist(), *rows[len(first) :, -1].tolist()]
    kept = [place for place, value in enumerate(newest) if value == value][:MOST_CHANNELS]
    return tuple(names[place] for place in kept), np.fmax(peaks[kept], 0.0)


@lru_cache(maxsize=64)
def _counted(channels: tuple[str, ...]) -> tuple[tuple[str, ...], list[int]]:
    """The names of all kinds of work, and the places of the last of them among the channels."""
    counters = [name for name in channels if name not in ch.GAUGES and name not in _UNUSED]
    return (AGE, *_PEAKS, OFFSET_SHARE, *counters), [channels.index(name) for name in counters]


def work_at(ages_s: Floats, work: Floats, moments_s: Floats) -> Floats:
    """Interpolates each row between readings, and from nothing at age zero."""
    if ages_s[0] > 0:
        ages_s = np.concatenate([[0.0], ages_s])
        work = np.concatenate([np.zeros((len(work), 1)), work], axis=1)
    return np.array([np.interp(moments_s, ages_s, row) for row in work])


def interpolation(shares: Floats) -> Floats:
    """The matrix that takes values at `STAGES` to values at those shares."""
    return np.array([np.interp(shares, STAGES, row) for row in np.eye(len(STAGES))])


TO_SHARES = interpolation(SHARES)


def steady_work(curves: Floats) -> Floats:
    """Each run's work in each channel, less a last burst that would drown all before it."""
    steady = curves[:, :, STEADY_AT]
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
    curves = np.full((len(runs), len(names), len(STAGES)), np.nan)
    for table, run in zip(curves, runs, strict=True):
        wanted, held = _common(names, run.names)
        table[wanted] = run.curves[held]
    return curves


@lru_cache(maxsize=1024)
def _common(names: tuple[str, ...], others: tuple[str, ...]) -> tuple[Any, Any]:
    """The places in each of the names that both have."""
    if names == others:
        return slice(None), slice(None)
    both = [name for name in names if name in others]
    return tuple(np.array([[*map(one.index, both)] for one in (names, others)], dtype=np.intp))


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
