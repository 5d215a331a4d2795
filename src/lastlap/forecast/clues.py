"""The common form in which every source speaks: how badly each possible share done fits.

The unknown is the share of its run that a job has behind it. Nothing here has a unit, so a job
of seconds and a job of days look alike.
"""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from lastlap.forecast.trace import Floats

Source = Literal["last phase", "equation", "pace", "history", "progress"]
SOURCES: tuple[Source, ...] = get_args(Source)

#: How a clue was obtained. The combiner learns how far each kind can be believed.
Kind = Literal[
    "level", "gain", "sized by memory", "shape", "extrapolated", "equation", "history", "phase"
]
#: What a clue measures; hardware events are `other`.
Family = Literal[
    "other", "age", "clock", "read", "write", "faults", "switches", "memory", "offset", "progress"
]
KINDS: tuple[Kind, ...] = get_args(Kind)
FAMILIES: tuple[Family, ...] = get_args(Family)
#: How many numbers a clue may give about its own footing.
NOTES = 8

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


@dataclass(frozen=True, eq=False, kw_only=True)
class Clue:
    """One comparison between the job and what a source expects."""

    kind: Kind
    family: Family = "other"
    #: For each of `SHARES`: the distance from what was expected, were that the share done.
    misfit: Floats
    #: The misfit that the source takes to be normal there.
    scale: Floats
    #: Its weight before the combiner corrects it; below one where clues repeat each other.
    weight: float = 1.0
    notes: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class Answer:
    """What a source found, and a clause that says so."""

    clues: tuple[Clue, ...]
    says: str
    #: Whether a forecast may rest on this alone.
    suffices: bool = True


def total_time_clue(
    kind: Kind,
    age_s: float,
    total_s: float,
    log_sigma: float,
    family: Family = "other",
    notes: tuple[float, ...] = (),
) -> Clue:
    """The clue given by an estimate of the whole runtime."""
    return Clue(
        kind=kind,
        family=family,
        misfit=np.log(age_s / SHARES / total_s),
        scale=np.full(len(SHARES), log_sigma),
        notes=notes,
    )
