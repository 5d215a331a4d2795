"""How much more a job that timed out needed. No log says, so a replay has to assume it."""

from dataclasses import dataclass
from random import Random

import numpy as np

from lastlap.core.durations import Cap

# The share of overrunning jobs that ended within each overrun (runtime / request - 1), among the
# 40,180 that passed their request on the LANL CM-5, which did not enforce limits. The log is
# Curt Canada's, in the Parallel Workloads Archive.
_LANL = (
    (0.0, 0.0),
    (0.079, 0.05),
    (0.144, 0.10),
    (0.283, 0.25),
    (0.430, 0.50),
    (0.500, 0.67),
    (0.609, 1.00),
    (0.750, 1.78),
    (0.900, 4.41),
    (0.950, 9.15),
    (0.990, 32.93),
)
_SHARES, _OVERRUNS = np.array(_LANL).T


@dataclass(frozen=True)
class Overrun:
    """LANL's overruns, or else any amount up to `most` with equal chance."""

    most: Cap | None = None

    def draw_s(self, request_s: float, random: Random) -> float:
        chance = random.random()
        if self.most is not None:
            return max(chance * self.most.of(request_s), 1.0)
        return max(float(np.interp(chance, _SHARES, _OVERRUNS)) * request_s, 1.0)

    def __str__(self) -> str:
        if self.most is not None:
            return (
                f"A job that timed out needed up to {self.most} more, any amount being as likely."
            )
        return (
            "A job that timed out needed as much more as jobs did on the LANL CM-5, where limits "
            "were not enforced: 14% needed up to a tenth more, 28% up to a quarter, 61% up to "
            "double."
        )
