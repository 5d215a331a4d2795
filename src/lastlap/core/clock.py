"""Epoch time that does not jump when the system's clock is set."""

import time


def _since_boot_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


#: When the machine started, by what its clock said as this process began.
BOOTED = time.time() - _since_boot_s()


def steady_time() -> float:
    return BOOTED + _since_boot_s()


def stepped_s() -> int:
    """How far the system's clock has been set forward since this process began."""
    return round(time.time() - steady_time())
