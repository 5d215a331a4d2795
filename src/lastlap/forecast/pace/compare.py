"""Compares a job's work so far with earlier runs': how much of it, and in what shape."""

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.clues import SHARES, Clue, Family, Kind
from lastlap.forecast.pace.kinship import MOST_KIN, Sizes, carry_over, same_use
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


def _interpolation(points: Floats) -> Floats:
    """The matrix that takes values at `STAGES` to values at `points`."""
    return np.array([np.interp(points, STAGES, row) for row in np.eye(len(STAGES))])


_TO_SHARES = _interpolation(SHARES)
_TO_PAST = _interpolation(np.outer(STAGES, _PAST).ravel())


def compare(trace: Trace, runs: list[Run]) -> tuple[list[Clue], list[Run]]:
    """The clues, and the runs that they rest on."""
    work = work_of(trace)
    now = {name: float(values[-1]) for name, values in work.items()}
    runs = same_use(now, runs)
    size = Sizes.of(ch.SIZE_HINT, now, runs) or Sizes.of(ch.INPUT_BYTES, now, runs)
    memory = Sizes.of(ch.RSS_BYTES, now, runs)

    alike = np.ones(len(runs))
    for measure, tolerance in ((size, 0.002), (memory, 0.04)):
        alike *= measure.within(tolerance) if measure else 1.0
    repeat = alike.sum() >= 2
    # Repeats of the same input make the other runs beside the point; else take the nearest.
    remoteness = 1 - alike if repeat or size is None else np.abs(size.gaps)
    kept = sorted(range(len(runs)), key=lambda i: (remoteness[i], -i))
    kept = kept[: min(MOST_KIN, int(alike.sum()) if repeat else len(runs))]
    runs = [runs[i] for i in kept]
    size, memory = (measure.only(kept) if measure else None for measure in (size, memory))

    names = [
        name
        for name in work
        if name not in (ch.INPUT_BYTES, ch.SIZE_HINT)
        and all(name in run.work and run.work[name][-1] > 0 for run in runs)
    ]
    curves = np.array([[run.work[name] for name in names] for run in runs])
    done = np.array([now[name] for name in names])
    clues = _levels("level", names, curves, done, None if repeat else size, repeat)
    if memory and not repeat and np.ptp(memory.gaps) > 0.03:
        # A size given on the command line shows only in the memory that the job takes.
        clocks = [i for i, name in enumerate(names) if name in (AGE, ch.TASK_CLOCK)]
        clock_names = [names[i] for i in clocks]
        clues += _levels("sized by memory", clock_names, curves[:, clocks], done[clocks], memory)
    moments_s = _PAST * now[AGE]
    past = np.array([work_at(trace.ages_s, work[name], moments_s) for name in names])
    return clues + _shapes(names, curves, done, past, repeat), runs


def _levels(
    kind: Kind,
    names: list[str],
    curves: Floats,
    done: Floats,
    size: Sizes | None,
    repeat: bool = False,
) -> list[Clue]:
    """One clue for each channel: the work done against the work expected at each stage."""
    gaps = size.gaps if size else np.zeros(len(curves))
    sized = np.array([name not in _SHARES_OF_WHOLE for name in names], dtype=np.float64)
    carried = carry_over(np.log(curves + _FLOOR * curves[:, :, -1:]), gaps, sized)
    totals = np.exp(np.clip(carried.mean[:, -1], -80, 80)) / (1 + _FLOOR)
    misfits = (np.log(done + _FLOOR * totals)[:, None] - carried.mean) @ _TO_SHARES
    unsettled = np.abs(carried.exponent)[:, None] * size.drift if size else 0.0
    scales = np.sqrt(carried.sigma**2 + unsettled**2 + 0.004**2) @ _TO_SHARES
    sizes_seen = len(np.unique(np.round(gaps, 2)))
    beyond = max(0.0, gaps.min(), -gaps.max())
    growth = carried.mean[:, -1] - carried.mean[:, len(STAGES) // 2]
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
                1 / sizes_seen,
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
    floor = _FLOOR * curves[:, :, -1:]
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
