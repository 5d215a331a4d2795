"""The common form of every source's answer: how well each possible share done fits.

The unknown is the share of its run that a job has behind it. Nothing here has a unit, so a job
of seconds and a job of days look alike.
"""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct

from lastlap.core.forecasts import Verdict
from lastlap.forecast.trace import Floats, Singles

MOST_ALTERNATIVES = 15

# Bins of ln(remaining / age), narrowest where extensions are decided.
_BINS = 96
_EDGES = -1.2 + 1.5 * np.sinh(np.linspace(-2.0, 2.6, _BINS + 1))
#: Remaining time over age at the edges of the bins.
EDGE_RATIOS: Floats = np.exp(_EDGES)
#: The share done in the middle of each bin; it falls from nearly 1 to nearly 0.
SHARES: Floats = 1 / (1 + np.exp((_EDGES[1:] + _EDGES[:-1]) / 2))
#: Before any evidence, a moment is equally likely to lie anywhere in its run.
PRIOR: Floats = -np.diff(1 / (1 + EDGE_RATIOS))
PRIOR /= PRIOR.sum()

#: An estimate's real error may be this many times what its source believes.
_WIDTHS = np.array([0.4, 1.0, 2.5, 6.0], dtype=np.float32)[:, None]
WIDTH_LOG_PRIOR: Singles = np.array([-2.0, 0.0, -1.0, -2.0], dtype=np.float32)
_NO_ALTERNATIVE: Singles = np.zeros(1, np.float32)


class Likelihood(Struct, frozen=True, eq=False, kw_only=True, gc=False):
    """One comparison between the job and what a source expects."""

    #: How it was obtained, and what it measures. The combiner learns how far to believe each kind
    #: and family; hardware events are of the family `other`.
    kind: str
    family: str = "other"
    #: How likely the job's readings are at each of `SHARES`, up to one factor. Each row is an
    #: alternative: a law that a counter may follow, or a width that an error may have.
    density: Singles
    #: The log-odds of each alternative before the combiner corrects them.
    log_prior: Singles = _NO_ALTERNATIVE
    #: Likewise its weight; below one where likelihoods repeat each other.
    weight: float = 1.0
    #: Numbers between -3 and 3 from which the combiner can tell how reliable it is. Bundles know
    #: them by their places, so add a new one at the end; older bundles then ignore it.
    features: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Outright:
    """An answer that needs no other source, if what it rests on is true."""

    #: The chance of each of `SHARES`.
    chances: Floats
    #: The chance that it is true. The pooled likelihoods decide only the rest.
    certainty: float
    #: It is a count towards a total that is known, not guessed.
    counted: bool = False

    def mixed(self, pooled: Floats) -> Floats:
        return self.certainty * self.chances + (1 - self.certainty) * pooled


@dataclass(frozen=True, eq=False)
class Answer:
    """What a source found, and a clause that says so."""

    likelihoods: tuple[Likelihood, ...]
    says: str
    #: Whether a forecast may rest on this alone.
    suffices: bool = True
    #: Whether the job is in its last phase, for a source that can tell.
    last_phase: Verdict = "cannot say"
    outright: Outright | None = None


def total_time_likelihood(
    kind: str,
    age_s: float,
    total_s: float,
    log_sigma: float,
    family: str = "other",
    features: tuple[float, ...] = (),
) -> Likelihood:
    """From an estimate of the whole runtime, and the spread of ln(true / estimated)."""
    density = at_widths(np.log(age_s / SHARES / total_s) / log_sigma)
    return Likelihood(
        kind=kind, family=family, density=density, log_prior=WIDTH_LOG_PRIOR, features=features
    )


def at_widths(errors: Floats) -> Singles:
    """The density of an error, in standard deviations, at each of `SHARES`."""
    return student(np.square(errors.astype(np.float32) / _WIDTHS)) / _WIDTHS


def student(squares: Singles) -> Singles:
    """A heavy-tailed bell, Student's t with three degrees of freedom, at squared errors."""
    bell: Singles = squares + 3
    np.divide(3, bell, out=bell)
    bell *= bell
    return bell
