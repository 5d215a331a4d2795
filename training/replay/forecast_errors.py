"""How forecasts erred in the rescue benchmark, and the same errors for the jobs of a log.

Each job takes all its errors and abstentions from one held-out run, stretched to the job's length.
So they persist within a job, and change with its age, just as they did in that run.
"""

import gzip
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from lastlap.core.forecasts import Forecast

SHIPPED_ERRORS = Path(__file__).with_name("forecast_errors.json.gz")
#: A run is cut into this many equal parts, and forecast in the middle of each.
PARTS = 20
_ABSTAINED = Forecast(doubt="no source answered")


class PartErrors(Struct, frozen=True, array_like=True):
    """The forecast in one part of a run."""

    #: 100 ln(quantile / true time left) at each level; empty for an abstention.
    logs: tuple[int, ...]
    counted: bool


RunErrors = tuple[PartErrors, ...]


class ForecastErrors(Struct, frozen=True, kw_only=True):
    """The errors in one run of the rescue benchmark, and that run's scores."""

    kept: float
    waste: float
    #: A list for each program.
    runs: list[list[RunErrors]]

    def drawn(self, lot: float) -> RunErrors:
        """For a lot from 0 up to 1. Every program counts the same, as in the scores."""
        app, rest = divmod(lot * len(self.runs), 1)
        runs = self.runs[int(app)]
        return runs[int(rest * len(runs))]

    def __str__(self) -> str:
        return (
            f"Realistic forecasts err as they did on {sum(map(len, self.runs))} runs of "
            f"{len(self.runs)} programs, each known from its runs on other inputs. With no queue, "
            f"they kept {self.kept:.0%} of a flat grace's rescues, for "
            f"{self.waste:.0%} of its waste."
        )


@cache
def shipped_errors() -> ForecastErrors:
    """What `make forecast-errors` measured on the shipped corpus."""
    return msgspec.json.decode(gzip.decompress(SHIPPED_ERRORS.read_bytes()), type=ForecastErrors)


def errors_of(forecast_at: Callable[[float], Forecast], length_s: float) -> RunErrors:
    """Of a run of this true length, given its forecast at any age."""
    parts = []
    for part in range(PARTS):
        age_s = (part + 0.5) / PARTS * length_s
        forecast = forecast_at(age_s)
        ratios = (max(left_s / (length_s - age_s), 1e-3) for left_s in forecast.quantiles_s)
        parts.append(PartErrors(tuple(round(100 * math.log(r)) for r in ratios), forecast.counted))
    return tuple(parts)


def forecast_with(errors: RunErrors, length_s: float, age_s: float) -> Forecast:
    """For a job of this true length, at this age."""
    part = errors[min(int(PARTS * age_s / length_s), PARTS - 1)]
    if not part.logs:
        return _ABSTAINED
    # No forecast tells a run's very last moments from the last that was measured.
    left_s = max(length_s - age_s, 0.5 / PARTS * length_s)
    quantiles_s = tuple([left_s * ratio for ratio in _ratios(part.logs)])
    return Forecast(quantiles_s=quantiles_s, counted=part.counted)


@cache
def _ratios(logs: tuple[int, ...]) -> list[float]:
    return [math.exp(log / 100) for log in logs]
