"""Carries each kind of work over from earlier runs to a job of another size.

A counter's total may be constant, or follow the input, the memory, the clock or a sibling
counter, closely or loosely. Each such law is a Bayesian regression of logs. The earlier runs set
its odds, so the channels that carried over between them count most. A counter that only follows
the clock or its sibling then adds nothing, which keeps one fact from being counted many times.

The runs are m in number, on n different inputs. For one channel and one law, y is the mean log of
a run's work over its late stages, and x is the same of the regressor. Both are averaged over the
runs of each input, and centred. A law states beta0, tau and sigma0:

    y = a + beta x + noise      noise ~ N(0, s sigma2)      beta ~ N(beta0, s tau^2)

with a flat prior on a, and a scaled inverse chi-squared one on s, of scale 1 and nu0 degrees of
freedom. Let rho2 be the variance of y - beta0 x between repeats of one input. Then:

    (1) sigma2 = sigma0^2 + rho2 n / m
    (2) e = y - beta0 x     s_xx = sum(x x) / sigma2, and likewise s_xe and s_ee
    (3) v = tau^2 / (1 + tau^2 s_xx)        beta = beta0 + v s_xe
    (4) q = s_ee - v s_xe^2     nu = nu0 + n - 1        s = (nu0 + q) / nu
    (5) ln evidence = -((n - 1) ln sigma2 + ln(1 + tau^2 s_xx) + nu ln(1 + q / nu0)) / 2

Let g(u) be the runs' mean log work at the share u of a run, less their y. If a job is at u, the
work of its regressor implies an x, and its own work w follows Student's t:

    (6) ln(w + floor exp(beta x)) - beta x - g(u) ~ t3(0, variance(u) + s v x^2)
    (7) variance(u) = s sigma2 (1 + 1 / n) + rho2 + the variance of the runs' shapes about g(u)
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lastlap.forecast.likelihood import SHARES, student
from lastlap.forecast.sources.pace.runs import LATE, STAGES, TO_SHARES, steady_work
from lastlap.forecast.trace import Floats, Singles


class Regressors(NamedTuple):
    """The channels that one channel's total may follow, by their places; `None` if it has none."""

    size: int | None = None
    memory: int | None = None
    clock: int | None = None
    sibling: int | None = None


class _Law(NamedTuple):
    """A prior; with no regressor, the total is constant."""

    regressor: str | None
    beta0: float
    tau: float
    sigma0: float
    log_prior: float = 0.0


_LAWS = (
    _Law(None, 0, 0, 0.01),
    _Law(None, 0, 0, 0.04),
    _Law(None, 0, 0, 0.15),
    _Law(None, 0, 0, 0.6),
    _Law("size", 1, 0.02, 0.01),
    _Law("size", 1, 0.1, 0.04),
    _Law("size", 1, 0.35, 0.12),
    _Law("size", 1, 0.6, 0.35),
    _Law("size", 1.2, 1, 0.04, log_prior=-1),
    # Memory has a large fixed part, so work often grows faster.
    _Law("memory", 1, 0.7, 0.03),
    _Law("memory", 1.5, 1, 0.15),
    _Law("clock", 1, 0.05, 0.03),
    _Law("clock", 1, 0.3, 0.15),
    _Law("sibling", 1, 0.02, 0.01, log_prior=1),
    _Law("sibling", 1, 0.2, 0.08, log_prior=1),
)
_BETA0, _TAU, _SIGMA0, _LOG_PRIOR = np.array([law[1:] for law in _LAWS]).T
_EXACT = np.array([law.regressor not in ("clock", "sibling") for law in _LAWS]) & (_SIGMA0 < 0.05)
#: A law's stated noise counts as this many inputs' worth of evidence.
_NU0 = 4
#: Added to work, as a share of its total, so that none at all has a logarithm.
FLOOR = 0.03
_LOW_FLOOR = 0.0015
#: How far, as a share of the run, any feature of it may come early or late.
_JITTER = 0.005
_LEAST_SIGMA = 0.004
#: The slope of ln(work) over a run that counts as rising; steady work has 1.1 to 2.
_RISING = 0.15
_LATE_SHARE = int(np.abs(SHARES - 0.75).argmin())
_SINGLES_TO_SHARES = TO_SHARES.astype(np.float32)


class WorkFit(NamedTuple):
    """A job's work against what is expected, by channel."""

    #: By channel, law and share done.
    density: Singles
    #: How far the work has passed the total that the laws expect, as a log; zero until it has.
    overdue: Floats
    #: The log of the laws' standard deviation, late in a run.
    spread: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class ScalingModels:
    """What some runs lead one to expect. Axes are channel, law and share done."""

    #: The runs' usual total of each channel; all else is in that unit.
    unit: Floats
    floor: Singles
    #: The logs of the usual work at each share, over `floor` and over `_LOW_FLOOR`.
    g: Singles
    bare_g: Singles
    regressor: NDArray[np.intp]
    beta: Singles
    #: s v, the variance of `beta`.
    beta_variance: Singles
    #: The root of (7), at each of `STAGES`, which takes half the memory.
    sigma: Singles
    #: Minus infinity where a channel lacks the law's regressor.
    log_odds: Singles
    chances: Floats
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
            [getattr(own, law.regressor) if law.regressor else 0 for law in _LAWS]
            for own in regressors
        ]
        usable = np.array([[place is not None for place in row] for row in places])
        regressor = np.array([[place or 0 for place in row] for row in places])
        floors = FLOOR * steady_work(curves)
        logs = np.log(curves + floors[:, :, None])
        y = logs[:, :, LATE].mean(axis=2)
        shapes = logs - y[:, :, None]
        g = shapes.mean(axis=0)
        floor = np.exp((np.log(floors) - y).mean(axis=0))

        fit = _regress(y, inputs, regressor)
        variance = fit.variance[:, :, None] + _shape_variance(shapes, regressor, fit)
        log_odds = np.where(usable, fit.log_evidence + _LOG_PRIOR, -np.inf)
        chances = np.exp(log_odds - log_odds.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        rises = np.diff(logs[:, :, LATE][:, :, ::2]) / (2 * STAGES[1])
        bare = np.maximum(np.exp(g) - floor[:, None], 0) + _LOW_FLOOR
        return ScalingModels(
            unit=np.exp(fit.a),
            floor=_singles(floor[:, None, None]),
            g=_singles(g @ TO_SHARES)[:, None],
            bare_g=_singles(np.log(bare) @ TO_SHARES),
            regressor=regressor,
            beta=_singles(fit.beta[:, :, None]),
            beta_variance=_singles(fit.beta_variance[:, :, None]),
            sigma=_singles(np.sqrt(variance)),
            log_odds=_singles(log_odds),
            chances=chances,
            steadiness=(rises > _RISING).mean(axis=(0, 2)),
            proven=chances @ _EXACT * (1 - 1 / fit.n),
        )

    def fit_of(self, done: Floats) -> "WorkFit":
        """How well the work done so far fits each law at each share: equation (6)."""
        w = _singles(np.minimum(done / self.unit, 1e12))[:, None]
        x = (np.log(w + _LOW_FLOOR) - self.bare_g)[self.regressor]
        beta_x = (self.beta * x).clip(-30, 30)
        floored = w[:, None] + self.floor * np.exp(beta_x)
        sigma = self.sigma.reshape(-1, len(STAGES)) @ _SINGLES_TO_SHARES
        variance = np.square(sigma).reshape(floored.shape) + self.beta_variance * np.square(x)
        errors = np.log(floored) - beta_x - self.g
        jacobian = (w[:, None] + self.floor) / floored
        usable = np.isfinite(self.log_odds)[:, :, None]
        return WorkFit(
            density=student(np.square(errors) / variance) * jacobian / np.sqrt(variance) * usable,
            overdue=(self.chances * errors[:, :, 0].clip(0)).sum(axis=1),
            spread=(self.chances * np.log(variance[:, :, _LATE_SHARE])).sum(axis=1) / 2,
        )


class _Regression(NamedTuple):
    """By channel and law; `a` is by channel."""

    n: int
    a: Floats
    beta: Floats
    beta_variance: Floats
    #: The part of (7) that is the same at every share.
    variance: Floats
    log_evidence: Floats


def _regress(
    y_of_runs: Floats, inputs: tuple[int, ...], regressor: NDArray[np.intp]
) -> _Regression:
    """Equations (1) to (5), for every channel and law at once."""
    # Repeats of one input say nothing about a law, and only show how much runs vary.
    members = np.unique(inputs)[:, None] == np.array(inputs)
    n, m = members.shape
    y = members @ y_of_runs / members.sum(axis=1, keepdims=True)
    within = _unexplained(y_of_runs - members.T @ y, regressor, _BETA0)
    rho2 = np.square(within).sum(axis=0) / max(m - n, 1)
    sigma2 = _SIGMA0**2 + rho2 * n / m

    a = y.mean(axis=0)
    x, e = (y - a)[:, regressor], _unexplained(y - a, regressor, _BETA0)
    s_xx, s_xe, s_ee = (product.sum(axis=0) / sigma2 for product in (x * x, x * e, e * e))
    v = _TAU**2 / (1 + _TAU**2 * s_xx)
    q, nu = s_ee - v * s_xe**2, _NU0 + n - 1
    s = (_NU0 + q) / nu
    deviance = (n - 1) * np.log(sigma2) + np.log1p(_TAU**2 * s_xx) + nu * np.log1p(q / _NU0)
    variance = s * sigma2 * (1 + 1 / n) + rho2 + _LEAST_SIGMA**2
    return _Regression(n, a, _BETA0 + v * s_xe, s * v, variance, -deviance / 2)


def _shape_variance(shapes: Floats, regressor: NDArray[np.intp], fit: _Regression) -> Floats:
    """The last term of (7), smoothed over neighbouring stages, with room for a shift in time."""
    g, beta = shapes.mean(axis=0), fit.beta[:, :, None]
    spread = np.square(_unexplained(shapes - g, regressor, beta)).mean(axis=0)
    spread[..., 1:-1] = spread[..., 1:-1] / 2 + (spread[..., 2:] + spread[..., :-2]) / 4
    shift = _jitter(_unexplained(g[None], regressor, beta)[0])
    return np.asarray(spread * (1 + 2 / max(fit.n - 1, 1)) + np.square(shift))


def _unexplained(values: Floats, regressor: NDArray[np.intp], beta: Floats) -> Floats:
    """Each channel less its regressor's part, for each law. The first axis is kept."""
    return np.asarray(values[:, :, None] - beta * values[:, regressor])


def _jitter(curves: Floats) -> Floats:
    """What a slight shift in time does to a curve: a step is never met at quite the same stage."""
    steps = np.abs(np.diff(curves, prepend=curves[..., :1], append=curves[..., -1:]))
    return np.asarray(_JITTER * len(STAGES) * np.maximum(steps[..., :-1], steps[..., 1:]))


def _singles(values: Any) -> Singles:
    return np.asarray(values, dtype=np.float32)
