"""Places a job by the shape of its past, whatever its size.

If earlier runs stopped reading at 40% of their time and this job stopped at half its present
age, it is 80% done.
"""

from dataclasses import dataclass

import numpy as np

from lastlap.forecast.likelihood import student
from lastlap.forecast.sources.pace.runs import (
    STAGES,
    at_shares,
    interpolation,
    mean_of_runs,
    steady_work,
)
from lastlap.forecast.sources.pace.scaling import FLOOR
from lastlap.forecast.trace import Floats, Singles

#: The points of a job's past, as shares of its age, that make up its shape.
PAST = np.array([0.15, 0.3, 0.45, 0.6, 0.72, 0.82, 0.9, 0.96])
#: A shape that changes less than this from stage to stage places nothing.
_LEAST_CHANGE = 0.012
_LEAST_SIGMA = 0.015
_TO_PAST = interpolation(np.outer(PAST, STAGES).ravel()).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Shapes:
    """Of the channels whose rate changes during a run: their past, seen from each stage."""

    #: Their places among all the channels.
    rows: list[int]
    #: By row, point of `PAST` and stage.
    usual: Singles
    sigma: Singles
    #: The log of how much each shape changes, over how much it differs between runs.
    clarity: list[float]

    @staticmethod
    def fit(curves: Floats) -> "Shapes":
        """`curves` is runs x channels x stages."""
        steady = steady_work(curves)[:, :, None]
        # In units of the steady work, so that any amount fits single precision.
        floored = (np.minimum(curves / steady, 1e30) + FLOOR).astype(np.float32)
        theirs = floored.reshape(-1, len(STAGES)) @ _TO_PAST
        theirs = theirs.reshape(*curves.shape[:2], len(PAST), len(STAGES))
        theirs /= floored[:, :, None]
        usual = mean_of_runs(theirs)
        later = usual[:, :, len(STAGES) // 3 :]
        later = later - later.sum(axis=2, keepdims=True) / later.shape[2]
        change = np.sqrt(np.einsum("cps,cps->c", later, later) / later[0].size)
        rows = (change > _LEAST_CHANGE).nonzero()[0]
        theirs, usual = theirs.take(rows, axis=1), usual.take(rows, axis=0)
        theirs -= usual
        theirs *= theirs
        sigma = np.sqrt(mean_of_runs(theirs).sum(axis=1) / len(PAST) + _LEAST_SIGMA**2)
        clarity = np.log(change[rows] * len(STAGES) / sigma.sum(axis=1))
        return Shapes(rows.tolist(), usual, at_shares(sigma), clarity.tolist())

    def density(self, done: Floats, past: Floats) -> Singles:
        """For each of `rows`, given every channel's work now and at each of `PAST`."""
        floor = np.where(done > 0, FLOOR * done, 1.0)[:, None]
        own = ((past + floor) / (done[:, None] + floor)).take(self.rows, axis=0)
        gaps = self.usual - own.astype(np.float32)[:, :, None]
        distances = np.sqrt(np.einsum("cps,cps->cs", gaps, gaps) / len(PAST))
        return student(np.square(at_shares(distances) / self.sigma))[:, None]

    def ending(self, done: Floats, past: Floats) -> Floats:
        """For each of `rows`, from 0 to 1: how well the end fits, beside the best fit."""
        density = self.density(done, past)[:, 0]
        return np.asarray(density[:, 0] / density.max(axis=1), dtype=np.float64)
