"""Whether a running job will miss its limit, and which limit it needs.

Notices, an owner's `status` and the rescue benchmark all use this rule.
"""

import math
from typing import NamedTuple

from lastlap.core.durations import format_duration
from lastlap.core.forecasts import Forecast

#: A job will miss its limit if its chance of finishing in time is below this.
WARNING_CHANCE = 0.1
#: The shares of its limit at which a job is checked. More checks would give more false warnings.
CHECKS = (0.25, 0.35, 0.5, 0.65, 0.8)
#: The suggested limit suffices with this chance, and has this much more for a slower node.
_LEVEL, _MARGIN = 0.9, 1.05
#: From each length on, a limit is a multiple of the step beside it.
_STEPS_S = ((86400, 3600), (4 * 3600, 900), (3600, 300), (0, 60))


class ExpectedOverrun(NamedTuple):
    """A job that will miss its limit."""

    #: Of finishing within the limit.
    chance: float
    limit_s: float
    #: Its most likely whole runtime.
    runtime_s: float
    suggested_limit_s: float
    signal_s: float = 0.0

    def sentence(self, scheduler: str) -> str:
        signal = f", and its warning signal comes {format_duration(self.signal_s)} before the limit"
        return (
            f"It will probably miss its limit of {format_duration(self.limit_s)}: it needs about "
            f"{format_duration(self.runtime_s)} in all{signal if self.signal_s else ''}. "
            f"Submit it with {limit_option(self.suggested_limit_s, scheduler)}."
        )


def working_time_left_s(elapsed_s: float, limit_s: float | None, signal_s: float) -> float:
    """Until its warning signal, or until its limit once it has run on past that signal."""
    left_s = math.inf if limit_s is None else limit_s - elapsed_s
    return left_s - signal_s if left_s >= signal_s else left_s


def overrun(
    forecast: Forecast, elapsed_s: float, limit_s: float | None, signal_s: float = 0.0
) -> ExpectedOverrun | None:
    """`None` if it may finish, has no forecast, times out on purpose, or has no use for time."""
    if limit_s is None or forecast.chained or forecast.resting:
        return None
    chance = forecast.chance_within(working_time_left_s(elapsed_s, limit_s, signal_s))
    if chance is None or chance >= WARNING_CHANCE:
        return None
    enough_s = _MARGIN * (elapsed_s + forecast.horizon_s(_LEVEL))
    return ExpectedOverrun(
        chance=chance,
        limit_s=limit_s,
        runtime_s=elapsed_s + forecast.horizon_s(0.5),
        suggested_limit_s=round_limit(enough_s + signal_s),
        signal_s=signal_s,
    )


def round_limit(runtime_s: float) -> float:
    """Rounds up to a limit that a person would type."""
    step_s = next(step_s for from_s, step_s in _STEPS_S if runtime_s >= from_s)
    return float(step_s * max(math.ceil(runtime_s / step_s), 1))


def limit_option(limit_s: float, scheduler: str) -> str:
    """What an owner writes to ask this scheduler for the limit."""
    minutes, seconds = divmod(math.ceil(limit_s), 60)
    clock = f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return {"slurm": "--time=", "pbs": "-l walltime="}.get(scheduler, "--walltime ") + clock
