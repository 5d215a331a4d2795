"""Picks the earlier runs that resemble a job, and carries their work over to its size."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lastlap.core import channels as ch
from lastlap.forecast.pace.runs import STAGES, Run
from lastlap.forecast.trace import Floats

MOST_KIN = 12
#: The stage at which a run's input and memory count as its size.
SIZED_AT = int(0.7 * len(STAGES))
#: A late stage that still comes before most programs' wrap-up.
STEADY_AT = int(0.88 * len(STAGES))

_SIGNATURE = (ch.READ_BYTES, ch.WRITE_BYTES, ch.PAGE_FAULTS, ch.INSTRUCTIONS)
#: Runs whose work for each CPU second differs from the best match by this much more, in mean
#: log ratio, are taken for another use of the program.
_OTHER_USE = 0.8

# What is assumed of ln(work) before the runs say more: standard deviations of the exponent of
# size, of a bend in that law, and of one input against another of its size.
_EXPONENT, _BEND, _INPUT = 0.35, 0.1, 0.08
#: So much doubt, counted in inputs, keeps runs that agree exactly from claiming certainty.
_DOUBT = 0.1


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


@dataclass(frozen=True, eq=False)
class Sizes:
    """Some measure of the runs' sizes, each as the log of its ratio to the job's."""

    gaps: Floats
    #: For each stage, how far the measure is then from its value at `SIZED_AT`, in logs.
    drift: Floats

    @staticmethod
    def of(channel: str, now: dict[str, float], runs: list[Run]) -> "Sizes | None":
        if not now.get(channel) or not all(channel in run.work for run in runs):
            return None
        curves = np.array([run.work[channel] for run in runs])
        settled = curves[:, SIZED_AT]
        if settled.min() <= 0:
            return None
        drift = np.abs(np.log(np.maximum(curves / settled[:, None], 0.05))).mean(axis=0)
        return Sizes(np.log(settled / now[channel]), drift)

    def alike(self, tolerance: float) -> NDArray[np.bool_]:
        """For each pair among the runs and, last, the job: whether their sizes may be one."""
        gaps = np.append(self.gaps, 0.0)
        slack = tolerance + self.drift[len(STAGES) // 2 : STEADY_AT].max()
        return np.asarray(np.abs(gaps[:, None] - gaps[None, :]) <= slack)

    def only(self, kept: list[int]) -> "Sizes":
        return Sizes(self.gaps[kept], self.drift)


@dataclass(frozen=True, eq=False)
class Carried:
    """What the runs lead one to expect of the job, in logs; rows are channels."""

    mean: Floats
    sigma: Floats
    #: The power of size that each channel's total follows, and how far the runs stray from it.
    exponent: Floats
    scatter: Floats


def input_averages(alike: NDArray[np.bool_]) -> Floats:
    """The matrix that averages the runs of each input; a row for each input."""
    first = alike.argmax(axis=1)
    members = np.unique(first)[:, None] == first[None, :]
    return np.asarray(members / members.sum(axis=1, keepdims=True))


def carry_over(logs: Floats, averages: Floats, gaps: Floats, sized: bool) -> Carried:
    """Gaussian-process regression of ln(work) on ln(size), for each channel and stage.

    `logs` is runs x channels x stages. Work is taken to be in proportion to size or independent
    of it, whichever is nearer; `sized` decides where the runs cannot. A channel whose inputs
    follow either law closely gets a small sigma, and so counts for more. Repeats of one input
    say nothing about that, and only show how much runs vary.
    """
    count, shape = len(averages), logs.shape[1:]
    means = averages @ logs.reshape(len(logs), -1)
    strays = logs.reshape(len(logs), -1) - (averages > 0).T @ means
    noise = (strays**2).sum(axis=0) / max(len(logs) - count, 1)

    gaps = averages @ gaps
    points = np.append(gaps, 0.0)
    kernel = (
        25.0
        + _EXPONENT**2 * np.outer(points, points)
        + _BEND**2 * np.exp(-((points[:, None] - points[None, :]) ** 2))
        + _INPUT**2 * np.eye(count + 1)
    )
    inverse = np.linalg.inv(kernel[:count, :count])
    weights = inverse @ kernel[:count, count]
    variance = kernel[count, count] - weights @ kernel[:count, count]

    centred = gaps - gaps.mean()
    steady = means.reshape(count, *shape)[:, :, STEADY_AT]
    exponent = (centred @ steady + 1e-3 * sized) / (centred @ centred + 1e-3)
    level = means - np.outer(gaps, np.repeat(exponent > 0.5, shape[1]))
    middle = level.mean(axis=0)
    rest = level - middle
    surprise = ((inverse @ rest) * rest).sum(axis=0)
    scatter = (surprise + _DOUBT) / (count - 1 + _DOUBT)
    return Carried(
        mean=(middle + weights @ rest).reshape(shape),
        sigma=np.sqrt(variance * scatter + noise).reshape(shape),
        exponent=exponent,
        scatter=np.sqrt(scatter).reshape(shape)[:, STEADY_AT],
    )


def repeated(logs: Floats) -> Carried:
    """What runs of the job's own input lead one to expect."""
    channels = logs.shape[1]
    sigma = logs.std(axis=0, ddof=1) * np.sqrt(1 + 1 / len(logs))
    return Carried(logs.mean(axis=0), sigma, np.zeros(channels), np.ones(channels))


@dataclass(frozen=True, eq=False)
class Kin:
    """The runs that a job is compared with."""

    runs: list[Run]
    #: They are all runs of what looks like the job's own input.
    repeat: bool
    averages: Floats
    size: Sizes | None
    memory: Sizes | None

    @staticmethod
    def of(now: dict[str, float], runs: list[Run]) -> "Kin":
        runs = same_use(now, runs)
        size = Sizes.of(ch.SIZE_HINT, now, runs) or Sizes.of(ch.INPUT_BYTES, now, runs)
        memory = Sizes.of(ch.RSS_BYTES, now, runs)
        alike = np.ones((len(runs) + 1,) * 2, dtype=bool)
        for measure, tolerance in ((size, 0.002), (memory, 0.03)):
            if measure:
                alike &= measure.alike(tolerance)
        twins = np.flatnonzero(alike[-1, :-1]).tolist()
        repeat = len(twins) >= 2
        # Repeats of the same input make the other runs beside the point; else take the nearest.
        distances = np.abs(size.gaps) if size else np.zeros(len(runs))
        kept = sorted(twins if repeat else range(len(runs)), key=lambda i: (distances[i], -i))
        kept = kept[:MOST_KIN]
        return Kin(
            runs=[runs[i] for i in kept],
            repeat=repeat,
            averages=input_averages(alike[np.ix_(kept, kept)]),
            size=size.only(kept) if size else None,
            memory=memory.only(kept) if memory else None,
        )
