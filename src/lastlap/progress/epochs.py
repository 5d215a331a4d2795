"""Finds how many epochs a training has printed, whether or not it states their total."""

from bisect import bisect_right
from math import inf

from lastlap.core import channels as ch
from lastlap.core.run_numbers import RunNumbers


def epoch_channels(numbers: RunNumbers, age_s: float) -> dict[str, float | None]:
    """From the count of epochs that was printed first, and has never started again."""
    counters = [
        counter
        for counter in numbers.counters
        if counter.unit == "epoch" and counter.at(age_s) is not None
        if all(restart_s > age_s for restart_s in counter.restarts_s)
    ]
    if not counters:
        return dict.fromkeys(ch.EPOCH_CHANNELS)
    counter = min(counters, key=lambda each: each.line)
    moved_s, value = counter.readings[bisect_right(counter.readings, (age_s, inf)) - 1]
    return {ch.EPOCHS: max(value - counter.origin, 0.0), ch.EPOCHS_MOVED_S: moved_s}
