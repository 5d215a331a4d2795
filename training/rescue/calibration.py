"""Whether forecasts mean what they say: their ranges, their warnings and their grants' chances."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct

from lastlap.core.overruns import CHECKS, overrun
from lastlap.training.folds import grouped
from lastlap.training.held_out import HeldOutRun
from lastlap.training.rescue.benchmark import LIMITS, BenchmarkTerms, ForecastFn, grants_to

#: Limits, as shares of a run's length, that are too short for it and that suffice.
_TOO_SHORT, _SUFFICIENT = np.linspace(0.3, 0.8, 6), np.linspace(1.0, 2.0, 6)
#: Only a warning by half the limit counts.
_LOOKS = tuple(share for share in CHECKS if share <= 0.5)
_BANDS = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)


class Calibration(Struct, frozen=True, kw_only=True):
    """Over moments spread evenly through every run, averaged over programs."""

    #: The share of moments that had a forecast.
    answered: float | None
    #: Of those, the share whose true ending lay between the 10% and 90% quantiles.
    coverage: float | None
    #: The median error in the share of the run done.
    error: float | None


class GrantBand(Struct, frozen=True, kw_only=True):
    """The grants whose stated chance of finishing was at least `low`, up to the next band."""

    low: float
    high: float
    grants: int
    #: Their mean stated chance, and the share of them whose job did finish.
    stated: float | None
    finished: float | None


def calibration(
    runs: Sequence[HeldOutRun], forecast_at: ForecastFn, once_outlived: bool = False
) -> Calibration:
    """`once_outlived` keeps only the moments at which a run is older than its earlier ones got."""

    def moments_s(run: HeldOutRun) -> list[float]:
        from_s = max(one.length_s for one in run.earlier) if once_outlived else 0.0
        every_s = (np.arange(LIMITS) + 0.5) / LIMITS * run.profile.duration_s
        return [float(moment_s) for moment_s in every_s if moment_s > from_s]

    def of_app(own: list[HeldOutRun]) -> tuple[float | None, ...]:
        hits = [hit for run in own for hit in _hits(run, moments_s(run), forecast_at)]
        asked = sum(len(moments_s(run)) for run in own)
        error = float(np.median([error for _, error in hits])) if hits else None
        return len(hits) / asked if asked else None, _mean(covered for covered, _ in hits), error

    rows = [of_app(own) for own in _by_app(runs)]
    answered, coverage, error = (_mean(row[i] for row in rows) for i in range(3))
    return Calibration(answered=answered, coverage=coverage, error=error)


def error_at_quarter(runs: Sequence[HeldOutRun], forecast_at: ForecastFn) -> float:
    """The median error of the total, a quarter into each run. No forecast is an error of 1."""
    errors = []
    for run in runs:
        length_s = run.profile.duration_s
        left_s = forecast_at(run, length_s / 4).remaining_s()
        errors.append(1.0 if left_s is None else abs(left_s / length_s - 0.75))
    return float(np.median(errors))


def is_longest(run: HeldOutRun) -> bool:
    """Whether it has earlier runs and outlasts them all, as the jobs that reach a limit do."""
    return bool(run.earlier) and all(run.profile.duration_s > one.length_s for one in run.earlier)


def warning_rates(runs: Sequence[HeldOutRun], forecast_at: ForecastFn) -> tuple[float, float]:
    """The shares of too short limits, and of sufficient ones, that an owner is warned of."""

    def is_warned(run: HeldOutRun, share: float) -> bool:
        limit_s = share * run.profile.duration_s
        moments_s = [look * limit_s for look in _LOOKS if look * share < 1]
        return any(overrun(forecast_at(run, at_s), at_s, limit_s) for at_s in moments_s)

    def rate(shares: Sequence[float]) -> float:
        rates = [np.mean([is_warned(r, s) for r in own for s in shares]) for own in _by_app(runs)]
        return float(np.mean(rates))

    return rate(_TOO_SHORT.tolist()), rate(_SUFFICIENT.tolist())


def grant_bands(
    runs: Sequence[HeldOutRun], forecast_at: ForecastFn, terms: BenchmarkTerms
) -> tuple[GrantBand, ...]:
    """Sets the chance that each step of an extension stated against how its job ended."""
    outcomes: list[tuple[float, bool]] = []
    for run in runs:
        for requested_s in terms.requests_s(run):
            grants = list(grants_to(run, forecast_at, requested_s, terms))
            finished = requested_s + sum(one.grant_s for one in grants) >= run.profile.duration_s
            outcomes += [(one.chance, finished) for one in grants if one.chance is not None]
    bands = []
    for low, high in pairwise(_BANDS):
        own = [pair for pair in outcomes if low <= pair[0] < high or pair[0] == high == 1]
        stated, ended = (_mean(pair[i] for pair in own) for i in range(2))
        bands.append(GrantBand(low=low, high=high, grants=len(own), stated=stated, finished=ended))
    return tuple(bands)


def _hits(
    run: HeldOutRun, moments_s: Iterable[float], forecast_at: ForecastFn
) -> Iterator[tuple[bool, float]]:
    """For each moment with a forecast: whether its range held the ending, and its error."""
    length_s = run.profile.duration_s
    for moment_s in moments_s:
        forecast = forecast_at(run, moment_s)
        low_s, middle_s, high_s = (forecast.remaining_s(level) for level in (0.1, 0.5, 0.9))
        if low_s is not None and middle_s is not None and high_s is not None:
            error = abs(moment_s / (moment_s + middle_s) - moment_s / length_s)
            yield low_s <= length_s - moment_s <= high_s, error


def _by_app(runs: Sequence[HeldOutRun]) -> Iterable[list[HeldOutRun]]:
    return grouped(runs, lambda run: run.profile.app).values()


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
