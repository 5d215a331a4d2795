"""The equation source: how long this kind of program runs at this input size."""

from typing import TYPE_CHECKING

from lastlap.forecast.evidence import Abstention
from lastlap.forecast.likelihood import Answer, total_time_likelihood
from lastlap.forecast.sources.equation.estimator import Estimator, RuntimeEstimate

if TYPE_CHECKING:
    from lastlap.forecast.sources.inputs import SourceInputs

__all__ = ["Estimator", "RuntimeEstimate"]

NAME = "equation"


def answer(inputs: "SourceInputs") -> Answer | Abstention:
    estimate, age_s = inputs.estimate, inputs.age_s
    if isinstance(estimate, Abstention):
        return estimate
    if age_s > estimate.high_s and inputs.comparison.outlived:
        return Abstention("it has outlived its equation, and all its earlier runs")
    log_sigma = max(estimate.log_sigma, 0.05)
    likelihood = total_time_likelihood("equation", age_s, estimate.total_s, log_sigma)
    # A loose equation describes a class of programs, and says little about this one.
    suffices = estimate.log_sigma <= 0.25 and age_s <= estimate.high_s and not estimate.count_alone
    return Answer((likelihood,), estimate.says, suffices)
