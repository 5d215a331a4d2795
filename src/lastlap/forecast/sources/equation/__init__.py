"""The equation source: how long this kind of program runs at this input size."""

from lastlap.forecast.sources.equation.estimator import Equations, Estimator, RuntimeEstimate

__all__ = ["Equations", "Estimator", "RuntimeEstimate"]
