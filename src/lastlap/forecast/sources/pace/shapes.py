"""Places a job by the shape of its past, whatever its size.

If earlier runs stopped reading at 40% of their time and this job stopped at half its present
age, it is 80% done.
"""

from dataclasses import dataclass

import numpy as np

from lastlap.forecast.likelihood import student
from lastlap.forecast.sources.pace.runs import STAGES, TO_SHARES, interpolation, steady_work
from lastlap.forecast.sources.pace.scaling import FLOOR
from lastlap.forecast.trace import Floats, Singles

#: The points of a job's past, as shares of its age, that make up its shape.
PAST = np.array([0.15, 0.3, 0.45, 0.6, 0.72, 0.82, 0.9, 0.96])
#: A shape that changes less than this from stage to stage places nothing.
_LEAST_CHANGE = 0.012
_LEAST_SIGMA = 0.015
_TO_PAST = interpolation(np.outer(STAGES, PAST).ravel())


@dataclass(frozen=True, eq=False)
class Shapes:
    """Of the channels whose rate changes during a run: their past, seen from each stage."""

    #: Their places among all the channels.
    rows: list[int]
    usual: Floats
    sigma: Floats
    #: The log of how much each shape changes, over how much it differs between runs.
    clarity: Floats

    @staticmethod
    def fit(curves: Floats) -> "Shapes":
        """`curves` is runs x channels x stages."""
        floor = FLOOR * steady_work(curves)[:, :, None]
        theirs = (curves @ _TO_PAST).reshape(*curves.shape, len(PAST)) + floor[..., None]
        theirs /= (curves + floor)[..., None]
        usual = theirs.mean(axis=0)
        sigma = np.sqrt(np.square(theirs - usual).mean(axis=(0, 3)) + _LEAST_SIGMA**2)
        change = np.sqrt(usual[:, len(STAGES) // 3 :].var(axis=1).mean(axis=1))
        rows = np.flatnonzero(change > _LEAST_CHANGE).tolist()
        clarity = np.log(change[rows] / sigma[rows].mean(axis=1))
        return Shapes(rows, usual[rows], sigma[rows] @ TO_SHARES, clarity)

    def density(self, done: Floats, past: Floats) -> Singles:
        """For each of `rows`, given every channel's work now and at each of `PAST`."""
        done, past = done[self.rows, None], past[self.rows]
        floor = np.where(done > 0, FLOOR * done, 1.0)
        own = (past + floor) / (done + floor)
        distances = np.sqrt(np.square(self.usual - own[:, None, :]).mean(axis=2))
        return student(np.square(distances @ TO_SHARES / self.sigma).astype(np.float32))[:, None]

    def ending(self, done: Floats, past: Floats) -> Floats:
        """For each of `rows`, from 0 to 1: how well the end fits, beside the best fit."""
        density = self.density(done, past)[:, 0]
        return np.asarray(density[:, 0] / density.max(axis=1), dtype=np.float64)
