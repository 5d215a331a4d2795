"""Whether more time is worth giving: the work at risk against the time on offer."""

from dataclasses import dataclass

from lastlap.core.durations import format_duration
from lastlap.core.forecasts import LEVELS, Forecast

#: A job this likely to end within its limit is left alone.
SAFE = 0.95
#: Whatever the costs, a job with less of a chance than this gets nothing.
_LEAST_CHANCE = 0.02


@dataclass(frozen=True)
class Gain:
    """The time to add now, which is zero for a refusal, and why."""

    grant_s: float
    #: That the job ends within all the time on offer.
    chance: float | None
    reason: str


def rescued_share(forecast: Forecast, left_s: float, extra_s: float) -> float:
    """Of the outcomes in which the job overruns, the share that this extra time saves."""
    in_time = forecast.chance_within(left_s) or 0.0
    chance = forecast.chance_within(left_s + extra_s) or 0.0
    return (chance - in_time) / (1 - in_time) if in_time < 1 else 1.0


def is_worthwhile(rescued: float, at_risk_s: float, extra_s: float, waste_cost: float) -> bool:
    return rescued >= _LEAST_CHANCE and rescued * at_risk_s > waste_cost * (1 - rescued) * extra_s


def expected_gain(
    forecast: Forecast,
    *,
    elapsed_s: float,
    limit_s: float,
    requested_s: float,
    room_s: float,
    step_s: float,
    waste_cost: float,
) -> Gain:
    """Grants one step if going on is expected to save more than it wastes.

    A rescue saves the work that no checkpoint holds. A failed one wastes the extra time, each
    second of which counts `waste_cost`. Only outcomes past the limit matter, since a job that ends
    before it uses none of the grant. One step at a time lets the next look stop the rest.
    """
    left_s = max(limit_s - elapsed_s, 0.0)
    in_time = forecast.chance_within(left_s)
    chance = forecast.chance_within(left_s + room_s)
    if forecast.resting:
        return Gain(0.0, chance, f"It is {forecast.activity}, so more time would not help.")
    if in_time is None or chance is None:
        return Gain(0.0, None, f"There is no forecast: {forecast.doubt or 'no source answered'}.")
    needs = f"It needs about {format_duration(forecast.remaining_s() or 0.0)}"
    if in_time >= SAFE:
        return Gain(0.0, chance, f"{needs} more, and should finish within its limit.")

    odds = (
        f"{needs} more and has {format_duration(left_s)} left. "
        f"With up to {format_duration(room_s)} extra, its chance of finishing is"
    )
    at_risk_s = forecast.at_risk_s(max(limit_s, requested_s))
    # With a generous cap, only a part of the room may be worth offering.
    offers_s = [room_s, *(s - left_s for s in forecast.quantiles_s if 0 < s - left_s < room_s)]
    for offer_s in offers_s:
        rescued = rescued_share(forecast, left_s, offer_s)
        if is_worthwhile(rescued, at_risk_s, min(max(offer_s, step_s), room_s), waste_cost):
            surely_s = forecast.quantiles_s[LEVELS.index(0.05)] - left_s
            return Gain(min(room_s, max(step_s, surely_s)), chance, f"{odds} {chance:.0%}.")
    return Gain(0.0, chance, f"{odds} only {chance:.0%}.")
