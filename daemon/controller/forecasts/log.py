"""Keeps what has been forecast for one job: the latest posterior, and samples of earlier ones."""

import math
from array import array
from collections.abc import Mapping
from operator import attrgetter

import msgspec
import numpy as np

from lastlap.core.forecasts import Forecast, SourceReport
from lastlap.core.gpus import GpuUse
from lastlap.core.wire.admin import ForecastSample
from lastlap.daemon.controller.forecasts.source_scores import COMBINED
from lastlap.forecast.combine import Quantiles
from lastlap.forecast.posterior import Posterior
from lastlap.forecast.sources.table import SOURCES

#: Samples are kept at ages that differ by this factor, and only so many of them.
_FORECAST_SPACING, _MOST_FORECASTS = 1.04, 32
_SOURCE_SPACING, _MOST_BY_SOURCE = 1.1, 8
_ABSTAINED = (math.nan,) * 3

_posterior_fields = attrgetter("age_s", "doubt", "activity", "last_phase", "bundle", "counted")
_report_fields = attrgetter("source", "answered", "says", "remaining_s", "weight")
_pack, _unpack = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


class ForecastLog:
    """Packed, since every running job has one."""

    __slots__ = ("_by_source", "_latest", "_samples", "has_forecast", "read_at", "windows")

    def __init__(self) -> None:
        #: The attempt's count of windows at the latest assessment, and its newest reading's time.
        self.windows, self.read_at = 0, 0.0
        self.has_forecast = False
        self._latest = b""
        #: Rows of an age and the forecast's quantiles, from all through the job's life.
        self._samples = array("f")
        #: The latest rows of an age, each source's quantiles and the forecast's.
        self._by_source = array("f")

    def fork(self) -> "ForecastLog":
        """A log that goes on from these samples, and leaves them as they are."""
        other = ForecastLog()
        other._samples = self._samples[:]
        return other

    def add(self, posterior: Posterior, read_at: float) -> None:
        chances, age_s = posterior.chances, posterior.age_s
        if posterior.quantiles:
            self._sample(age_s, posterior.quantiles)
        self._sample_sources(age_s, posterior.quantiles, posterior.by_source)
        self.has_forecast, self.read_at = chances is not None, read_at
        packed = b"" if chances is None else chances.astype(np.float32).tobytes()
        reports = [*map(_report_fields, posterior.sources)]
        self._latest = _pack((packed, reports, posterior.gpus, *_posterior_fields(posterior)))

    def latest(self) -> Posterior | None:
        """Without `quantiles` and `by_source`."""
        if not self._latest:
            return None
        chances, reports, gpus, *fields = _unpack(self._latest)
        age_s, doubt, activity, last_phase, bundle, counted = fields
        return Posterior(
            age_s=age_s,
            chances=np.frombuffer(chances, np.float32).astype(np.float64) if chances else None,
            doubt=doubt,
            activity=activity,
            last_phase=last_phase,
            bundle=bundle,
            counted=counted,
            gpus=gpus and msgspec.convert(gpus, GpuUse),
            sources=tuple(
                SourceReport(source=name, answered=did, says=says, remaining_s=left_s, weight=w)
                for name, did, says, left_s, w in reports
            ),
        )

    def last_forecast(self) -> Forecast | None:
        """As of the newest reading behind it."""
        return posterior.forecast() if (posterior := self.latest()) else None

    def samples(self) -> tuple[ForecastSample, ...]:
        """For setting against how the job ended."""
        values = [float(f"{value:.6g}") for value in self._samples]
        return tuple(ForecastSample(*values[at : at + 4]) for at in range(0, len(values), 4))

    def source_samples(self) -> list[tuple[float, dict[str, Quantiles]]]:
        """What each source lately said, and at which age, for scoring it when the job ends."""
        names = (*SOURCES, COMBINED)
        samples = []
        for age_s, *rest in np.reshape(self._by_source, (-1, 1 + 3 * len(names))).tolist():
            reports = zip(names, zip(rest[::3], rest[1::3], rest[2::3], strict=True), strict=True)
            samples.append((age_s, {name: own for name, own in reports if not math.isnan(own[0])}))
        return samples

    def _sample(self, age_s: float, quantiles: Quantiles) -> None:
        values = self._samples
        if values and age_s < _FORECAST_SPACING * values[-4]:
            return
        values.extend((age_s, *quantiles))
        if len(values) > 4 * _MOST_FORECASTS:
            # Drop the one that leaves the smallest gap, so that the rest cover the job's life.
            ages_s = values[::4]
            at = min(range(1, _MOST_FORECASTS), key=lambda i: ages_s[i + 1] - ages_s[i - 1])
            del values[4 * at : 4 * at + 4]

    def _sample_sources(
        self, age_s: float, quantiles: Quantiles | None, by_source: Mapping[str, Quantiles]
    ) -> None:
        values, width = self._by_source, 4 + 3 * len(SOURCES)
        if values and age_s < _SOURCE_SPACING * values[-width]:
            return
        values.append(age_s)
        for name in SOURCES:
            values.extend(by_source.get(name, _ABSTAINED))
        values.extend(quantiles or _ABSTAINED)
        del values[: -_MOST_BY_SOURCE * width]
