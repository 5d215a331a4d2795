"""The rescue benchmark: replays held-out runs through the real forecast and extension policy."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import Struct

from lastlap.core.config.hook import ExtendConfig
from lastlap.core.forecasts import LEVELS, Forecast
from lastlap.forecast.posterior import Posterior
from lastlap.plugin.policy.end import hopeless
from lastlap.plugin.policy.extend.grant import Grant, extension
from lastlap.training.held_out import HeldOutRun

LIMITS = 20

#: The forecast for a run at a moment of it.
ForecastFn = Callable[[HeldOutRun, float], Forecast]


class ReplayForecaster:
    """Asks each run's forecaster, with some sources ignored.

    No source may know the limits that a run is given. A job is asked about as it reaches its
    request, so its age stands in for that; `at_request=False` lets history answer alone.
    """

    def __init__(self, without: Iterable[str], at_request: bool = True) -> None:
        self._without = frozenset(without)
        self._at_request = at_request
        self._made: dict[tuple[HeldOutRun, float], Posterior] = {}

    def __call__(self, run: HeldOutRun, moment_s: float) -> Forecast:
        age_s = run.recording.age_at(moment_s)
        if age_s is None:
            return Forecast(doubt="it has only just been seen")
        if (run, age_s) not in self._made:
            requested_s = age_s if self._at_request else None
            inputs = replace(run.inputs(age_s), requested_s=requested_s, distrusted=self._without)
            (self._made[run, age_s],) = run.forecaster.assess([inputs])
        return self._made[run, age_s].forecast(moment_s - age_s)


def oracle(run: HeldOutRun, moment_s: float) -> Forecast:
    return Forecast(quantiles_s=(run.profile.duration_s - moment_s,) * len(LEVELS))


@dataclass(frozen=True, kw_only=True)
class BenchmarkTerms:
    """The terms of a replay; the defaults are the headline's."""

    #: The range of limits, as shares of a run's true length.
    limits: tuple[float, float] = (0.5, 1.0)
    #: How long before the limit in force each decision is taken, as a share of the first limit.
    lead: float = 0.02
    policy: ExtendConfig = field(default_factory=ExtendConfig)

    def requests_s(self, run: HeldOutRun) -> list[float]:
        low, high = self.limits
        shares = low + (high - low) * (np.arange(LIMITS) + 0.5) / LIMITS
        return [float(share * run.profile.duration_s) for share in shares]


class Score(Struct, frozen=True, kw_only=True):
    """Against a flat grace of the same cap, which scores 1 and 1."""

    kept: float
    waste: float
    #: Of the limits that were long enough already, the share that was extended anyway.
    needless: float | None = None


def grants_to(
    run: HeldOutRun, forecast_at: ForecastFn, requested_s: float, terms: BenchmarkTerms
) -> Iterator[Grant]:
    """The steps by which the policy extends a run."""
    limit_s = requested_s
    while (moment_s := limit_s - terms.lead * requested_s) < run.profile.duration_s:
        grant = extension(
            forecast_at(run, moment_s),
            terms.policy,
            elapsed_s=moment_s,
            limit_s=limit_s,
            requested_s=requested_s,
            unit_s=requested_s * 1e-4,
        )
        if grant.grant_s <= 0:
            break
        limit_s += grant.grant_s
        yield grant


def final_limit_s(
    run: HeldOutRun, forecast_at: ForecastFn, requested_s: float, terms: BenchmarkTerms
) -> float:
    return sum(
        (one.grant_s for one in grants_to(run, forecast_at, requested_s, terms)), requested_s
    )


def limit_in_grace_s(
    run: HeldOutRun, forecast_at: ForecastFn, requested_s: float, terms: BenchmarkTerms
) -> float:
    """Where a site gives every job the cap as a grace, and the policy only ends hopeless ones."""
    limit_s = requested_s + terms.policy.max_extension.of(requested_s)
    last_s = min(limit_s, run.profile.duration_s)
    for moment_s in np.arange(requested_s, last_s, terms.lead * requested_s).tolist():
        if hopeless(forecast_at(run, moment_s), limit_s - moment_s):
            return float(moment_s)
    return limit_s


def score_apps(
    runs: Sequence[HeldOutRun],
    forecast_at: ForecastFn,
    terms: BenchmarkTerms,
    limit_of: Callable[[HeldOutRun, ForecastFn, float, BenchmarkTerms], float] = final_limit_s,
) -> dict[str, Score]:
    """Pools each program's runs. One that never ended is killed whatever it is given."""
    totals: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros((3, 2)))
    for run in runs:
        profile = run.profile
        length_s = profile.duration_s
        needed_s = length_s if profile.outcome == "completed" else np.inf
        kept, waste, needless = totals[profile.app]
        for requested_s in terms.requests_s(run):
            ours_s = limit_of(run, forecast_at, requested_s, terms)
            if requested_s >= needed_s:
                needless += (ours_s > requested_s, 1)
                continue
            limits_s = np.array([ours_s, requested_s + terms.policy.max_extension.of(requested_s)])
            kept += limits_s >= needed_s
            waste += (limits_s < needed_s) * (limits_s - requested_s) / length_s
    return {
        app: Score(
            kept=_ratio(*kept), waste=_ratio(*waste), needless=_ratio(*idle) if idle[1] else None
        )
        for app, (kept, waste, idle) in sorted(totals.items())
    }


def averaged(scores: Iterable[Score]) -> Score:
    scores = list(scores)
    needless = [score.needless for score in scores if score.needless is not None]
    return Score(
        kept=float(np.mean([score.kept for score in scores])),
        waste=float(np.mean([score.waste for score in scores])),
        needless=float(np.mean(needless)) if needless else None,
    )


def _ratio(ours: float, flat: float) -> float:
    return float(ours / flat) if flat else 0.0
