"""Keeps what has been forecast for one job: the latest posterior, and samples of earlier ones."""

import math
from array import array

import msgspec
import numpy as np

from lastlap.core.forecasts import Activity, SourceReport, Verdict
from lastlap.core.wire.admin import ForecastSample
from lastlap.daemon.controller.forecasts.source_scores import COMBINED
from lastlap.forecast.posterior import Posterior, Quantiles, quantiles_of
from lastlap.forecast.sources.table import SOURCES

#: Samples are kept at ages that differ by this factor, and only so many of them.
_FORECAST_SPACING, _MOST_FORECASTS = 1.04, 32
_SOURCE_SPACING, _MOST_BY_SOURCE = 1.1, 8
_ABSTAINED = (math.nan,) * 3

_PackedReport = tuple[str, bool, str, float | None, float]
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(
    tuple[float, bytes, str, Activity, Verdict, str, list[_PackedReport]]
).decode


class ForecastLog:
    """Packed, since every running job has one."""

    __slots__ = ("_by_source", "_latest", "_samples", "forecasts")

    def __init__(self) -> None:
        #: Whether the latest posterior gives a forecast.
        self.forecasts = False
        self._latest = b""
        #: Rows of an age and the forecast's quantiles, from all through the job's life.
        self._samples = array("f")
        #: The latest rows of an age, each source's quantiles and the forecast's.
        self._by_source = array("f")

    def note(self, one: Posterior) -> None:
        self._sample(one)
        self._sample_sources(one)
        self.forecasts = one.chances is not None
        chances = b"" if one.chances is None else one.chances.astype(np.float32).tobytes()
        said = [(s.source, s.answered, s.says, s.remaining_s, s.weight) for s in one.sources]
        fields = (one.age_s, chances, one.doubt, one.activity, one.last_phase, one.bundle, said)
        self._latest = _pack(fields)

    def latest(self) -> Posterior:
        """Without `by_source`."""
        age_s, chances, doubt, activity, last_phase, bundle, said = _unpack(self._latest)
        return Posterior(
            age_s=age_s,
            chances=np.frombuffer(chances, np.float32).astype(np.float64) if chances else None,
            doubt=doubt,
            activity=activity,
            last_phase=last_phase,
            bundle=bundle,
            sources=tuple(
                SourceReport(
                    source=name, answered=answered, says=says, remaining_s=left_s, weight=w
                )
                for name, answered, says, left_s, w in said
            ),
        )

    def samples(self) -> tuple[ForecastSample, ...]:
        """For setting against how the job ended."""
        values = [float(f"{value:.6g}") for value in self._samples]
        return tuple(ForecastSample(*values[at : at + 4]) for at in range(0, len(values), 4))

    def source_samples(self) -> list[tuple[float, dict[str, Quantiles]]]:
        """What each source lately said, and at which age, for scoring it when the job ends."""
        names = (*SOURCES, COMBINED)
        samples = []
        for age_s, *rest in np.reshape(self._by_source, (-1, 1 + 3 * len(names))).tolist():
            said = zip(names, zip(rest[::3], rest[1::3], rest[2::3], strict=True), strict=True)
            samples.append((age_s, {name: own for name, own in said if not math.isnan(own[0])}))
        return samples

    def _sample(self, one: Posterior) -> None:
        values = self._samples
        if one.chances is None or (values and one.age_s < _FORECAST_SPACING * values[-4]):
            return
        values.extend((one.age_s, *quantiles_of(one.chances, one.age_s)))
        if len(values) > 4 * _MOST_FORECASTS:
            # Drop the one that leaves the smallest gap, so that the rest cover the job's life.
            ages_s = values[::4]
            at = min(range(1, _MOST_FORECASTS), key=lambda i: ages_s[i + 1] - ages_s[i - 1])
            del values[4 * at : 4 * at + 4]

    def _sample_sources(self, one: Posterior) -> None:
        values, width = self._by_source, 4 + 3 * len(SOURCES)
        if values and one.age_s < _SOURCE_SPACING * values[-width]:
            return
        values.append(one.age_s)
        for name in SOURCES:
            values.extend(one.by_source.get(name, _ABSTAINED))
        values.extend(_ABSTAINED if one.chances is None else quantiles_of(one.chances, one.age_s))
        del values[: -_MOST_BY_SOURCE * width]
