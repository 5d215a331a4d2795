"""Keeps a few of a job's forecasts, so that they can be set against how it ended."""

from array import array

from lastlap.core.wire.admin import Outlook
from lastlap.forecast.posterior import Posterior, quantiles_of

_MOST = 32
#: Each is kept at an age this much greater than the last.
_SPACING = 1.04


class Outlooks:
    """Packed, since every running job has one."""

    __slots__ = ("_values",)

    def __init__(self) -> None:
        self._values = array("f")

    def note(self, assessment: Posterior) -> None:
        values, age_s = self._values, assessment.age_s
        if assessment.chances is None or (values and age_s < _SPACING * values[-4]):
            return
        values.extend((age_s, *quantiles_of(assessment.chances, age_s)))
        if len(values) > 4 * _MOST:
            # Drop the one that leaves the smallest gap, so that the rest cover the job's life.
            ages_s = values[::4]
            at = min(range(1, _MOST), key=lambda i: ages_s[i + 1] - ages_s[i - 1])
            del values[4 * at : 4 * at + 4]

    def all(self) -> tuple[Outlook, ...]:
        values = [float(f"{value:.6g}") for value in self._values]
        return tuple(Outlook(*values[i : i + 4]) for i in range(0, len(values), 4))
