"""When a job's next window is due."""

import zlib

from lastlap.core.channels import SAMPLE_PERIOD_S, WINDOW_SAMPLES

WINDOW_S = SAMPLE_PERIOD_S * WINDOW_SAMPLES
#: A young job gets a window each time it has aged by this share.
_YOUNG_SHARE = 0.25
#: The most of one core that watching one job may take, however large the job.
MAX_DUTY = 0.05


def is_sampled_throughout(key: str, share: float) -> bool:
    """Every node of a job chooses alike."""
    return zlib.crc32(key.encode()) < share * 2**32


def pause_s(age_s: float, cruise_s: float, cost_s: float) -> float:
    """The gap after a window that took `cost_s` of CPU; with none, windows share a reading."""
    interval_s = max(min(cruise_s, age_s * _YOUNG_SHARE), cost_s / MAX_DUTY)
    return interval_s - WINDOW_S if interval_s >= WINDOW_S + SAMPLE_PERIOD_S else 0.0
