"""How values and decisions read in a table."""

import time
from collections.abc import Sequence

from lastlap.core import channels as ch
from lastlap.core.decisions import NOTES, Decision
from lastlap.core.durations import format_duration

UNKNOWN = "-"


def span(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else format_duration(seconds)


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.0%}"


def score(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.2f}"


def instant(epoch_s: float) -> str:
    return time.strftime("%m-%d %H:%M:%S", time.localtime(epoch_s))


def action_of(decision: Decision) -> str:
    """The action, with the limit that it sets and whether it took effect."""
    words: str = decision.action
    if decision.action in NOTES:
        return words
    if decision.early:
        words += " early"
    if decision.after_s is not None:
        words += f" to {format_duration(decision.after_s)}"
    if decision.applied:
        return words
    if decision.observed:
        return f"would {words}"
    return f"{words} ({'pending' if decision.pending else 'failed'})"


def reason_of(decision: Decision) -> str:
    return f"{decision.reason} ({decision.error})" if decision.error else decision.reason


def brief(seconds: float | None) -> str:
    """A duration in one unit and at most four characters."""
    if seconds is None:
        return UNKNOWN
    for unit, size, below in (("s", 1, 99.5), ("m", 60, 99.5), ("h", 3600, 47.5)):
        if seconds / size < below:
            return _figure(seconds / size) + unit
    return _figure(seconds / 86400) + "d"


def core_hours(core_s: float) -> str:
    hours = core_s / 3600
    return f"{hours:,.0f}" if hours >= 99.5 else f"{hours:.3g}" if hours >= 1 else f"{hours:.2g}"


def reading(channel: str, value: float) -> str:
    """A gauge's value, or a counter's rate, with its unit."""
    if channel == ch.TASK_CLOCK:
        return "<0.1 cores" if 0 < value < 50 else f"{_figure(value / 1000)} cores"
    if channel == ch.GPU_CLOCK:
        return f"{_figure(value / 1000)} GPUs"
    if channel == ch.GPU_JOULES:
        return f"{value:,.0f} W"
    if channel == ch.PROGRESS:
        return percent(value)
    power = next((power for power in range(4) if value < 999.5 * 1000**power), 4)
    unit = " kMGT"[power].strip() + "B" * channel.endswith("bytes")
    return f"{_figure(value / 1000**power)} {unit}" + ("" if channel in ch.GAUGES else "/s")


def peak(channel: str, values: Sequence[float | None]) -> str:
    return reading(channel, max((value or 0.0 for value in values), default=0.0))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def _figure(value: float) -> str:
    return f"{round(value, 1):g}" if value < 9.95 else f"{value:.0f}"
