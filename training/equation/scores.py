"""Measures of runtime error: ours, and the paper's three as printed."""

import numpy as np

from lastlap.forecast.trace import Floats


def error_total(actual: Floats, predicted: Floats) -> float:
    """Total error over total runtime."""
    return float(np.abs(actual - predicted).sum() / actual.sum())


def errors(actual: Floats, predicted: Floats) -> dict[str, float]:
    relative = np.abs(actual - predicted) / actual
    return {
        "error_total": error_total(actual, predicted),
        "error_median": float(np.median(relative)),
        "error_p90": float(np.quantile(relative, 0.9)),
        "too_low": float(np.mean(predicted < actual)),
    }


def ep(actual: Floats, predicted: Floats) -> Floats:
    """Equation 1, in percent."""
    return np.asarray(100 * np.abs(actual - predicted) / actual)


def maep(actual: Floats, predicted: Floats) -> float:
    """Equation 2, in percent. For reproduction only: listing every row twice halves it."""
    return 100 * error_total(actual, predicted) / len(actual)


def waep(actual: Floats, predicted: Floats) -> float:
    """Equation 3, in percent. For reproduction only: it too shrinks as rows are added."""
    return float(100 * (np.abs(actual - predicted) * actual).sum() / actual.sum() ** 2)
