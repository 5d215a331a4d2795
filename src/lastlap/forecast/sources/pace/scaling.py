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

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lastlap.forecast.likelihood import SHARES, student
from lastlap.forecast.sources.pace.runs import LATE, STAGES, at_shares, mean_of_runs, steady_work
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
_TAU2, _SIGMA02 = _TAU**2, _SIGMA0**2
#: As matrices, these take the mean of the late stages, and smooth over neighbouring stages.
_LATE_MEAN = np.eye(len(STAGES))[LATE].mean(axis=0)
_SMOOTH = np.eye(len(STAGES), dtype=np.float32)
_SMOOTH[:, 1:-1] = _SMOOTH[:, 1:-1] / 2 + (_SMOOTH[:, 2:] + _SMOOTH[:, :-2]) / 4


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
        curves: Floats, inputs: tuple[int, ...], regressors: Sequence[Regressors]
    ) -> "ScalingModels":
        """`curves` is runs x channels x stages; `inputs` tells which runs repeat each other."""
        regressor, log_prior = _laws_open_to(tuple(regressors))
        floors = FLOOR * steady_work(curves)
        logs = np.log(curves + floors[:, :, None])
        y = logs @ _LATE_MEAN
        shapes = logs - y[:, :, None]
        g = mean_of_runs(shapes)
        floor = np.exp(mean_of_runs(np.log(floors) - y))

        fit = _regress(y, inputs, regressor)
        beta = _singles(fit.beta[:, :, None])
        variance = _shape_variance(_singles(shapes - g), _singles(g), regressor, beta, fit.n)
        variance += _singles(fit.variance[:, :, None])
        log_odds = fit.log_evidence + log_prior
        chances = np.exp(log_odds - log_odds.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        late = logs[:, :, LATE][:, :, ::2]
        rising = late[:, :, 1:] - late[:, :, :-1] > _RISING * 2 * STAGES[1]
        bare = np.maximum(np.exp(g) - floor[:, None], 0) + _LOW_FLOOR
        return ScalingModels(
            unit=np.exp(fit.a),
            floor=_singles(floor[:, None, None]),
            g=at_shares(g)[:, None],
            bare_g=at_shares(np.log(bare)),
            regressor=regressor,
            beta=beta,
            beta_variance=_singles(fit.beta_variance[:, :, None]),
            sigma=np.sqrt(variance, out=variance),
            log_odds=_singles(log_odds),
            chances=chances,
            steadiness=rising.sum(axis=(0, 2)) / rising[:, 0].size,
            proven=chances @ _EXACT * (1 - 1 / fit.n),
        )

    def fit_of(self, done: Floats) -> "WorkFit":
        """How well the work done so far fits each law at each share: equation (6).

        These arrays are a forecast's largest. Reusing them keeps them in the processor's cache.
        """
        w = _singles(np.minimum(done / self.unit, 1e12))[:, None, None]
        x = (np.log(w[:, 0] + _LOW_FLOOR) - self.bare_g).take(self.regressor, axis=0)
        beta_x = self.beta * x
        beta_x.clip(-30, 30, out=beta_x)
        x *= x
        x *= self.beta_variance
        variance = at_shares(self.sigma)
        variance *= variance
        variance += x
        floored = np.exp(beta_x)
        floored *= self.floor
        floored += w
        errors = np.log(floored, out=x)
        errors -= beta_x
        errors -= self.g
        overdue = (self.chances * np.maximum(errors[:, :, 0], 0)).sum(axis=1)
        spread = (self.chances * np.log(variance[:, :, _LATE_SHARE])).sum(axis=1) / 2
        errors *= errors
        errors /= variance
        density = student(errors)
        # The Jacobian is (w + floor) / floored.
        floored *= np.sqrt(variance, out=variance)
        density /= floored
        density *= (w + self.floor) * np.isfinite(self.log_odds)[:, :, None]
        return WorkFit(density, overdue, spread)


@lru_cache(maxsize=256)
def _laws_open_to(regressors: tuple[Regressors, ...]) -> tuple[NDArray[np.intp], Floats]:
    """By channel and law: the regressor's place, and the log prior, minus infinity without one."""
    places = [
        [getattr(own, law.regressor) if law.regressor else 0 for law in _LAWS] for own in regressors
    ]
    usable = np.array([[place is not None for place in row] for row in places])
    regressor = np.array([[place or 0 for place in row] for row in places])
    return regressor, np.where(usable, _LOG_PRIOR, -np.inf)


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
    members, means = _members(inputs)
    n, m = members.shape
    y, rho2 = y_of_runs, 0.0
    if m > n:
        y = means @ y_of_runs
        within = _unexplained(y_of_runs - members.T @ y, regressor, _BETA0)
        rho2 = np.square(within).sum(axis=0) / (m - n)
    sigma2 = _SIGMA02 + rho2 * n / m

    a = mean_of_runs(y)
    y = y - a
    x, e = y.take(regressor, axis=1), _unexplained(y, regressor, _BETA0)
    s_xx, s_xe, s_ee = np.array([x * x, x * e, e * e]).sum(axis=1) / sigma2
    v = _TAU2 / (1 + _TAU2 * s_xx)
    q, nu = s_ee - v * s_xe**2, _NU0 + n - 1
    s = (_NU0 + q) / nu
    deviance = (n - 1) * np.log(sigma2) + np.log1p(_TAU2 * s_xx) + nu * np.log1p(q / _NU0)
    variance = s * (sigma2 * (1 + 1 / n)) + (rho2 + _LEAST_SIGMA**2)
    return _Regression(n, a, _BETA0 + v * s_xe, s * v, variance, -deviance / 2)


@lru_cache(maxsize=256)
def _members(inputs: tuple[int, ...]) -> tuple[Floats, Floats]:
    """By input and run: whether the run is of it, and its share in the input's mean."""
    members = (np.unique(inputs)[:, None] == np.array(inputs)).astype(np.float64)
    return members, members / members.sum(axis=1, keepdims=True)


def _shape_variance(
    deviations: Singles, g: Singles, regressor: NDArray[np.intp], beta: Singles, n: int
) -> Singles:
    """The last term of (7), smoothed over neighbouring stages, with room for a shift in time."""
    # A step is never met at quite the same stage, so the larger of those on either side counts.
    steps = np.zeros((2, *g.shape), dtype=np.float32)
    steps[0, :, 1:] = steps[1, :, :-1] = (g[:, 1:] - g[:, :-1]) * (_JITTER * len(STAGES))
    squares = _unexplained(np.concatenate([steps, deviations]), regressor, beta)
    squares *= squares
    variance: Singles = mean_of_runs(squares[2:]).reshape(-1, len(STAGES)) @ _SMOOTH
    variance *= 1 + 2 / max(n - 1, 1)
    variance = variance.reshape(squares[0].shape)
    variance += np.maximum(squares[0], squares[1])
    return variance


def _unexplained(values: Any, regressor: NDArray[np.intp], beta: Any) -> Any:
    """Each channel less its regressor's part, for each law. The first axis is kept."""
    part = values.take(regressor, axis=1)
    part *= beta
    return np.subtract(values[:, :, None], part, out=part)


def _singles(values: Any) -> Singles:
    return np.asarray(values, dtype=np.float32)
