"""How sure a mean over programs is, by resampling them."""

from collections.abc import Sequence

import numpy as np

_RESAMPLES = 2000


def interval(scores: Sequence[float], seed: int = 0) -> tuple[float, float]:
    """The 95% interval of the mean."""
    means = np.random.default_rng(seed).choice(scores, (_RESAMPLES, len(scores))).mean(axis=1)
    low, high = np.quantile(means, (0.025, 0.975))
    return float(low), float(high)
