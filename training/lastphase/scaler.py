"""Standard scaling of a network's inputs, fitted on one training fold."""

from dataclasses import dataclass

import numpy as np

from lastlap.forecast.sources.lastphase.window_features import Inputs

#: Scaled inputs are cut off at this many standard deviations.
LIMIT = 6.0


@dataclass(frozen=True, eq=False)
class Scaler:
    """A missing input becomes the training mean, and one that never varied is ignored."""

    mean: Inputs
    factor: Inputs

    @staticmethod
    def of(inputs: Inputs, emphasis: Inputs) -> "Scaler":
        """Gives each input a mean of zero and its `emphasis` as standard deviation."""
        rows = np.ma.masked_invalid(inputs.reshape(-1, inputs.shape[2]).astype(np.float64))
        mean, spread = np.ma.filled(rows.mean(axis=0), 0.0), np.ma.filled(rows.std(axis=0), 0.0)
        factor = emphasis / np.where(spread > 1e-6 * (1 + np.abs(mean)), spread, np.inf)
        return Scaler(mean.astype(np.float32), factor.astype(np.float32))

    def __call__(self, inputs: Inputs) -> Inputs:
        scaled = np.nan_to_num((inputs - self.mean) * self.factor)
        return np.asarray(np.clip(scaled, -LIMIT, LIMIT), dtype=np.float32)
