"""Whether to raise one job's limit, and by how much."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from lastlap.core.config.hook import ExtendConfig
from lastlap.core.durations import format_duration
from lastlap.core.forecasts import Forecast
from lastlap.plugin.policy.extend.bounds import Bound
from lastlap.plugin.policy.extend.cost_benefit import expected_gain


class Grant(NamedTuple):
    """The time to add now, which is zero unless the action is `extend`, and why."""

    action: Literal["extend", "refuse", "leave"]
    grant_s: float
    cause: str
    reason: str
    chance: float | None = None
    #: What limited the time on offer; empty if the job is barred whatever its forecast.
    bounds: tuple[Bound, ...] = ()
    #: How much the budgets must hold for it beyond its present limit, if more than `grant_s`.
    reserve_s: float = 0.0


def whole_units(seconds: float, unit_s: float) -> float:
    """Rounds down to the scheduler's unit, forgiving the error of floating point."""
    return max(math.floor(seconds / unit_s + 1e-9), 0) * unit_s


def covering_units(seconds: float, unit_s: float) -> float:
    """Rounds up likewise."""
    return max(math.ceil(seconds / unit_s - 1e-9), 0) * unit_s


def least_step_s(settings: ExtendConfig, requested_s: float, unit_s: float) -> float:
    return max(whole_units(settings.step.of(requested_s), unit_s), unit_s)


@lru_cache(maxsize=256)
def cap_bound(cap_s: float, used_s: float, unit_s: float) -> Bound:
    cap = format_duration(cap_s)
    if whole_units(cap_s, unit_s):
        why = f"it has had {format_duration(used_s)} of its cap of {cap}"
    else:
        why = f"its cap is {cap}, and the scheduler cannot add less than {format_duration(unit_s)}"
    return Bound(cap_s - used_s, "cap", why)


def extension(
    forecast: Forecast,
    settings: ExtendConfig,
    *,
    elapsed_s: float,
    limit_s: float,
    requested_s: float,
    unit_s: float = 1e-6,
    grace_s: float = 0.0,
    bounds: Iterable[Bound] | None = None,
    on_trial: bool = False,
) -> Grant:
    """Decides on a job near its limit. Without `bounds`, only the cap in `settings` holds."""
    if bounds is None:
        cap_s = settings.max_extension.of(requested_s)
        bounds = (cap_bound(cap_s, limit_s - requested_s, unit_s),)
    bound = min(bounds, key=lambda each: whole_units(each.room_s, unit_s))
    room_s = whole_units(bound.room_s, unit_s)
    step_s = min(least_step_s(settings, requested_s, unit_s), room_s)
    in_time = forecast.chance_within(limit_s + grace_s - elapsed_s)
    resting = forecast.resting

    if room_s and on_trial and not resting:
        reason = "Its program has only ever timed out, so as a trial it gets the most time allowed."
        return Grant("extend", room_s, "trial", reason)
    if room_s and in_time is None and settings.on_unknown == "grace":
        doubt = forecast.doubt or "no source answered"
        return Grant(
            "extend",
            step_s,
            "grace",
            f"It gets the site's grace, as there is no forecast: {doubt}.",
        )

    gain = expected_gain(
        forecast,
        elapsed_s=elapsed_s,
        limit_s=limit_s + grace_s,
        requested_s=requested_s,
        room_s=room_s,
        step_s=step_s,
        waste_cost=settings.waste_cost,
    )
    if room_s and gain.grant_s > 0:
        grant_s = min(max(whole_units(gain.grant_s, unit_s), step_s), room_s)
        return Grant("extend", grant_s, "forecast", gain.reason, gain.chance)
    if in_time is not None and in_time >= 0.5 and not resting:
        reason = f"It has a {in_time:.0%} chance of finishing without more time."
        return Grant("leave", 0.0, "forecast", reason, in_time)
    if not room_s:
        return Grant("refuse", 0.0, bound.cause, f"It gets no more time, as {bound.why}.", in_time)
    if resting or in_time is None:
        return Grant("refuse", 0.0, "stalled" if resting else "unknown", gain.reason, gain.chance)
    if bound.cause == "cap":
        return Grant("refuse", 0.0, "forecast", gain.reason, gain.chance)
    reason = f"{gain.reason.removesuffix('.')}, and {bound.why}."
    return Grant("refuse", 0.0, bound.cause, reason, gain.chance)
