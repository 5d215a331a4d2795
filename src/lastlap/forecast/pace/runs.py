"""What pace keeps of each finished run, and which runs a job may be compared with."""

from collections import OrderedDict, deque
from dataclasses import dataclass

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.activity import Lulls, longest_lulls
from lastlap.forecast.trace import Floats, Trace

#: The shares of a run at which its work is kept.
STAGES: Floats = np.linspace(0, 1, 49)
#: A late stage that still comes before most programs' wrap-up, and the stages leading up to it.
STEADY_AT = int(0.88 * len(STAGES))
LATE = slice(len(STAGES) // 2, STEADY_AT + 1)
#: Elapsed time, treated as one more kind of work.
AGE = "age"
#: The share of its input that the job has read.
OFFSET_SHARE = "offset-share"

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
_PEAKS = (ch.RSS_BYTES, ch.INPUT_BYTES, ch.SIZE_HINT, ch.PROGRESS)


def work_of(trace: Trace) -> dict[str, Floats]:
    """Each kind of work done by each reading. All of them only rise."""
    work = {AGE: trace.ages_s}
    size = trace.column(ch.INPUT_BYTES)
    columns = {name: trace.column(name) for name in _PEAKS}
    columns[OFFSET_SHARE] = trace.column(ch.INPUT_OFFSET) / np.where(size > 0, size, np.nan)
    for index, name in enumerate(trace.channels):
        if name not in ch.GAUGES and name not in _UNUSED and trace.values[-1, index] >= 0:
            columns[name] = trace.values[:, index]
    for name, column in columns.items():
        peaks = np.fmax.accumulate(column)
        if not np.isnan(peaks[-1]) and len(work) < MOST_CHANNELS:
            work[name] = np.fmax(peaks, 0.0)
    return work


def work_at(ages_s: Floats, work: Floats, moments_s: Floats) -> Floats:
    """Interpolates between readings, and from nothing at age zero."""
    if ages_s[0] > 0:
        ages_s, work = np.append(0.0, ages_s), np.append(0.0, work)
    return np.asarray(np.interp(moments_s, ages_s, work), dtype=np.float64)


def interpolation(shares: Floats) -> Floats:
    """The matrix that takes values at `STAGES` to values at those shares."""
    return np.array([np.interp(shares, STAGES, row) for row in np.eye(len(STAGES))])


def steady_work(curves: Floats) -> Floats:
    """Each run's work in each channel, less a last burst that would drown all before it."""
    steady = curves[:, :, STEADY_AT]
    return np.where((steady > 0).all(axis=0), steady, curves.max(axis=2))


@dataclass(frozen=True, eq=False)
class Run:
    """A run that ended by itself, reduced to a few kilobytes."""

    #: Each kind of work at each of `STAGES`.
    work: dict[str, Floats]
    lulls: Lulls

    @staticmethod
    def of(trace: Trace) -> "Run | None":
        """Summarises a trace whose last reading is the run's end, unless it is too short."""
        if len(trace) < FEWEST_READINGS or trace.ages_s[-1] <= 0:
            return None
        moments_s = STAGES * trace.ages_s[-1]
        work = {name: work_at(trace.ages_s, w, moments_s) for name, w in work_of(trace).items()}
        return Run(work, longest_lulls(trace))


class Runs:
    """The newest runs of each application, kept apart by user and bounded in number."""

    def __init__(self) -> None:
        self._apps: OrderedDict[str, OrderedDict[str, deque[Run]]] = OrderedDict()
        self._count = 0

    def learn(self, app: str, user: str, run: Run) -> None:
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

    def comparable(self, app: str, user: str, scripted: bool = False) -> list[Run]:
        """The user's own runs; until there are two, also a few of each other user's.

        So nobody's runs affect a user who has a record of their own. A script's name says
        nothing about another user's script of that name.
        """
        users = self._apps.get(app, OrderedDict())
        own = list(users.get(user, ()))
        if len(own) >= 2 or scripted:
            return own
        others = [run for name, runs in users.items() if name != user for run in list(runs)[-4:]]
        return others[-RUNS_PER_USER:] + own

    def counts(self) -> dict[str, int]:
        return {app: sum(map(len, users.values())) for app, users in self._apps.items()}

    def _forget_a_user(self, app: str) -> None:
        self._count -= len(self._apps[app].popitem(last=False)[1])
        if not self._apps[app]:
            del self._apps[app]
