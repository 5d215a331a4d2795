"""Fits a straight line that a few odd points cannot move, by Theil and Sen's method."""

import numpy as np

from lastlap.forecast.trace import Floats

#: Every pair of points is looked at, so only the last of many are used.
_MOST_POINTS = 200


def median_line(x: Floats, y: Floats) -> tuple[float, float]:
    """Its intercept and slope."""
    x, y = x[-_MOST_POINTS:], y[-_MOST_POINTS:]
    across, up = np.subtract.outer(x, x), np.subtract.outer(y, y)
    slope = float(np.median(up[across > 0] / across[across > 0])) if np.ptp(x) else 0.0
    return float(np.median(y - slope * x)), slope
