"""Compares a job's work so far with earlier runs': how much of it, and in what shape."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.likelihood import Likelihood
from lastlap.forecast.sources.pace.fixed_input import fixed_input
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
from lastlap.forecast.trace import Floats, Trace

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
_OTHER_CORES = 1.2
#: The share of an input that is left of it, however large the fixed part.
_LEAST_VARYING = 0.002
#: Work that is this far, as a log, past all earlier runs' and past what its size explains counts
#: half. A job that has come so far is of another size, and may go on for any time.
_OUTLIVED = 0.1
_TO_START = interpolation(STAGES * PAST[0])


class Comparison(NamedTuple):
    """The likelihoods, and the similar runs that they rest on."""

    likelihoods: list[Likelihood]
    runs: tuple[PaceRun, ...]
    #: It has run for longer than they all did, and neither its input nor its memory says why.
    outlived: bool = False


def compare(trace: Trace, runs: list[PaceRun]) -> Comparison:
    if len(runs) < FEWEST_RUNS:
        return Comparison([], ())
    kinds, work = work_of(trace)
    similar = SimilarRuns.of(kinds, work[:, -1], runs)
    now = zip(kinds, work[:, -1].tolist(), strict=True)
    shown = {name: value for name, value in now if name not in _SIZES or value}
    if _has_other_cores(shown, similar.runs):
        del shown[AGE]
    expected = _expected(similar, tuple(shown))
    names, laws, shapes = expected.names, expected.laws, expected.shapes
    work = work[[kinds.index(name) for name in names]]
    done, past = work[:, -1], work_at(trace.ages_s, work, PAST * trace.ages_s[-1])
    amounts = np.concatenate([done, (done - past[:, 0])[expected.gains]])
    amounts = np.maximum(amounts - expected.fixed, _LEAST_VARYING * amounts)
    fit = laws.fit_of(amounts)
    beyond = np.log(np.maximum(amounts / expected.most, 1.0))
    unexplained = np.minimum(beyond, fit.overdue)
    clock = names.index(_clock_among(names))
    basis = (float(similar.repeat), 1 / len(set(similar.inputs)))
    lateness = np.tanh(np.array([beyond[clock], unexplained[clock]]) / (2 * _OUTLIVED)).tolist()
    weights = (0.3 + 0.9 * laws.proven**2) / (1 + np.square(unexplained / _OUTLIVED))
    weights[len(names) :] *= 0.3
    own = np.column_stack(
        [
            *(laws.proven, laws.steadiness, laws.proven * laws.steadiness),
            *(np.tanh(fit.overdue / (2 * _OUTLIVED)), 1 + fit.spread / 2),
        ]
    ).tolist()
    measured = [*names, *(names[i] for i in expected.gains)]
    likelihoods = [
        Likelihood(
            kind="level" if i < len(names) else "gain",
            family=_FAMILY.get(measured[i], "other"),
            density=density,
            log_prior=laws.log_odds[i],
            weight=float(weights[i]),
            features=(*basis, *own[i], *lateness),
        )
        for i, density in enumerate(fit.density)
        if measured[i] not in _SIZES
    ]
    doubted = np.zeros(len(shapes.rows))
    if unexplained[clock] > 0:
        # The same start followed by more steps looks like an ending from then on.
        passed_s = np.interp(expected.most[clock], work[clock], trace.ages_s)
        then = work_at(trace.ages_s, work, np.append(PAST, 1.0) * passed_s)
        doubted = shapes.ending(then[:, -1], then[:, :-1]) * (unexplained[clock] / _OUTLIVED) ** 2
    likelihoods += [
        Likelihood(
            kind="shape",
            family=_FAMILY.get(names[i], "other"),
            density=density,
            weight=0.15 / (1 + doubt),
            features=(*basis, clarity, *lateness, float(density.max()) ** 0.25),
        )
        for i, density, clarity, doubt in zip(
            shapes.rows, shapes.density(done, past), shapes.clarity, doubted.tolist(), strict=True
        )
        if names[i] not in _SIZES
    ]
    return Comparison(likelihoods, similar.runs, bool(unexplained[clock] > _OUTLIVED))


def _has_other_cores(done: dict[str, float], runs: tuple[PaceRun, ...]) -> bool:
    """Whether it computes faster or slower than busy runs did, so that their ages would mislead."""
    if ch.TASK_CLOCK not in done:
        return False
    least, most = _busy_rates(runs)
    return not least <= done[ch.TASK_CLOCK] / done[AGE] <= most


@lru_cache(maxsize=512)
def _busy_rates(runs: tuple[PaceRun, ...]) -> tuple[float, float]:
    """The usual range of their CPU time for each second of age; any, if they were not busy."""
    ages_s, clocks = curves_of(runs, (AGE, ch.TASK_CLOCK))[:, :, len(STAGES) // 4 :].swapaxes(0, 1)
    rates = clocks / ages_s
    if not (rates[:, -1] > _BUSY_MS).all():
        return 0.0, np.inf
    usual = np.median(rates, axis=0)
    return usual.min() / _OTHER_CORES, usual.max() * _OTHER_CORES


@dataclass(frozen=True, eq=False)
class _Expected:
    names: list[str]
    #: The channels that start-up dominates. `laws` has them again, after the rest, without it.
    gains: list[int]
    laws: ScalingModels
    shapes: Shapes
    #: For each channel of `laws`: the part that every input has, and the most that a run did.
    fixed: Floats
    most: Floats


# About 90 kB each. A job is looked at many times, and an array's tasks share their similar runs.
@lru_cache(maxsize=512)
def _expected(similar: SimilarRuns, measured: tuple[str, ...]) -> _Expected:
    curves = curves_of(similar.runs, measured)
    totals = dict(zip(measured, curves[:, :, -1].T, strict=True))
    names = [name for name in measured if totals[name].min() > 0]
    curves = curves[:, [measured.index(name) for name in names]]
    curves[:, [name not in _SIZES for name in names], 0] = 0.0
    later = np.maximum(curves - curves @ _TO_START, 0.0)
    steady, whole = later[:, :, STEADY_AT], curves[:, :, STEADY_AT]
    masked = np.asarray(((steady > 1e-6 * whole) & (steady < 0.6 * whole)).all(axis=0))
    gains = [i for i, n in enumerate(names) if masked[i] and n not in (*_SIZES, *_SHARES_OF_WHOLE)]
    levels = {name: i for i, name in enumerate(names)}
    gained = {names[i]: place for place, i in enumerate(gains, len(names))}
    regressors = [_regressors(name, levels, peers) for peers in (levels, gained) for name in peers]
    amounts = np.concatenate([curves, later[:, gains]], axis=1)
    fixed = np.zeros(amounts.shape[1])
    if (size := levels.get(ch.INPUT_BYTES)) is not None:
        inputs = len(set(similar.inputs))
        fixed[size] = fixed_input(totals[ch.INPUT_BYTES], totals[_clock_among(names)], inputs)
    amounts = np.maximum(amounts - fixed[:, None], _LEAST_VARYING * amounts)
    laws = ScalingModels.fit(amounts, similar.inputs, regressors)
    return _Expected(names, gains, laws, Shapes.fit(curves), fixed, amounts.max(axis=(0, 2)))


def _clock_among(names: Collection[str]) -> str:
    return ch.TASK_CLOCK if ch.TASK_CLOCK in names else AGE


def _regressors(name: str, levels: dict[str, int], peers: dict[str, int]) -> Regressors:
    """Size comes first, then memory, then the clock: no channel follows one that follows it."""
    size = next((levels[measure] for measure in _SIZES if measure in levels), None)
    memory = levels.get(ch.RSS_BYTES)
    clock = _clock_among(levels)
    if name in _SHARES_OF_WHOLE:
        return Regressors(clock=levels[clock])
    if name == ch.RSS_BYTES:
        return Regressors(size)
    if name == clock:
        return Regressors(size, memory)
    sibling = _SIBLING.get(name, "") if name in _FAMILY else ch.INSTRUCTIONS
    return Regressors(size, memory, levels[clock], peers.get(sibling) if sibling != name else None)
