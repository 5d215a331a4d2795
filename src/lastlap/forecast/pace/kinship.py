"""Picks the earlier runs that resemble a job, and carries their work over to its size."""

from dataclasses import dataclass

import numpy as np

from lastlap.core import channels as ch
from lastlap.forecast.pace.runs import STAGES, Run
from lastlap.forecast.trace import Floats

MOST_KIN = 12
#: The stage at which a run's input and memory count as its size.
SIZED_AT = int(0.7 * len(STAGES))

_SIGNATURE = (ch.READ_BYTES, ch.WRITE_BYTES, ch.PAGE_FAULTS, ch.INSTRUCTIONS)
#: Runs whose work for each CPU second differs from the best match by this much more, in mean
#: log ratio, are taken for another use of the program.
_OTHER_USE = 0.8

# What is assumed of ln(work) before the runs say more: standard deviations of the exponent of
# size, of a bend in that law, of one input against another, and of one run against its repeat.
_EXPONENT, _BEND, _INPUT, _REPEAT = 0.35, 0.1, 0.07, 0.04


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

    def within(self, tolerance: float) -> Floats:
        """1 for each run whose size may be the job's, 0 for the others."""
        return (np.abs(self.gaps) <= tolerance + self.drift[len(STAGES) // 2 :].max()) * 1.0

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


def carry_over(logs: Floats, gaps: Floats, sized: Floats) -> Carried:
    """Gaussian-process regression of ln(work) on ln(size), for each channel and stage.

    `logs` is runs x channels x stages. Work is taken to be in proportion to size where `sized`
    is 1 and independent of it where 0, until the runs show otherwise. A channel whose runs
    follow either law closely gets a small sigma, and so counts for more.
    """
    count = len(gaps)
    points = np.append(gaps, 0.0)
    apart = points[:, None] - points[None, :]
    kernel = (
        25.0
        + _EXPONENT**2 * np.outer(points, points)
        + _BEND**2 * np.exp(-(apart**2))
        + _INPUT**2 * np.exp(-((apart / 0.01) ** 2))
        + _REPEAT**2 * np.eye(count + 1)
    )
    inverse = np.linalg.inv(kernel[:count, :count])
    weights = inverse @ kernel[:count, count]
    variance = kernel[count, count] - weights @ kernel[:count, count]

    centred = gaps - gaps.mean()
    totals = logs[:, :, -1] - logs[:, :, -1].mean(axis=0)
    exponent = (centred @ totals + 1e-3 * sized) / (centred @ centred + 1e-3)
    level = logs - gaps[:, None, None] * (exponent > 0.5)[None, :, None]
    middle = level.mean(axis=0)
    rest = (level - middle).reshape(count, -1)
    surprise = ((inverse @ rest) * rest).sum(axis=0).reshape(middle.shape)
    # A tenth of a run's worth of doubt keeps runs that agree exactly from claiming certainty.
    scatter = np.sqrt((surprise + 0.1) / (count - 0.9))
    return Carried(
        mean=middle + (weights @ rest).reshape(middle.shape),
        sigma=np.sqrt(variance) * scatter,
        exponent=exponent,
        scatter=scatter[:, -1],
    )
