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
_LEVELS, _DECILES = np.array(LEVELS), np.array([0.1, 0.5, 0.9])
_LOG_PRIOR = np.log(PRIOR)
#: However sure the sources are of the share done, the job's speed may yet change.
_LOG_RATIOS = np.log(1 / SHARES - 1)
BLUR: Floats = np.exp(-0.5 * np.square((_LOG_RATIOS[:, None] - _LOG_RATIOS) / 0.05)) * PRIOR
BLUR /= BLUR.sum(axis=1, keepdims=True)

#: Remaining time at 10%, 50% and 90%.
Quantiles = tuple[float, float, float]


def log_priors(likelihoods: Sequence[Likelihood]) -> Singles:
    """By likelihood and alternative; minus infinity past a likelihood's last."""
    table = np.full((len(likelihoods), MOST_ALTERNATIVES), -np.inf, dtype=np.float32)
    odds = [one.log_prior for one in likelihoods]
    table[np.arange(MOST_ALTERNATIVES) < np.array([*map(len, odds)])[:, None]] = np.concatenate(
        odds
    )
    return table


def log_support(likelihoods: Sequence[Likelihood], corrections: Singles) -> Singles:
    """The log of each likelihood, unweighted. Its floor bounds the harm of a wrong one."""
    chances = _normalised(log_priors(likelihoods) + corrections[:, 1:]) + _FLOOR
    mixed = np.empty((len(likelihoods), len(SHARES)), dtype=np.float32)
    for row, one, out in zip(chances, likelihoods, mixed, strict=True):
        row[: len(one.density)].dot(one.density, out)
    mixed += 1e-30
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
    below = np.array([pooled, *each]).cumsum(axis=1)
    held: Floats = np.minimum(np.maximum(below[0], below[1:].min(axis=0)), below[1:].max(axis=0))
    held[1:] -= held[:-1]
    return np.maximum(held, 1e-12)


def information(chances: Floats) -> Floats:
    """How much each belief says beyond the prior, in nats."""
    return np.asarray((chances * np.log(chances / PRIOR)).sum(axis=-1))


def quantiles_of(beliefs: Floats, ages_s: Sequence[float]) -> list[Quantiles]:
    """For each row, at the job's newest reading."""
    below = beliefs.cumsum(axis=1)
    bins = (below[:, None, :-1] < _DECILES[:, None]).sum(axis=2)
    rows = np.arange(len(beliefs))[:, None]
    short = (below[rows, bins] - _DECILES) / beliefs[rows, bins]
    ratios = EDGE_RATIOS[bins + 1] * (1 - short) + EDGE_RATIOS[bins] * short
    return [*map(tuple, (ratios * np.array(ages_s)[:, None]).tolist())]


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
