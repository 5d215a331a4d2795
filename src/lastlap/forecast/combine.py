"""Pools the sources' clues into one distribution of the share done, and so of the time left.

Each clue is a heavy-tailed likelihood, so one that is far out is outvoted. A fitted model
(the bundle's `combiner`) corrects each one's scale and weight, by its kind, its footing and how
it stands to the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from lastlap.core.forecasts import LEVELS
from lastlap.forecast.clues import EDGE_RATIOS, FAMILIES, KINDS, NOTES, PRIOR, SHARES, Clue
from lastlap.forecast.trace import Floats

Singles = NDArray[np.float32]

#: Raised whenever the features below change meaning; a combiner fitted on others is refused.
FEATURES_VERSION = 1
_STANDING = 7
FEATURES = len(KINDS) + len(FAMILIES) + NOTES + _STANDING
FAMILY_COLUMNS = slice(len(KINDS), len(KINDS) + len(FAMILIES))
#: The chance kept for every clue being wrong together.
DOUBT = 0.01
FREEDOM = 3.0
#: The likelihood of a clue that is simply wrong, against one that fits exactly.
STRAY = 0.02
_LOG_PRIOR = np.log(PRIOR).astype(np.float32)


class Network(Protocol):
    """An onnxruntime session: `features` in, two corrections a clue out."""

    def run(self, outputs: None, inputs: dict[str, Singles]) -> Sequence[Any]: ...


@dataclass(frozen=True, eq=False)
class Hearing:
    """Clues as arrays, one row for each."""

    misfit: Singles
    scale: Singles
    weight: Singles
    features: Singles

    @staticmethod
    def of(clues: Sequence[Clue]) -> "Hearing":
        misfit = np.array([clue.misfit for clue in clues], dtype=np.float32).clip(-50, 50)
        scale = np.array([clue.scale for clue in clues], dtype=np.float32).clip(1e-3, 50)
        weight = np.array([clue.weight for clue in clues], dtype=np.float32)
        features = np.zeros((len(clues), FEATURES), dtype=np.float32)
        for row, clue in zip(features, clues, strict=True):
            row[KINDS.index(clue.kind)] = 1
            row[len(KINDS) + FAMILIES.index(clue.family)] = clue.family != "other"
            row[FAMILY_COLUMNS.stop : FAMILY_COLUMNS.stop + len(clue.notes)] = clue.notes
        # What each clue says alone, and how it stands to the uncorrected verdict of all.
        support = log_support(misfit, scale, weight)
        together = _normalised(_LOG_PRIOR + support.sum(axis=0))
        alone = _normalised(_LOG_PRIOR + support / weight[:, None])
        share = alone @ SHARES
        spread = np.sqrt(np.maximum(alone @ SHARES**2 - share**2, 1e-6))
        strain = np.log1p(np.abs(misfit) / scale)
        features[:, -_STANDING:] = np.column_stack(
            [
                np.log(scale @ together) / 2 + 1,
                np.log(spread) / 2 + 1,
                strain.min(axis=1),
                strain @ together,
                share,
                3 * (share - together @ SHARES),
                np.full(len(clues), np.log(len(clues)) / 3),
            ]
        )
        return Hearing(misfit, scale, weight, np.nan_to_num(features).clip(-3, 3))


def log_support(misfit: Singles, scale: Singles, weight: Singles) -> Singles:
    """Each clue's weighted log-likelihood. Its floor bounds the harm that a wrong clue can do."""
    fit = (1 + np.square(misfit / scale) / FREEDOM) ** -2
    return np.asarray(weight[:, None] * np.log(fit + STRAY))


def corrected(scale: Singles, weight: Singles, corrections: Singles) -> tuple[Singles, Singles]:
    """Applies the combiner's output: the logs of a factor for the scale and one for the weight."""
    return scale * np.exp(corrections[:, :1]), weight * np.exp(corrections[:, 1])


def weigh_clues(clues: Sequence[Clue], network: Network | None) -> Floats:
    """Each clue's log-likelihood for each share done; without a network, uncorrected."""
    hearing = Hearing.of(clues)
    scale, weight = hearing.scale, hearing.weight
    if network is not None:
        (corrections,) = network.run(None, {"features": hearing.features})
        scale, weight = corrected(scale, weight, corrections)
    return np.asarray(log_support(hearing.misfit, scale, weight), dtype=np.float64)


def belief(support: Floats) -> Floats:
    """The chance of each share done, given some clues' log-likelihoods."""
    return (1 - DOUBT) * _normalised(_LOG_PRIOR + support.sum(axis=0)) + DOUBT * PRIOR


def information(chances: Floats) -> float:
    """How much a belief says beyond the prior, in nats."""
    return float(chances @ np.log(chances / PRIOR))


def remaining_quantiles(chances: Floats, age_s: float, lag_s: float) -> tuple[float, ...]:
    """Time left at each of `LEVELS`, for a job still running `lag_s` after its newest reading."""
    edges_s = EDGE_RATIOS * age_s
    below = np.append(0.0, np.cumsum(chances))
    passed = np.interp(lag_s, edges_s, below)
    ends_s = np.interp(passed + (1 - passed) * np.array(LEVELS), below, edges_s)
    return tuple(np.maximum(ends_s - lag_s, 0.0).tolist())


def _normalised(logs: Any) -> Floats:
    chances: Floats = np.exp(logs - logs.max(axis=-1, keepdims=True)).astype(np.float64)
    chances /= chances.sum(axis=-1, keepdims=True)
    return chances
