"""Picks the earlier runs that resemble a job."""

from dataclasses import dataclass

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.pace.runs import LATE, STAGES, Run
from lastlap.forecast.trace import Floats

MOST_KIN = 12
#: The stage at which a run's input and memory count as its size.
_SIZED_AT = int(0.7 * len(STAGES))

_SIGNATURE = (ch.READ_BYTES, ch.WRITE_BYTES, ch.PAGE_FAULTS, ch.INSTRUCTIONS)
#: Runs whose work for each CPU second differs from the best match by this much more, in mean
#: log ratio, are taken for another use of the program.
_OTHER_USE = 0.8
#: Likewise for runs of one size, in their work itself.
_OTHER_PATH = 0.05
_FEWEST_TWINS = 2


def same_use(now: dict[str, float], runs: list[Run]) -> list[Run]:
    """Keeps apart uses such as `xz -1` and `xz -9`, by their work for each second of CPU."""
    names = [n for n in (ch.TASK_CLOCK, *_SIGNATURE) if n in now and all(n in r.work for r in runs)]
    if len(runs) <= 2 or len(names) < 2 or names[0] != ch.TASK_CLOCK:
        return runs[-MOST_KIN:]
    theirs = np.log1p(np.array([[run.work[name][1:] for name in names] for run in runs]))
    gaps = theirs - np.log1p([now[name] for name in names])[:, None]
    distance = np.minimum(np.abs(gaps[:, 1:] - gaps[:, :1]), 3.0).mean(axis=1).min(axis=1)
    furthest = max(distance.min() + _OTHER_USE, np.partition(distance, 1)[1])
    return [run for run, d in zip(runs, distance, strict=True) if d <= furthest]


@dataclass(frozen=True)
class Kin:
    """The runs that a job is compared with."""

    runs: tuple[Run, ...]
    #: They are all runs of what looks like the job's own input.
    repeat: bool
    #: For each run, a number that it shares with the other runs of its input.
    inputs: tuple[int, ...]

    @staticmethod
    def of(now: dict[str, float], runs: list[Run]) -> "Kin":
        runs = same_use(now, _measured_alike(now, runs))
        size = _sizes(ch.SIZE_HINT, now, runs) or _sizes(ch.INPUT_BYTES, now, runs)
        alike = np.ones((len(runs) + 1,) * 2, dtype=bool)
        for measure, tolerance in ((size, 0.002), (_sizes(ch.RSS_BYTES, now, runs), 0.03)):
            if measure:
                gaps, drift = measure
                alike &= np.abs(gaps[:, None] - gaps[None, :]) <= tolerance + drift
        twins = np.flatnonzero(alike[-1, :-1]).tolist()
        twins = [twins[i] for i in _on_the_same_path(now, [runs[i] for i in twins])]
        repeat = len(twins) >= _FEWEST_TWINS
        # Repeats of the same input make the other runs beside the point; else take the nearest.
        distances = np.abs(size[0]) if size else np.zeros(len(runs))
        kept = sorted(twins if repeat else range(len(runs)), key=lambda i: (distances[i], -i))
        kept = sorted(kept[:MOST_KIN])
        inputs = range(len(kept)) if repeat else alike[np.ix_(kept, kept)].argmax(axis=1).tolist()
        return Kin(tuple(runs[i] for i in kept), repeat, tuple(inputs))


def _measured_alike(now: dict[str, float], runs: list[Run]) -> list[Run]:
    """A channel is used only if all the kin have it, so one run from a pipe must not be kin."""
    for name in (name for name in now if now[name] > 0):
        having = [run for run in runs if name in run.work and run.work[name][-1] > 0]
        sizing = name in (ch.SIZE_HINT, ch.INPUT_BYTES)
        if len(having) >= 2 and (sizing or 2 * len(having) > len(runs)):
            runs = having
    return runs


def _on_the_same_path(now: dict[str, float], runs: list[Run]) -> list[int]:
    """The runs that passed closest to the job's work so far.

    Inputs of one size, or of no visible size, may still be different problems.
    """
    names = [n for n in now if now[n] > 0 and all(n in run.work for run in runs)]
    if len(runs) <= _FEWEST_TWINS:
        return list(range(len(runs)))
    ratios = np.array([[run.work[name] / now[name] for name in names] for run in runs])
    gaps = np.log(ratios.clip(0.2, 5))
    # A run that passed the job's work between two stages did pass it.
    nearest = np.maximum(np.maximum(gaps[:, :, :-1], -gaps[:, :, 1:]), 0)
    distance = nearest.mean(axis=1).min(axis=1)
    furthest = 2 * np.partition(distance, _FEWEST_TWINS - 1)[_FEWEST_TWINS - 1] + _OTHER_PATH
    return [i for i, d in enumerate(distance) if d <= furthest]


def _sizes(channel: str, now: dict[str, float], runs: list[Run]) -> tuple[Floats, float] | None:
    """The log of each run's size and, last, the job's; and how far it moves late in a run."""
    if not now.get(channel) or not all(channel in run.work for run in runs):
        return None
    curves = np.array([run.work[channel] for run in runs])
    settled = curves[:, _SIZED_AT]
    if settled.min() <= 0:
        return None
    late = curves[:, LATE] / settled[:, None]
    drift = np.abs(np.log(np.maximum(late, 0.05))).mean(axis=0).max()
    return np.log(np.append(settled, now[channel])), float(drift)
