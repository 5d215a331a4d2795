"""The common form in which every source speaks: how well each possible share done fits.

The unknown is the share of its run that a job has behind it. Nothing here has a unit, so a job
of seconds and a job of days look alike.
"""

from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from lastlap.forecast.trace import Floats, Singles

Source = Literal["last phase", "equation", "pace", "history", "progress"]
SOURCES: tuple[Source, ...] = get_args(Source)

#: How a clue was obtained. The combiner learns how far each kind can be believed.
Kind = Literal["level", "gain", "shape", "extrapolated", "equation", "history", "phase"]
#: What a clue measures; hardware events are `other`.
Family = Literal[
    "other",
    "age",
    "clock",
    "read",
    "write",
    "read calls",
    "write calls",
    "faults",
    "memory",
    "offset",
    "progress",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
FAMILIES: tuple[Family, ...] = get_args(Family)
#: How many numbers a clue may give about its own footing.
NOTES = 7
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
WIDTH_ODDS: Singles = np.array([-2.0, 0.0, -1.0, -2.0], dtype=np.float32)


@dataclass(frozen=True, eq=False, kw_only=True)
class Likelihood:
    """One comparison between the job and what a source expects."""

    kind: Kind
    family: Family = "other"
    #: How likely the job's readings are at each of `SHARES`, up to one factor. Each row is an
    #: alternative account: a law that a counter may follow, or a width that an error may have.
    fits: Singles
    #: The log-odds of each alternative before the combiner corrects them.
    odds: Singles = field(default_factory=lambda: np.zeros(1, np.float32))
    #: Likewise its weight; below one where clues repeat each other.
    weight: float = 1.0
    notes: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Answer:
    """What a source found, and a clause that says so."""

    clues: tuple[Likelihood, ...]
    says: str
    #: Whether a forecast may rest on this alone.
    suffices: bool = True


def total_time_likelihood(
    kind: Kind,
    age_s: float,
    total_s: float,
    log_sigma: float,
    family: Family = "other",
    notes: tuple[float, ...] = (),
) -> Likelihood:
    """The clue given by an estimate of the whole runtime."""
    fits = at_widths(np.log(age_s / SHARES / total_s) / log_sigma)
    return Likelihood(kind=kind, family=family, fits=fits, odds=WIDTH_ODDS, notes=notes)


def at_widths(errors: Floats) -> Singles:
    """The fits for an error, in standard deviations, at each of `SHARES`."""
    return student(np.square(errors.astype(np.float32) / _WIDTHS)) / _WIDTHS


def student(squares: Singles) -> Singles:
    """A heavy-tailed bell, Student's t with three degrees of freedom, at squared errors."""
    return np.asarray(np.square(3 / (3 + squares)))
