"""Picks the earlier runs that resemble a job."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lastlap.core import channels as ch
from lastlap.forecast.sources.pace.runs import LATE, STAGES, PaceRun, curves_of
from lastlap.forecast.trace import Floats

MOST_SIMILAR = 12
#: The stage at which a run's input and memory count as its size.
_SIZED_AT = int(0.7 * len(STAGES))
_MEASURES = (ch.SIZE_HINT, ch.INPUT_BYTES, ch.RSS_BYTES)

_SIGNATURE = (ch.READ_BYTES, ch.WRITE_BYTES, ch.PAGE_FAULTS, ch.INSTRUCTIONS)
#: Runs whose work for each CPU second differs from the best match by this much more, in mean
#: log ratio, are taken for another use of the program.
_OTHER_USE = 0.8
#: Likewise for runs of one size, in their work itself.
_OTHER_PATH = 0.05
_FEWEST_REPEATS = 2


@dataclass(frozen=True)
class SimilarRuns:
    """The runs that a job is compared with."""

    runs: tuple[PaceRun, ...]
    #: They are all runs of what looks like the job's own input.
    repeat: bool
    #: For each run, a number that it shares with the other runs of its input.
    inputs: tuple[int, ...]

    @staticmethod
    def of(names: tuple[str, ...], done: Floats, runs: list[PaceRun]) -> "SimilarRuns":
        """For a job that has done so much of each kind of work."""
        curves = curves_of(runs, names)
        places = _measured_alike(names, done, curves)
        runs, curves = _only(places, runs, curves)
        runs, curves = _only(_same_use(names, done, curves), runs, curves)
        sizes = _sizes(names, done, curves)
        size, memory = sizes.get(ch.SIZE_HINT) or sizes.get(ch.INPUT_BYTES), sizes.get(ch.RSS_BYTES)
        measures = [(m[0], most + m[1]) for m, most in ((size, 0.002), (memory, 0.03)) if m]

        def alike(one: int, among: Iterable[int]) -> list[int]:
            for logs, most in measures:
                among = [other for other in among if abs(logs[other] - logs[one]) <= most]
            return list(among)

        repeats = alike(-1, range(len(runs)))
        if len(repeats) > _FEWEST_REPEATS:
            repeats = [repeats[i] for i in _on_the_same_path(done, curves.take(repeats, axis=0))]
        repeat = len(repeats) >= _FEWEST_REPEATS
        # Repeats of the same input make the other runs beside the point; else take the nearest.
        distances = [abs(log - size[0][-1]) for log in size[0]] if size else [0.0] * len(runs)
        kept = sorted(repeats if repeat else range(len(runs)), key=lambda i: (distances[i], -i))
        kept = sorted(kept[:MOST_SIMILAR])
        inputs = range(len(kept)) if repeat else [kept.index(alike(i, kept)[0]) for i in kept]
        return SimilarRuns(tuple(runs[i] for i in kept), repeat, tuple(inputs))


def _only(places: list[int], runs: list[PaceRun], curves: Floats) -> tuple[list[PaceRun], Floats]:
    if len(places) == len(runs):
        return runs, curves
    return [runs[place] for place in places], curves.take(places, axis=0)


def _measured_alike(names: tuple[str, ...], done: Floats, curves: Floats) -> list[int]:
    """A channel is used only if every kept run has it, so one run from a pipe must not be kept."""
    places = list(range(len(curves)))
    shown = (curves[:, :, -1].T > 0).tolist()
    for name, work, has in zip(names, done.tolist(), shown, strict=True):
        if all(has):
            continue
        having = [place for place in places if has[place]]
        sizing = name in (ch.SIZE_HINT, ch.INPUT_BYTES)
        if work > 0 and len(having) >= 2 and (sizing or 2 * len(having) > len(places)):
            places = having
    return places


def _same_use(names: tuple[str, ...], done: Floats, curves: Floats) -> list[int]:
    """Keeps apart uses such as `xz -1` and `xz -9`, by their work for each second of CPU."""
    common = _in_all(curves).tolist()
    rows = [names.index(name) for name in (ch.TASK_CLOCK, *_SIGNATURE) if name in names]
    rows = [row for row in rows if common[row]]
    if len(curves) <= 2 or len(rows) < 2 or names[rows[0]] != ch.TASK_CLOCK:
        return list(range(len(curves)))
    gaps = np.log1p(curves.take(rows, axis=1)[:, :, 1:]) - np.log1p(done.take(rows))[:, None]
    apart = np.minimum(np.abs(gaps[:, 1:] - gaps[:, :1]), 3.0)
    distances = (apart.sum(axis=1).min(axis=1) / (len(rows) - 1)).tolist()
    nearest, second, *_ = sorted(distances)
    return [i for i, d in enumerate(distances) if d <= max(nearest + _OTHER_USE, second)]


def _on_the_same_path(done: Floats, curves: Floats) -> list[int]:
    """The runs that passed closest to the job's work so far.

    Inputs of one size, or of no visible size, may still be different problems.
    """
    rows = ((done > 0) & _in_all(curves)).nonzero()[0]
    gaps = np.log((curves.take(rows, axis=1) / done.take(rows)[:, None]).clip(0.2, 5))
    # A run that passed the job's work between two stages did pass it.
    nearest = np.maximum(np.maximum(gaps[:, :, :-1], -gaps[:, :, 1:]), 0)
    distances = (nearest.sum(axis=1).min(axis=1) / gaps.shape[1]).tolist()
    furthest = 2 * sorted(distances)[_FEWEST_REPEATS - 1] + _OTHER_PATH
    return [i for i, d in enumerate(distances) if d <= furthest]


def _sizes(
    names: tuple[str, ...], done: Floats, curves: Floats
) -> dict[str, tuple[list[float], float]]:
    """By measure: the log of each run's size and, last, the job's; and how far it moves late."""
    rows = [names.index(name) for name in _MEASURES if name in names]
    settled = curves[:, :, _SIZED_AT].T.tolist()
    rows = [row for row in rows if done[row] and all(size > 0 for size in settled[row])]
    curves = curves.take(rows, axis=1)
    late = curves[:, :, LATE] / curves[:, :, _SIZED_AT, None]
    drifts = np.abs(np.log(np.maximum(late, 0.05))).sum(axis=0).max(axis=1) / len(curves)
    return {
        names[row]: ([*map(math.log, (*settled[row], done[row]))], drift)
        for row, drift in zip(rows, drifts.tolist(), strict=True)
    }


def _in_all(curves: Floats) -> NDArray[np.bool_]:
    """Which kinds of work every run has."""
    return np.asarray(np.isfinite(curves[:, :, -1].sum(axis=0)))
