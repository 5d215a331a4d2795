"""When a job's next window is due, and how long it may wait to be sent."""

import random
import zlib

from lastlap.core.channels import SAMPLE_PERIOD_S, WINDOW_SAMPLES

WINDOW_S = SAMPLE_PERIOD_S * WINDOW_SAMPLES
#: A young job gets a window each time it has aged by this share.
_YOUNG_SHARE = 0.25
#: The most of one core that watching one job may take, however large the job.
MAX_DUTY = 0.05
#: A window may wait for others to share a report: for these shares of its job's age and a cruise.
_HOLD_AGE_SHARE, _HOLD_CRUISE_SHARE, _LONGEST_HOLD_S = 0.01, 1 / 6, 5.0
#: Where in each cruise this node's jobs begin. Nodes that start together must not report together.
_PHASE = random.random()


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


def common_start(now: float, pause_s: float, cruise_s: float, phase: float = _PHASE) -> float:
    """When a window begins after its pause. Cruising jobs begin together, to share one report."""
    if not 0 < pause_s == cruise_s - WINDOW_S:
        return now + pause_s
    latest = now + cruise_s + SAMPLE_PERIOD_S
    return latest - (latest - phase * cruise_s) % cruise_s
