"""Checks whether a running job will miss its limit, has hung or leaves its GPUs idle.

A check needs a new forecast. It is due only at the few shares of a job's limit that the warning
rule names, and while the job seems to rest.
"""

import math
from dataclasses import dataclass

from lastlap.core.overruns import CHECKS
from lastlap.daemon.controller.forecasts.cache import ForecastCache, is_quiet
from lastlap.daemon.controller.forecasts.evidence import gpus_pause, heard_at
from lastlap.daemon.controller.jobs.attempts import Attempt, Attempts
from lastlap.daemon.controller.notices.recorder import NoticeRecorder

#: A job with a short limit has hung after this share of it.
_HUNG_SHARE = 0.25
#: A job that seems to rest is forecast this many times while the time for a hang passes.
_LOOKS_TO_HANG = 3


@dataclass(slots=True)
class _Checked:
    """Each value is a time that the job had run."""

    at_s: float = 0.0
    resting_since_s: float | None = None
    hung: bool = False


class NoticeChecks:
    def __init__(
        self, attempts: Attempts, forecasts: ForecastCache, recorder: NoticeRecorder
    ) -> None:
        self._forecasts = forecasts
        self._recorder = recorder
        self._checked: dict[Attempt, _Checked] = {}
        attempts.on_remove.append(lambda attempt: self._checked.pop(attempt, None))

    def is_due(self, attempt: Attempt, now: float, within_s: float = math.inf) -> bool:
        """A share of its limit counts only if the job passed it `within_s` before now."""
        checked, ran_s = self._checked.get(attempt) or _Checked(), _ran_s(attempt, now)
        due = _passed_check(attempt, max(checked.at_s, ran_s - within_s), ran_s) or (
            not checked.hung
            and ran_s - checked.at_s >= self._hung_after_s(attempt) / _LOOKS_TO_HANG
            and (checked.resting_since_s is not None or is_quiet(attempt) or gpus_pause(attempt))
        )
        return due and abs(now - heard_at(attempt)) <= self._recorder.config.hook.stale

    def check(self, attempt: Attempt, now: float) -> None:
        """For a job that has just been assessed."""
        checked, ran_s = self._checked.setdefault(attempt, _Checked()), _ran_s(attempt, now)
        forecast = self._forecasts.forecast(attempt, now)
        at_check = _passed_check(attempt, checked.at_s, ran_s)
        # A rest is measured between readings, so that a silent node cannot pass for a hung job.
        read_s, since_s = forecast.ran_s or 0.0, checked.resting_since_s
        since_s = (read_s if since_s is None else since_s) if forecast.resting else None
        rest_s = 0.0 if since_s is None else read_s - since_s
        checked.at_s, checked.resting_since_s = ran_s, since_s
        # GPUs tell for how long they have paused, so that need not be seen twice.
        paused_s = {forecast.gpus.state: forecast.gpus.for_s} if forecast.gpus else {}
        if forecast.resting:
            rest_s = max(rest_s, paused_s.get("hung", 0.0))
        checked.hung = rest_s >= self._hung_after_s(attempt)
        gpus_idle = paused_s.get("idle", 0.0) >= self._hung_after_s(attempt)
        hung_s = rest_s if checked.hung else None
        self._recorder.consider(
            attempt, forecast, now, at_check=at_check, hung_s=hung_s, gpus_idle=gpus_idle
        )

    def _hung_after_s(self, attempt: Attempt) -> float:
        after_s: float = self._recorder.config.notices.hung_after
        return min(after_s, _HUNG_SHARE * limit_s) if (limit_s := attempt.job.limit_s) else after_s


def _ran_s(attempt: Attempt, now: float) -> float:
    return attempt.job.elapsed_s + max(now - attempt.read_at, 0.0)


def _passed_check(attempt: Attempt, from_s: float, to_s: float) -> bool:
    limit_s = attempt.job.limit_s or 0.0
    return to_s < limit_s and any(from_s < share * limit_s <= to_s for share in CHECKS)
