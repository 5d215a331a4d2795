"""Compares a job's work so far with earlier runs': how much of it, and in what shape."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.likelihood import Likelihood
from lastlap.forecast.sources.pace.expectation import FAMILY, SIZES, Expectation, expectation
from lastlap.forecast.sources.pace.runs import (
    AGE,
    FEWEST_RUNS,
    STAGES,
    PaceRun,
    curves_of,
    work_at,
    work_of,
)
from lastlap.forecast.sources.pace.scaling import WorkFit
from lastlap.forecast.sources.pace.shapes import PAST
from lastlap.forecast.sources.pace.similar_runs import SimilarRuns
from lastlap.forecast.trace import Floats, Trace

#: A program that computes for more than this in each second is bound by its cores.
_BUSY_MS = 300
_OTHER_CORES = 1.2
#: Work that is this far, as a log, past all earlier runs' and past what its size explains counts
#: half. A job that has come so far is of another size, and may go on for any time.
_OUTLIVED = 0.1


class Comparison(NamedTuple):
    """The likelihoods, and the similar runs that they rest on."""

    likelihoods: list[Likelihood]
    runs: tuple[PaceRun, ...]
    #: It has run for longer than they all did, and neither its input nor its memory says why.
    outlived: bool = False


NO_COMPARISON = Comparison([], ())


class _Work(NamedTuple):
    """A job's work in the channels of its expectation."""

    ages_s: Floats
    #: By channel: at each reading, and at each of `PAST`.
    readings: Floats
    past: Floats
    #: As the laws take it.
    amounts: Floats


def compare(jobs: Sequence[tuple[Trace, list[PaceRun]]]) -> list[Comparison]:
    """Each step is taken for all jobs in turn, so that its code stays in the processor's caches."""
    able = [(trace, runs) for trace, runs in jobs if len(runs) >= FEWEST_RUNS]
    traces = [trace for trace, _ in able]
    works = [*map(work_of, traces)]
    similar = [
        SimilarRuns.of(kinds, work[:, -1], runs)
        for (kinds, work), (_, runs) in zip(works, able, strict=True)
    ]
    measured = [*map(_measured, works, similar)]
    expected = [*map(expectation, similar, measured)]
    own = [*map(_own_work, traces, works, expected)]
    fits = [one.laws.fit_of(work.amounts) for one, work in zip(expected, own, strict=True)]
    found = map(_comparison, expected, own, fits)
    return [next(found) if len(runs) >= FEWEST_RUNS else NO_COMPARISON for _, runs in jobs]


def _measured(work: tuple[tuple[str, ...], Floats], similar: SimilarRuns) -> tuple[str, ...]:
    """The kinds of work to compare."""
    now = zip(work[0], work[1][:, -1].tolist(), strict=True)
    shown = {name: value for name, value in now if name not in SIZES or value}
    if _has_other_cores(shown, similar.runs):
        del shown[AGE]
    return tuple(shown)


def _own_work(trace: Trace, work: tuple[tuple[str, ...], Floats], expected: Expectation) -> _Work:
    kinds, readings = work
    readings = readings.take([*map(kinds.index, expected.names)], axis=0)
    past = work_at(trace.ages_s, readings, PAST * trace.ages_s[-1])
    return _Work(trace.ages_s, readings, past, expected.amounts(readings[:, -1], past[:, 0]))


def _comparison(expected: Expectation, work: _Work, fit: WorkFit) -> Comparison:
    similar, names, shapes, clock = (
        expected.similar,
        expected.names,
        expected.shapes,
        expected.clock,
    )
    beyond = np.log(np.maximum(work.amounts / expected.most, 1.0))
    unexplained = np.minimum(beyond, fit.overdue) / _OUTLIVED
    outlived = float(unexplained[clock])
    basis = (float(similar.repeat), 1 / len(set(similar.inputs)))
    lateness = (math.tanh(beyond[clock] / (2 * _OUTLIVED)), math.tanh(outlived / 2))
    weights = (expected.weights / (1 + unexplained * unexplained)).tolist()
    overdue = np.tanh(fit.overdue / (2 * _OUTLIVED)).tolist()
    spread = (1 + fit.spread / 2).tolist()
    likelihoods = [
        Likelihood(
            kind=kind,
            family=family,
            density=fit.density[i],
            log_prior=expected.laws.log_odds[i],
            weight=weights[i],
            features=(*basis, *expected.features[i], overdue[i], spread[i], *lateness),
        )
        for i, kind, family in expected.compared
    ]
    doubted = [0.0] * len(shapes.rows)
    if outlived > 0:
        # The same start followed by more steps looks like an ending from then on.
        passed_s = np.interp(expected.most[clock], work.readings[clock], work.ages_s)
        then = work_at(work.ages_s, work.readings, np.append(PAST, 1.0) * passed_s)
        doubted = (shapes.ending(then[:, -1], then[:, :-1]) * outlived**2).tolist()
    densities = shapes.density(work.readings[:, -1], work.past)
    peaks = densities.max(axis=(1, 2)).tolist()
    likelihoods += [
        Likelihood(
            kind="shape",
            family=FAMILY.get(names[i], "other"),
            density=density,
            weight=0.15 / (1 + doubt),
            features=(*basis, clarity, *lateness, peak**0.25),
        )
        for i, density, peak, clarity, doubt in zip(
            shapes.rows, densities, peaks, shapes.clarity, doubted, strict=True
        )
        if names[i] not in SIZES
    ]
    return Comparison(likelihoods, similar.runs, outlived > 1)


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
    if not rates[:, -1].min() > _BUSY_MS:
        return 0.0, np.inf
    rates.sort(axis=0)
    medians = ((rates[len(runs) // 2] + rates[(len(runs) - 1) // 2]) / 2).tolist()
    return min(medians) / _OTHER_CORES, max(medians) * _OTHER_CORES
