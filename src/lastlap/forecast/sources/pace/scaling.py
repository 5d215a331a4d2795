"""Carries each kind of work over from earlier runs to a job of another size.

A counter's total may be constant, or follow the input, the memory, the clock or a sibling
counter, closely or loosely. Each such law is a Bayesian regression of logs. The earlier runs set
its odds, so the channels that carried over between them count most. A counter that only follows
the clock or its sibling then adds nothing, which keeps one fact from being counted many times.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lastlap.forecast.likelihood import student
from lastlap.forecast.sources.pace.runs import LATE, STAGES, TO_SHARES, steady_work
from lastlap.forecast.trace import Floats, Singles


class Regressors(NamedTuple):
    """The channels that one channel's total may follow, by their places; `None` if it has none."""

    size: int | None = None
    memory: int | None = None
    clock: int | None = None
    sibling: int | None = None


class _Law(NamedTuple):
    """ln(total) = constant + power * ln(regressor's total) + noise."""

    regressor: str | None
    power: float
    power_sigma: float
    noise: float
    odds: float = 0.0


_LAWS = (
    _Law(None, 0, 0, 0.01),
    _Law(None, 0, 0, 0.04),
    _Law(None, 0, 0, 0.15),
    _Law(None, 0, 0, 0.6),
    _Law("size", 1, 0.02, 0.01),
    _Law("size", 1, 0.1, 0.04),
    _Law("size", 1, 0.35, 0.12),
    _Law("size", 1, 0.6, 0.35),
    _Law("size", 1.2, 1, 0.04, odds=-1),
    # Memory has a large fixed part, so work often grows faster.
    _Law("memory", 1, 0.7, 0.03),
    _Law("memory", 1.5, 1, 0.15),
    _Law("clock", 1, 0.05, 0.03),
    _Law("clock", 1, 0.3, 0.15),
    _Law("sibling", 1, 0.02, 0.01, odds=1),
    _Law("sibling", 1, 0.2, 0.08, odds=1),
)
_POWER, _POWER_SIGMA, _NOISE, _ODDS = np.array([law[1:] for law in _LAWS]).T
_EXACT = np.array([law.regressor not in ("clock", "sibling") and law.noise < 0.05 for law in _LAWS])
#: A law's stated noise counts as this many inputs' worth of evidence.
_CONVICTION = 4
#: Added to work, as a share of its total, so that none at all has a logarithm.
FLOOR = 0.03
_TRACE = 0.0015
#: How far, as a share of the run, any feature of it may come early or late.
_JITTER = 0.005
_LEAST_SIGMA = 0.004
#: The slope of ln(work) over a run that counts as rising; steady work has 1.1 to 2.
_RISING = 0.15
_SINGLES_TO_SHARES = TO_SHARES.astype(np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class ScalingModels:
    """What some runs lead one to expect. Axes are channel, law and share done."""

    #: The runs' usual total of each channel; all else is in that unit.
    unit: Floats
    floor: Singles
    #: The logs of the usual work at each share, over `floor` and over a mere trace.
    curve: Singles
    bare_curve: Singles
    regressor: NDArray[np.intp]
    power: Singles
    #: At each of `STAGES`, which takes half the memory.
    sigma: Singles
    power_variance: Singles
    #: Minus infinity where a channel lacks the law's regressor.
    odds: Singles
    #: For each channel, from 0 to 1: how far the runs have shown that it carries over exactly.
    proven: Floats
    #: From 0 to 1: the share of the late stages through which it keeps rising.
    steadiness: Floats

    @staticmethod
    def fit(
        curves: Floats, inputs: tuple[int, ...], regressors: list[Regressors]
    ) -> "ScalingModels":
        """`curves` is runs x channels x stages; `inputs` tells which runs repeat each other."""
        places = [
            [getattr(p, law.regressor) if law.regressor else 0 for law in _LAWS] for p in regressors
        ]
        usable = np.array([[place is not None for place in row] for row in places])
        regressor = np.array([[place or 0 for place in row] for row in places])

        floors = FLOOR * steady_work(curves)
        logs = np.log(curves + floors[:, :, None])
        levels = logs[:, :, LATE].mean(axis=2)
        shapes = logs - levels[:, :, None]
        curve = shapes.mean(axis=0)
        floor = np.exp((np.log(floors) - levels).mean(axis=0))

        # Repeats of one input say nothing about a law, and only show how much runs vary.
        members = np.unique(inputs)[:, None] == np.array(inputs)
        by_input = members @ levels / members.sum(axis=1, keepdims=True)
        count, runs = members.shape
        strays = levels - members.T @ by_input
        rerun = np.square(_unexplained(strays, regressor, _POWER)).sum(axis=0) / max(
            runs - count, 1
        )
        noise = _NOISE**2 + rerun * count / runs

        centred = by_input - by_input.mean(axis=0)
        gaps, errors = centred[:, regressor], _unexplained(centred, regressor, _POWER)
        leverage, tilt = np.square(gaps).sum(axis=0) / noise, (gaps * errors).sum(axis=0) / noise
        power_variance = _POWER_SIGMA**2 / (1 + _POWER_SIGMA**2 * leverage)
        power = _POWER + power_variance * tilt
        surprise = np.square(errors).sum(axis=0) / noise - power_variance * tilt**2
        freedom = _CONVICTION + count - 1
        evidence = -0.5 * (
            (count - 1) * np.log(noise)
            + np.log1p(_POWER_SIGMA**2 * leverage)
            + freedom * np.log1p(surprise / _CONVICTION)
        )
        scatter = (_CONVICTION + surprise) / freedom

        wander = np.square(_unexplained(shapes - curve, regressor, power[:, :, None])).mean(axis=0)
        wander[..., 1:-1] = wander[..., 1:-1] / 2 + (wander[..., 2:] + wander[..., :-2]) / 4
        variance = (
            (noise * (1 + 1 / count) * scatter + rerun + _LEAST_SIGMA**2)[:, :, None]
            + wander * (1 + 2 / max(count - 1, 1))
            + np.square(_jitter(_unexplained(curve[None], regressor, power[:, :, None])[0]))
        )
        rises = np.diff(logs[:, :, LATE][:, :, ::2]) / (2 * STAGES[1])
        bare = np.maximum(np.exp(curve) - floor[:, None], 0) + _TRACE
        odds = np.where(usable, evidence + _ODDS, -np.inf)
        chances = np.exp(odds - odds.max(axis=1, keepdims=True))
        return ScalingModels(
            unit=np.exp(by_input.mean(axis=0)),
            floor=_singles(floor[:, None, None]),
            curve=_singles(curve @ TO_SHARES)[:, None],
            bare_curve=_singles(np.log(bare) @ TO_SHARES),
            regressor=regressor,
            power=_singles(power[:, :, None]),
            sigma=_singles(np.sqrt(variance)),
            power_variance=_singles((power_variance * scatter)[:, :, None]),
            odds=_singles(odds),
            steadiness=(rises > _RISING).mean(axis=(0, 2)),
            proven=chances @ _EXACT / chances.sum(axis=1) * (1 - 1 / count),
        )

    def fits(self, done: Floats) -> Singles:
        """The density of the work done so far, under each law, were each share the true one."""
        work = _singles(np.minimum(done / self.unit, 1e12))[:, None]
        implied = (np.log(work + _TRACE) - self.bare_curve)[self.regressor]
        level = (self.power * implied).clip(-30, 30)
        seen = work[:, None] + self.floor * np.exp(level)
        sigma = self.sigma.reshape(-1, len(STAGES)) @ _SINGLES_TO_SHARES
        variance = np.square(sigma).reshape(seen.shape) + self.power_variance * np.square(implied)
        errors = np.square(np.log(seen) - level - self.curve) / variance
        stretch = (work[:, None] + self.floor) / seen
        return np.asarray(
            student(errors) * stretch / np.sqrt(variance) * np.isfinite(self.odds)[:, :, None]
        )


def _unexplained(values: Floats, regressor: NDArray[np.intp], power: Floats) -> Floats:
    """Each channel less its regressor's part, for each law. The first axis is kept."""
    return np.asarray(values[:, :, None] - power * values[:, regressor])


def _jitter(curves: Floats) -> Floats:
    """What a slight shift in time does to a curve: a step is never met at quite the same stage."""
    steps = np.abs(np.diff(curves, prepend=curves[..., :1], append=curves[..., -1:]))
    return np.asarray(_JITTER * len(STAGES) * np.maximum(steps[..., :-1], steps[..., 1:]))


def _singles(values: Any) -> Singles:
    return np.asarray(values, dtype=np.float32)
