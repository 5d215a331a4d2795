"""Fits what a job is compared with, from the earlier runs that resemble it."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.sources.pace.fixed_input import fixed_input
from lastlap.forecast.sources.pace.runs import (
    AGE,
    OFFSET_SHARE,
    STAGES,
    STEADY_AT,
    curves_of,
    interpolation,
)
from lastlap.forecast.sources.pace.scaling import Regressors, ScalingModels
from lastlap.forecast.sources.pace.shapes import PAST, Shapes
from lastlap.forecast.sources.pace.similar_runs import SimilarRuns
from lastlap.forecast.trace import Floats

FAMILY = {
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
SIZES = (ch.SIZE_HINT, ch.INPUT_BYTES)
_SHARES_OF_WHOLE = (OFFSET_SHARE, ch.PROGRESS)
_NO_GAINS = (*SIZES, *_SHARES_OF_WHOLE)
#: The share of an input that is left of it, however large the fixed part.
_LEAST_VARYING = 0.002
_TO_START = interpolation(STAGES * PAST[0])


@dataclass(frozen=True, eq=False)
class Expectation:
    """What similar runs lead one to expect of each kind of work that they and the job have."""

    similar: SimilarRuns
    names: list[str]
    #: The channels that start-up dominates. `laws` has them again, after the rest, without it.
    gains: list[int]
    laws: ScalingModels
    shapes: Shapes
    #: For each channel of `laws`: the part that every input has, and the most that a run did.
    fixed: Floats
    most: Floats
    #: Likewise its likelihood's weight and features, as far as the runs alone decide them.
    weights: Floats
    features: list[list[float]]
    #: The place, kind and family of each that is not a size.
    compared: list[tuple[int, str, str]]

    @property
    def clock(self) -> int:
        """The place of the channel that stands for time."""
        return self.names.index(_clock_among(self.names))

    def amounts(self, done: Floats, at_start: Floats) -> Floats:
        """A job's work in each channel of `laws`, from its work now and after its start-up."""
        return _varying(np.concatenate([done, (done - at_start).take(self.gains)]), self.fixed)


# About 70 kB each. A job is looked at many times, and an array's tasks share their similar runs.
@lru_cache(maxsize=512)
def expectation(similar: SimilarRuns, measured: tuple[str, ...]) -> Expectation:
    curves = curves_of(similar.runs, measured)
    shown = (curves[:, :, -1].min(axis=0) > 0).nonzero()[0]
    names, curves = [measured[i] for i in shown.tolist()], curves.take(shown, axis=1)
    curves[:, :, 0] *= [name in SIZES for name in names]
    later = np.maximum(curves - curves @ _TO_START, 0.0)
    steady, whole = later[:, :, STEADY_AT], curves[:, :, STEADY_AT]
    masked = ((steady > 1e-6 * whole) & (steady < 0.6 * whole)).all(axis=0).tolist()
    gains = [i for i, n in enumerate(names) if masked[i] and n not in _NO_GAINS]
    regressors, compared = _channels(tuple(names), tuple(gains))
    amounts = np.concatenate([curves, later.take(gains, axis=1)], axis=1)
    fixed = np.zeros(amounts.shape[1])
    if ch.INPUT_BYTES in names:
        size, clock = names.index(ch.INPUT_BYTES), names.index(_clock_among(names))
        sizes = amounts[:, size]
        fixed[size] = fixed_input(sizes[:, -1], amounts[:, clock, -1], len(set(similar.inputs)))
        amounts[:, size] = _varying(sizes, fixed[size])
    laws = ScalingModels.fit(amounts, similar.inputs, regressors)
    weights = 0.3 + 0.9 * laws.proven**2
    weights[len(names) :] *= 0.3
    features = np.array([laws.proven, laws.steadiness, laws.proven * laws.steadiness]).T.tolist()
    shapes, most = Shapes.fit(curves), amounts.max(axis=0).max(axis=1)
    return Expectation(
        similar, names, gains, laws, shapes, fixed, most, weights, features, compared
    )


@lru_cache(maxsize=256)
def _channels(
    names: tuple[str, ...], gains: tuple[int, ...]
) -> tuple[list[Regressors], list[tuple[int, str, str]]]:
    """What each channel of the laws may follow, and `Expectation.compared`."""
    levels = {name: i for i, name in enumerate(names)}
    gained = {names[i]: place for place, i in enumerate(gains, len(names))}
    regressors = [_regressors(name, levels, peers) for peers in (levels, gained) for name in peers]
    return regressors, [
        (place, kind, FAMILY.get(name, "other"))
        for kind, places in (("level", levels), ("gain", gained))
        for name, place in places.items()
        if name not in SIZES
    ]


def _varying(amounts: Floats, fixed: Floats) -> Floats:
    return np.maximum(amounts - fixed, _LEAST_VARYING * amounts)


def _clock_among(names: Collection[str]) -> str:
    return ch.TASK_CLOCK if ch.TASK_CLOCK in names else AGE


def _regressors(name: str, levels: dict[str, int], peers: dict[str, int]) -> Regressors:
    """Size comes first, then memory, then the clock: no channel follows one that follows it."""
    size = next((levels[measure] for measure in SIZES if measure in levels), None)
    memory = levels.get(ch.RSS_BYTES)
    clock = _clock_among(levels)
    if name in _SHARES_OF_WHOLE:
        return Regressors(clock=levels[clock])
    if name == ch.RSS_BYTES:
        return Regressors(size)
    if name == clock:
        return Regressors(size, memory)
    sibling = _SIBLING.get(name, "") if name in FAMILY else ch.INSTRUCTIONS
    return Regressors(size, memory, levels[clock], peers.get(sibling) if sibling != name else None)
