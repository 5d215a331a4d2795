"""How values and decisions read in a table."""

import time

from lastlap.core.decisions import NOTES, Decision
from lastlap.core.durations import format_duration

UNKNOWN = "-"


def span(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else format_duration(seconds)


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.0%}"


def instant(epoch_s: float) -> str:
    return time.strftime("%m-%d %H:%M:%S", time.localtime(epoch_s))


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "+"


def action_of(decision: Decision) -> str:
    """The action, with the limit that it sets and whether it took effect."""
    words: str = decision.action
    if decision.action in NOTES:
        return words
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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def _figure(value: float) -> str:
    return f"{round(value, 1):g}" if value < 9.95 else f"{value:.0f}"
