"""Joins a counter to the one that carries on from it, as when a table gains a column."""

from msgspec.structs import replace

from lastlap.core.run_numbers import RisingNumber, RunNumbers


def continued(numbers: RunNumbers) -> RunNumbers:
    """Both slots then count from the same origin, and the first has the readings of both."""
    counters = list(numbers.counters)
    named = [i for i, each in enumerate(counters) if each.unit or each.leading]
    named.sort(key=lambda i: counters[i].readings[0])
    for place, index in enumerate(named):
        first = counters[index]
        for later in named[place + 1 :]:
            if _carries_on(numbers.counters[later], numbers.counters[index]):
                counters[index] = _with_readings(counters[index], counters[later])
                counters[later] = replace(counters[later], origin=first.origin)
    return replace(numbers, counters=tuple(counters))


def _carries_on(later: RisingNumber, first: RisingNumber) -> bool:
    ended_s, last = first.readings[-1]
    # So close to zero, a first value is not kept as an origin.
    began = later.origin or later.readings[-1][1] - later.rises * later.stride
    return (
        (later.unit, later.leading) == (first.unit, first.leading)
        and later.slot != first.slot
        and first.until_s is None
        and not (first.restarts_s or later.restarts_s)
        and ended_s <= later.readings[0][0]
        and abs(later.stride - first.stride) <= 1e-6 * first.stride
        and last <= began <= last + 1.001 * first.stride
    )


def _with_readings(first: RisingNumber, later: RisingNumber) -> RisingNumber:
    """Two files may show the same count, each as its buffer is flushed."""
    readings: list[tuple[float, float]] = []
    for age_s, value in sorted((*first.readings, *later.readings)):
        if readings and value <= readings[-1][1]:
            continue
        if readings and age_s == readings[-1][0]:
            readings.pop()
        readings.append((age_s, value))
    rises = first.rises + later.rises
    return replace(first, readings=tuple(readings), rises=rises, until_s=later.until_s)
