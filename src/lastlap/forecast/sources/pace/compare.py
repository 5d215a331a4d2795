"""Compares a job's work so far with earlier runs': how much of it, and in what shape."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.likelihood import Likelihood
from lastlap.forecast.sources.pace.runs import (
    AGE,
    FEWEST_RUNS,
    OFFSET_SHARE,
    STAGES,
    STEADY_AT,
    PaceRun,
    curves_of,
    interpolation,
    work_at,
    work_of,
)
from lastlap.forecast.sources.pace.scaling import Regressors, ScalingModels
from lastlap.forecast.sources.pace.shapes import PAST, Shapes
from lastlap.forecast.sources.pace.similar_runs import SimilarRuns
from lastlap.forecast.trace import Trace

_FAMILY = {
    AGE: "age",
    ch.TASK_CLOCK: "clock",
    ch.READ_BYTES: "read",
    ch.READ_CALLS: "read calls",
    ch.WRITE_BYTES: "write",
    ch.WRITE_CALLS: "write calls",
    ch.PAGE_FAULTS: "faults",
    ch.RSS_BYTES: "memory",
    OFFSET_SHARE: "offset",
    ch.PROGRESS: "progress",
}
#: The counter that each most often repeats. For a hardware event it is instructions.
_SIBLING = {
    AGE: ch.TASK_CLOCK,
    ch.READ_BYTES: OFFSET_SHARE,
    ch.READ_CALLS: ch.READ_BYTES,
    ch.WRITE_CALLS: ch.WRITE_BYTES,
}
_SIZES = (ch.SIZE_HINT, ch.INPUT_BYTES)
_SHARES_OF_WHOLE = (OFFSET_SHARE, ch.PROGRESS)
#: A program that computes for more than this in each second is bound by its cores.
_BUSY_MS = 300
_TO_START = interpolation(STAGES * PAST[0])


class Comparison(NamedTuple):
    """The likelihoods, and the similar runs that they rest on."""

    likelihoods: list[Likelihood]
    runs: tuple[PaceRun, ...]


def compare(trace: Trace, runs: list[PaceRun]) -> Comparison:
    if len(runs) < FEWEST_RUNS:
        return Comparison([], ())
    kinds, work = work_of(trace)
    similar = SimilarRuns.of(kinds, work[:, -1], runs)
    now = zip(kinds, work[:, -1].tolist(), strict=True)
    expected = _expected(similar, tuple(name for name, value in now if name not in _SIZES or value))
    names, laws, shapes = expected.names, expected.laws, expected.shapes
    work = work[[kinds.index(name) for name in names]]
    done, past = work[:, -1], work_at(trace.ages_s, work, PAST * trace.ages_s[-1])
    gained = (done - past[:, 0])[expected.gains]
    basis = (float(similar.repeat), 1 / len(set(similar.inputs)))
    measured = [*names, *(names[i] for i in expected.gains)]
    proven, steadiness = laws.proven.tolist(), laws.steadiness.tolist()
    likelihoods = [
        Likelihood(
            kind="level" if i < len(names) else "gain",
            family=_FAMILY.get(measured[i], "other"),
            density=density,
            log_prior=laws.log_odds[i],
            weight=(0.3 + 0.9 * proven[i] ** 2) * (1 if i < len(names) else 0.3),
            features=(*basis, proven[i], steadiness[i], proven[i] * steadiness[i]),
        )
        for i, density in enumerate(laws.density(np.concatenate([done, gained])))
        if measured[i] not in _SIZES
    ]
    likelihoods += [
        Likelihood(
            kind="shape",
            family=_FAMILY.get(names[i], "other"),
            density=density,
            weight=0.15,
            features=(*basis, clarity),
        )
        for i, density, clarity in zip(
            shapes.rows, shapes.density(done, past), shapes.clarity, strict=True
        )
        if names[i] not in _SIZES
    ]
    return Comparison(likelihoods, similar.runs)


@dataclass(frozen=True, eq=False)
class _Expected:
    names: list[str]
    #: The channels that start-up dominates. `laws` has them again, after the rest, without it.
    gains: list[int]
    laws: ScalingModels
    shapes: Shapes


# About 90 kB each. A job is looked at many times, and an array's tasks share their similar runs.
@lru_cache(maxsize=512)
def _expected(similar: SimilarRuns, measured: tuple[str, ...]) -> _Expected:
    curves = curves_of(similar.runs, measured)
    totals = dict(zip(measured, curves[:, :, -1].T, strict=True))
    names = [name for name in measured if totals[name].min() > 0]
    if ch.TASK_CLOCK in names and (totals[ch.TASK_CLOCK] > _BUSY_MS * totals[AGE]).all():
        # With more or fewer cores than those runs had, their elapsed time would mislead.
        names.remove(AGE)
    curves = curves[:, [measured.index(name) for name in names]]
    curves[:, [name not in _SIZES for name in names], 0] = 0.0
    later = np.maximum(curves - curves @ _TO_START, 0.0)
    steady, whole = later[:, :, STEADY_AT], curves[:, :, STEADY_AT]
    masked = np.asarray(((steady > 1e-6 * whole) & (steady < 0.6 * whole)).all(axis=0))
    gains = [i for i, n in enumerate(names) if masked[i] and n not in (*_SIZES, *_SHARES_OF_WHOLE)]
    levels = {name: i for i, name in enumerate(names)}
    gained = {names[i]: place for place, i in enumerate(gains, len(names))}
    regressors = [_regressors(name, levels, peers) for peers in (levels, gained) for name in peers]
    laws = ScalingModels.fit(
        np.concatenate([curves, later[:, gains]], axis=1), similar.inputs, regressors
    )
    return _Expected(names, gains, laws, Shapes.fit(curves))


def _regressors(name: str, levels: dict[str, int], peers: dict[str, int]) -> Regressors:
    """Size comes first, then memory, then the clock: no channel follows one that follows it."""
    size = next((levels[measure] for measure in _SIZES if measure in levels), None)
    memory = levels.get(ch.RSS_BYTES)
    clock = ch.TASK_CLOCK if ch.TASK_CLOCK in levels else AGE
    if name in _SHARES_OF_WHOLE:
        return Regressors(clock=levels[clock])
    if name == ch.RSS_BYTES:
        return Regressors(size)
    if name == clock:
        return Regressors(size, memory)
    sibling = _SIBLING.get(name, "") if name in _FAMILY else ch.INSTRUCTIONS
    return Regressors(size, memory, levels[clock], peers.get(sibling) if sibling != name else None)
