"""Pools the sources' clues into one distribution of the share done, and so of the time left.

Each clue is a heavy-tailed likelihood, so one that is far out is outvoted. A fitted model
(the bundle's `combiner`) corrects each one's weight and the odds of its alternatives, by its
kind, its footing and the company that it is in.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from lastlap.core.forecasts import LEVELS
from lastlap.forecast.likelihood import (
    EDGE_RATIOS,
    FAMILIES,
    KINDS,
    MOST_ALTERNATIVES,
    NOTES,
    PRIOR,
    SHARES,
    Likelihood,
)
from lastlap.forecast.onnx_sessions import Session
from lastlap.forecast.trace import Floats, Singles

#: Raised whenever the features below change meaning; a combiner fitted on others is refused.
FEATURES_VERSION = 1
FAMILY_COLUMNS = slice(len(KINDS), len(KINDS) + len(FAMILIES))
FEATURES = FAMILY_COLUMNS.stop + NOTES + 2
#: For each clue, the log of a factor for its weight, and then one for each alternative's odds.
CORRECTIONS = 1 + MOST_ALTERNATIVES
#: The chance kept for every clue being wrong together.
DOUBT = 0.01
#: No alternative, and no share done, is ruled out further than this by one clue.
_STRAY = 0.003
_KIND_ROWS = np.eye(len(KINDS), dtype=np.float32)
_FAMILY_ROWS = np.diag([family != "other" for family in FAMILIES]).astype(np.float32)
_NO_NOTES = (0.0,) * NOTES
_LEVELS = np.array(LEVELS)
_LOG_PRIOR = np.log(PRIOR)
#: However sure the clues are of the share done, the job's speed may yet change.
_LOG_RATIOS = np.log(1 / SHARES - 1)
BLUR: Floats = np.exp(-0.5 * np.square((_LOG_RATIOS[:, None] - _LOG_RATIOS) / 0.1)) * PRIOR
BLUR /= BLUR.sum(axis=1, keepdims=True)


def features_of(clues: Sequence[Likelihood]) -> Singles:
    """A row for each clue. None of it names an event or has a unit."""
    kinds = Counter(clue.kind for clue in clues)
    # Beside earlier runs' work, the other sources mostly repeat what is known.
    company = {kind: ("level" in kinds, math.log(count) / 2) for kind, count in kinds.items()}
    features = np.empty((len(clues), FEATURES), dtype=np.float32)
    features[:, : len(KINDS)] = _KIND_ROWS[[KINDS.index(clue.kind) for clue in clues]]
    features[:, FAMILY_COLUMNS] = _FAMILY_ROWS[[FAMILIES.index(clue.family) for clue in clues]]
    features[:, FAMILY_COLUMNS.stop :] = [
        (*clue.notes, *_NO_NOTES[len(clue.notes) :], *company[clue.kind]) for clue in clues
    ]
    features[np.isnan(features)] = 0
    return features.clip(-3, 3)


def log_support(clues: Sequence[Likelihood], corrections: Singles) -> Singles:
    """Each clue's log-likelihood, unweighted. Its floor bounds the harm of a wrong clue."""
    odds = np.full((len(clues), MOST_ALTERNATIVES), -np.inf, dtype=np.float32)
    for row, clue in zip(odds, clues, strict=True):
        row[: len(clue.odds)] = clue.odds
    chances = _normalised(odds + corrections[:, 1:]) + _STRAY
    fits = np.array([row[: len(c.odds)] @ c.fits for row, c in zip(chances, clues, strict=True)])
    return np.asarray(np.log((fits + 1e-30) / (fits.max(axis=1, keepdims=True) + 1e-30) + _STRAY))


def weigh_clues(companies: Sequence[Sequence[Likelihood]], network: Session | None) -> Floats:
    """Each clue's weighted log-likelihood for each share done; without a network, uncorrected.

    A clue is weighed in its own company alone. The rows follow the companies' clues in order.
    """
    clues = [clue for company in companies for clue in company]
    corrections = np.zeros((len(clues), CORRECTIONS), dtype=np.float32)
    if network is not None:
        features = np.concatenate([features_of(company) for company in companies])
        (corrections,) = network.run(None, {"features": features})
    weights = np.array([clue.weight for clue in clues]) * np.exp(corrections[:, 0])
    return np.asarray(weights[:, None] * log_support(clues, corrections))


def belief(support: Floats) -> Floats:
    """The chance of each share done, for each row of summed log-likelihoods."""
    pooled: Floats = _normalised(_LOG_PRIOR + support)
    return (1 - DOUBT) * (pooled @ BLUR) + DOUBT * PRIOR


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
