"""When a job's next window is due, and how long it may wait to be sent."""

import math
import threading
import zlib

from lastlap.core.channels import SAMPLE_PERIOD_S, WINDOW_SAMPLES

WINDOW_S = SAMPLE_PERIOD_S * WINDOW_SAMPLES
#: A young job gets a window each time it has aged by this share.
_YOUNG_SHARE = 0.25
#: The most of one core that watching one job may take, however large the job.
MAX_DUTY = 0.05
#: A window may wait for others to share a report: for these shares of its job's age and a cruise.
_HOLD_AGE_SHARE, _HOLD_CRUISE_SHARE, _LONGEST_HOLD_S = 0.01, 1 / 6, 5.0
#: Keeping in step with its node may put a job's nodes a cruise apart, so it waits until that is
#: this share of its age.
_OUT_OF_STEP_SHARE = 0.05


def is_sampled_throughout(key: str, share: float) -> bool:
    """Every node of a job chooses alike."""
    return zlib.crc32(key.encode()) < share * 2**32


def pause_s(age_s: float, cruise_s: float, cost_s: float) -> float:
    """The gap after a window that took `cost_s` of CPU; with none, windows share a reading."""
    interval_s = max(min(cruise_s, age_s * _YOUNG_SHARE), cost_s / MAX_DUTY)
    return interval_s - WINDOW_S if interval_s >= WINDOW_S + SAMPLE_PERIOD_S else 0.0


def hold_s(age_s: float, cruise_s: float) -> float:
    """For a window that no decision waits for."""
    return min(_HOLD_AGE_SHARE * age_s, _HOLD_CRUISE_SHARE * cruise_s, _LONGEST_HOLD_S)


class CommonStart:
    """Has a node's cruising jobs begin their windows together, so that those share one report."""

    def __init__(self, cruise_s: float) -> None:
        self._cruise_s = cruise_s
        self._start = -math.inf
        self._lock = threading.Lock()

    def due(self, now: float, age_s: float, pause_s: float) -> float:
        """When a job's next window begins: after its pause, or else at a common start by then."""
        due, cruise_s = now + pause_s, self._cruise_s
        cruising = pause_s > 0 and pause_s == cruise_s - WINDOW_S
        if not cruising or cruise_s > _OUT_OF_STEP_SHARE * age_s:
            return due
        with self._lock:
            if now > self._start + cruise_s:
                # A job that is alone keeps its own times, in step with its other nodes.
                self._start = due
            latest = now + cruise_s + SAMPLE_PERIOD_S
            self._start = latest - (latest - self._start) % cruise_s
            return self._start
