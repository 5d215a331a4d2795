"""Keeps what each source lately said about a job, so that it can be scored when the job ends."""

import math
from array import array

from lastlap.daemon.controller.trust import COMBINED
from lastlap.forecast.likelihood import SOURCES
from lastlap.forecast.posterior import Posterior, Quantiles, quantiles_of

#: They are kept at ages this far apart, and only the latest few.
_SPACING, _MOST = 1.1, 8
_NAMES = (*SOURCES, COMBINED)
_WIDTH = 1 + 3 * len(_NAMES)
_SILENCE = (math.nan,) * 3


class SourceSamples:
    """Packed, since every running job has one."""

    __slots__ = ("_values",)

    def __init__(self) -> None:
        self._values = array("f")

    def note(self, assessment: Posterior) -> None:
        values, age_s = self._values, assessment.age_s
        if values and age_s < _SPACING * values[-_WIDTH]:
            return
        claims = dict(assessment.claims)
        if assessment.chances is not None:
            claims[COMBINED] = quantiles_of(assessment.chances, age_s)
        values.extend([age_s, *(v for name in _NAMES for v in claims.get(name, _SILENCE))])
        del values[: -_MOST * _WIDTH]

    def all(self) -> list[tuple[float, dict[str, Quantiles]]]:
        """By the age at which they were made."""
        noted = []
        for at in range(0, len(self._values), _WIDTH):
            age_s, *rest = self._values[at : at + _WIDTH]
            said = zip(_NAMES, zip(rest[::3], rest[1::3], rest[2::3], strict=True), strict=True)
            noted.append((age_s, {name: c for name, c in said if not math.isnan(c[0])}))
        return noted
