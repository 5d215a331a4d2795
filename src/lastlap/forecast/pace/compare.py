"""Compares a job's work so far with earlier runs': how much of it, and in what shape."""

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.clues import SHARES, Clue, Family, Kind
from lastlap.forecast.pace.kinship import STEADY_AT, Kin, Sizes, carry_over, repeated
from lastlap.forecast.pace.runs import AGE, OFFSET_SHARE, STAGES, Run, work_at, work_of
from lastlap.forecast.trace import Floats, Trace

_FAMILY: dict[str, Family] = {
    AGE: "age",
    ch.TASK_CLOCK: "clock",
    ch.READ_BYTES: "read",
    ch.READ_CALLS: "read",
    ch.WRITE_BYTES: "write",
    ch.WRITE_CALLS: "write",
    ch.PAGE_FAULTS: "faults",
    ch.RSS_BYTES: "memory",
    OFFSET_SHARE: "offset",
    ch.PROGRESS: "progress",
    # These follow the machine's load as much as the job.
    ch.SYSTEM_CLOCK: "switches",
    ch.MAJOR_FAULTS: "switches",
    ch.CONTEXT_SWITCHES: "switches",
    ch.CPU_MIGRATIONS: "switches",
}
_SHARES_OF_WHOLE = (OFFSET_SHARE, ch.PROGRESS)
#: The points of a job's past, as shares of its age, that make up its shape.
_PAST = np.array([0.15, 0.3, 0.45, 0.6, 0.72, 0.82, 0.9, 0.96])
#: Added to work, as a share of its total, so that none at all has a logarithm.
_FLOOR = 0.03
#: How far, as a share of the run, any feature of it may come early or late.
_JITTER = 0.005
#: A program that computes for more than this in each second is bound by its cores.
_BUSY_MS = 300


def _interpolation(points: Floats) -> Floats:
    """The matrix that takes values at `STAGES` to values at `points`."""
    return np.array([np.interp(points, STAGES, row) for row in np.eye(len(STAGES))])


_TO_SHARES = _interpolation(SHARES)
_TO_PAST = _interpolation(np.outer(STAGES, _PAST).ravel())
_TO_START = _interpolation(STAGES * _PAST[0])


def compare(trace: Trace, runs: list[Run]) -> tuple[list[Clue], list[Run]]:
    """The clues, and the runs that they rest on."""
    work = work_of(trace)
    now = {name: float(values[-1]) for name, values in work.items()}
    kin = Kin.of(now, runs)
    names = [
        name
        for name in work
        if name not in (ch.INPUT_BYTES, ch.SIZE_HINT)
        and all(name in run.work and run.work[name][-1] > 0 for run in kin.runs)
    ]
    curves = np.array([[run.work[name] for name in names] for run in kin.runs])
    curves[:, :, 0] = 0.0
    done = np.array([now[name] for name in names])
    past = np.array([work_at(trace.ages_s, work[name], _PAST * now[AGE]) for name in names])

    def levels(kind: Kind, rows: list[int], of: Floats, at: Floats, size: Sizes | None) -> list[Clue]:
        chosen = [names[i] for i in rows]
        return _levels(kind, chosen, of[:, rows], at[rows], kin, size) if rows else []

    shares = [i for i, name in enumerate(names) if name in _SHARES_OF_WHOLE]
    amounts = [i for i in range(len(names)) if i not in shares]
    clues = levels("level", amounts, curves, done, kin.size)
    clues += levels("level", shares, curves, done, None)
    if kin.memory and not kin.repeat and np.ptp(kin.memory.gaps) > 0.03:
        # A size given on the command line shows only in the memory that the job takes.
        clocks = [i for i, name in enumerate(names) if name in (AGE, ch.TASK_CLOCK)]
        clues += levels("sized by memory", clocks, curves, done, kin.memory)

    # Where start-up does most of some work, the steady part shows only once that is taken off.
    gains = np.maximum(curves - curves @ _TO_START, 0.0)
    steady, whole = gains[:, :, STEADY_AT], curves[:, :, STEADY_AT]
    masked = ((steady > 1e-6 * whole) & (steady < 0.6 * whole)).all(axis=0)
    rows = [i for i in amounts if masked[i] and _FAMILY.get(names[i]) != "switches"]
    clues += levels("gain", rows, gains, done - past[:, 0], kin.size)
    return clues + _shapes(names, curves, done, past, kin.repeat), kin.runs


def _floors(curves: Floats) -> Floats:
    """A little of each run's work. A last burst of output must not drown all that came before."""
    steady, total = curves[:, :, STEADY_AT], curves.max(axis=2)
    return _FLOOR * np.where((steady > 0).all(axis=0), steady, total)[:, :, None]


def _jitter(curves: Floats) -> Floats:
    """What a slight shift in time does to a curve: a step is never met at quite the same stage."""
    steps = np.abs(np.diff(curves, axis=1, prepend=curves[:, :1], append=curves[:, -1:]))
    return np.asarray(_JITTER * len(STAGES) * np.maximum(steps[:, :-1], steps[:, 1:]))


def _levels(
    kind: Kind, names: list[str], curves: Floats, done: Floats, kin: Kin, size: Sizes | None
) -> list[Clue]:
    """One clue for each channel: the work done against the work expected at each stage."""
    repeat = kin.repeat
    gaps = size.gaps if size else np.zeros(len(curves))
    logs = np.log(curves + _floors(curves))
    carried = repeated(logs) if repeat else carry_over(logs, kin.averages, gaps, size is not None)
    # Nothing is done at the first stage, so what is expected there is the floor itself.
    floors, totals = np.exp(np.clip(carried.mean[:, [0, -1]], -80, 80)).T
    misfits = np.log(done + floors)[:, None] - carried.mean
    unsettled = np.abs(carried.exponent)[:, None] * size.drift if size else 0.0
    doubts = carried.sigma**2 + unsettled**2 + 0.004**2
    if AGE in names and ch.TASK_CLOCK in names:
        # With more or fewer cores than the earlier runs had, their elapsed time is no guide.
        age, clock = names.index(AGE), names.index(ch.TASK_CLOCK)
        if totals[clock] > _BUSY_MS * totals[age]:
            doubts[age] += (misfits[age] - misfits[clock]) ** 2
    misfits, scales = misfits @ _TO_SHARES, np.sqrt(doubts + _jitter(carried.mean) ** 2) @ _TO_SHARES
    beyond = max(0.0, gaps.min(), -gaps.max())
    growth = carried.mean[:, STEADY_AT] - carried.mean[:, len(STAGES) // 2]
    return [
        Clue(
            kind=kind,
            family=_FAMILY.get(name, "other"),
            misfit=misfits[i],
            scale=scales[i],
            weight=0.1 if _FAMILY.get(name) == "switches" else 0.5,
            notes=(
                float(repeat),
                1 / len(curves),
                1 / len(kin.averages),
                beyond,
                abs(carried.exponent[i] - 1),
                abs(carried.exponent[i]),
                np.log(carried.scatter[i]),
                growth[i],
            ),
        )
        for i, name in enumerate(names)
    ]


def _shapes(
    names: list[str], curves: Floats, done: Floats, past: Floats, repeat: bool
) -> list[Clue]:
    """One clue for each channel whose rate changes during a run, whatever the job's size.

    If earlier runs stopped reading at 40% of their time and this job stopped at half its present
    age, it is 80% done.
    """
    floor = _floors(curves)
    theirs = (curves @ _TO_PAST).reshape(*curves.shape, len(_PAST)) + floor[..., None]
    theirs /= (curves + floor)[..., None]
    usual = theirs.mean(axis=0)
    own_floor = np.where(done > 0, _FLOOR * done, 1.0)[:, None]
    own = (past + own_floor) / (done[:, None] + own_floor)
    misfits = np.sqrt(((usual - own[:, None, :]) ** 2).mean(axis=2)) @ _TO_SHARES
    scatter = np.sqrt(((theirs - usual) ** 2).mean(axis=(0, 3)) + 0.015**2)
    scales = scatter @ _TO_SHARES
    late = usual[:, len(STAGES) // 3 :]
    telling = np.sqrt(late.var(axis=1).mean(axis=1))
    return [
        Clue(
            kind="shape",
            family=_FAMILY.get(name, "other"),
            misfit=misfits[i],
            scale=scales[i],
            weight=0.05 if _FAMILY.get(name) == "switches" else 0.25,
            notes=(float(repeat), 1 / len(curves), np.log(telling[i] / scatter[i, -1])),
        )
        for i, name in enumerate(names)
        if telling[i] > 0.012
    ]
