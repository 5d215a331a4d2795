"""Pools the sources' likelihoods into one distribution of the share done, and so of the time left.

Each is heavy-tailed, so one that is far out is outvoted.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lastlap.core.forecasts import LEVELS
from lastlap.forecast.combiner import CORRECTIONS, Combiner
from lastlap.forecast.likelihood import EDGE_RATIOS, MOST_ALTERNATIVES, PRIOR, SHARES, Likelihood
from lastlap.forecast.trace import Floats, Singles

#: The chance kept for every likelihood being wrong together.
DOUBT = 0.01
#: The chance of each case, and a factor for all the weights in it. Most jobs are like their earlier
#: runs and a few are not. One set of weights for both would be too vague for most.
CASES = ((0.8, 1.0), (0.2, 0.25))
#: No alternative, and no share done, is ruled out further than this by one likelihood.
_FLOOR = 0.003
_LEVELS = np.array(LEVELS)
_LOG_PRIOR = np.log(PRIOR)
#: However sure the sources are of the share done, the job's speed may yet change.
_LOG_RATIOS = np.log(1 / SHARES - 1)
BLUR: Floats = np.exp(-0.5 * np.square((_LOG_RATIOS[:, None] - _LOG_RATIOS) / 0.05)) * PRIOR
BLUR /= BLUR.sum(axis=1, keepdims=True)


def log_priors(likelihoods: Sequence[Likelihood]) -> Singles:
    """By likelihood and alternative; minus infinity past a likelihood's last."""
    table = np.full((len(likelihoods), MOST_ALTERNATIVES), -np.inf, dtype=np.float32)
    for row, one in zip(table, likelihoods, strict=True):
        row[: len(one.log_prior)] = one.log_prior
    return table


def log_support(likelihoods: Sequence[Likelihood], corrections: Singles) -> Singles:
    """The log of each likelihood, unweighted. Its floor bounds the harm of a wrong one."""
    chances = _normalised(log_priors(likelihoods) + corrections[:, 1:]) + _FLOOR
    pairs = zip(chances, likelihoods, strict=True)
    mixed = np.array([row[: len(one.log_prior)] @ one.density for row, one in pairs]) + 1e-30
    return np.asarray(np.log(mixed / mixed.max(axis=1, keepdims=True) + _FLOOR))


def weighted_support(pools: Sequence[Sequence[Likelihood]], combiner: Combiner | None) -> Floats:
    """A row of `log_support`, weighted, for each likelihood of each pool in order.

    Each pool is weighed apart from the others. Without a combiner nothing is corrected.
    """
    likelihoods = [one for pooled in pools for one in pooled]
    corrections = np.zeros((len(likelihoods), CORRECTIONS), dtype=np.float32)
    if combiner is not None:
        corrections = combiner.corrections(pools)
    weights = np.array([one.weight for one in likelihoods]) * np.exp(corrections[:, 0])
    return np.asarray(weights[:, None] * log_support(likelihoods, corrections))


def belief(support: Floats) -> Floats:
    """The chance of each share done, for each row of summed log-likelihoods."""
    cases = [chance * _normalised(_LOG_PRIOR + factor * support) for chance, factor in CASES]
    pooled: Floats = np.add.reduce(cases)
    return (1 - DOUBT) * (pooled @ BLUR) + DOUBT * PRIOR


def within(pooled: Floats, each: Sequence[Floats]) -> Floats:
    """The pooled belief, with every quantile held between the least and the most of the sources'.

    Sources repeat each other, so that their product can be surer than any has reason to be.
    """
    below = np.cumsum(each, axis=1)
    held = pooled.cumsum().clip(below.min(axis=0), below.max(axis=0))
    return np.maximum(np.diff(held, prepend=0.0), 1e-12)


def information(chances: Floats) -> float:
    """How much a belief says beyond the prior, in nats."""
    return float(chances @ np.log(chances / PRIOR))


def remaining_quantiles(chances: Floats, age_s: float, lag_s: float) -> tuple[float, ...]:
    """Time left at each of `LEVELS`, for a job still running `lag_s` after its newest reading."""
    edges_s = EDGE_RATIOS * age_s
    below = np.zeros(len(edges_s))
    chances.cumsum(out=below[1:])
    passed = np.interp(lag_s, edges_s, below) if lag_s else 0.0
    ends_s = np.interp(passed + (1 - passed) * _LEVELS, below, edges_s)
    return tuple(np.maximum(ends_s - lag_s, 0.0).tolist())


def _normalised(logs: Any) -> Any:
    chances = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return chances / chances.sum(axis=-1, keepdims=True)
