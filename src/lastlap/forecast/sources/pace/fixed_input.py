"""Finds the part of a program's input that every run has, such as a reference genome.

Work follows the rest of the input, so no power of the whole would fit both small and large runs.
"""

import numpy as np

from lastlap.forecast.trace import Floats

#: The parts that are tried, as shares of the smallest input.
_SHARES = np.append(0.0, 1 - np.geomspace(0.8, 0.003, 16))
_FEWEST_INPUTS = 5
#: A fixed part must leave at most this share of the variance that none leaves.
_MOST_LEFT = 0.5


def fixed_input(sizes: Floats, work: Floats, inputs: int) -> float:
    """The size to take from each run's, so that its work is in proportion; usually zero."""
    if inputs < _FEWEST_INPUTS:
        return 0.0
    parts = _SHARES * sizes.min()
    left = np.log(work / (sizes - parts[:, None])).var(axis=1)
    return float(parts[left.argmin()]) if left.min() < _MOST_LEFT * left[0] else 0.0
