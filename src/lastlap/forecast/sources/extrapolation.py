"""Extends a rising share (printed progress, or input read) to its end; needs no earlier run."""

import numpy as np

from lastlap.core.durations import format_duration
from lastlap.forecast.evidence import Abstention
from lastlap.forecast.likelihood import Answer, Likelihood, total_time_likelihood
from lastlap.forecast.trace import Floats

_FEWEST_ADVANCES = 3
#: One advance of more than this share of the whole is a jump, not progress.
_LARGEST_JUMP = 0.5


def extrapolate(
    ages_s: Floats, shares: Floats, family: str, what: str, least_rise: float
) -> Answer | Abstention:
    """Estimates the end from the rate at which the share has been rising."""
    age_s = float(ages_s[-1])
    known = ~np.isnan(shares)
    ages_s, shares = ages_s[known], shares[known]
    if not len(shares):
        return Abstention(f"no {what} was seen")
    steps = shares[1:] - shares[:-1]
    if (steps < -0.02).any():
        return Abstention(f"its {what} has started again, so it does not measure the whole run")
    advances = (steps > 0).nonzero()[0] + 1
    if max(shares[0] * (len(advances) == 0), steps.max(initial=0.0)) > _LARGEST_JUMP:
        return Abstention(f"its {what} jumped to {shares[-1]:.0%} at once")
    if len(advances) < _FEWEST_ADVANCES or shares[-1] - shares[advances[0]] < least_rise:
        return Abstention(f"its {what} is not advancing")
    moments_s, reached = ages_s[advances], np.minimum(shares[advances], 1.0)
    (first_s, *_, last_s), (first, *_, last) = moments_s.tolist(), reached.tolist()
    span_s, risen = last_s - first_s, last - first
    if risen <= 0:
        return Abstention(f"its {what} is not advancing")
    rate = risen / span_s
    total_s = last_s + (1 - last) / rate
    gaps = ((reached - first - rate * (moments_s - first_s)) / risen).tolist()
    bend, wobble = sum(gaps) / len(gaps), max(map(abs, gaps))
    waited, complete = 1 - last_s / age_s, last > 0.995
    features = (last, complete, 5 * wobble, 5 * bend, 5 * waited, span_s / age_s, first)
    log_sigma = 0.05 + wobble + 0.1 * (1 - last)
    likelihood = total_time_likelihood("extrapolated", age_s, total_s, log_sigma, family, features)
    outlook = f"on course for {format_duration(total_s)}"
    if complete:
        outlook = "but work may follow that it does not measure"
    return Answer((likelihood,), f"its {what} is at {last:.0%}, {outlook}")


def joined(compared: list[Likelihood], says: str, own: Answer | Abstention) -> Answer | Abstention:
    """One answer from the comparison with earlier runs and the job's own extrapolation."""
    if not compared:
        return own
    if isinstance(own, Abstention):
        # With no counter in common, only the runs' lengths have been compared.
        return Answer(tuple(compared), says, any(one.family != "age" for one in compared))
    return Answer((*compared, *own.likelihoods), f"{says}; {own.says}")
