"""Adds up perf's counts over threads, CPUs and core types into one column for each event."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache
from statistics import fmean
from typing import Literal

from lastlap.core.channels import CONTEXT_SWITCHES, CPU_CLOCK, CPU_MIGRATIONS, TASK_CLOCK
from lastlap.core.errors import FormatError
from lastlap.training.profile_import.perf_lines import NOT_SUPPORTED, Count
from lastlap.training.profile_import.samples import Samples, channel_name, check_size

#: Whether perf stretched each core type's count to the whole interval, as it does by default.
Hybrid = Literal["scaled", "raw"]
#: An event's name and its modifier, such as `u`.
Event = tuple[str, str]
#: One event in one interval: by thread or CPU, then by core type.
Parts = dict[str, dict[str, Count]]

_MODIFIER = "[ukhHGIpPSDWeb]+"
_CORE_TYPE = re.compile(rf"(cpu|cpu_\w+|armv\w+|apple_\w+)/([^/=]+?)(?::({_MODIFIER}))?/(\w*)")
_MODIFIED = re.compile(rf"(.+?)(?::({_MODIFIER}))?", re.DOTALL)


def perf_samples(counts: Iterable[Count], hybrid: Hybrid | None = None) -> Samples:
    ends_s, intervals = _grouped(counts)
    notes = []
    if len(intervals) > 1 and intervals[-1].keys() < intervals[-2].keys():
        del ends_s[-1], intervals[-1]
        notes.append("left out the last interval, which is cut off")
    if hybrid is None and (hybrid := _likelier_scaling(intervals)):
        notes.append(f"read the core types' counts as {hybrid}; --hybrid overrides that")
    events = list(dict.fromkeys(event for interval in intervals for event in interval))
    check_size(len(intervals), len(events))
    uses = Counter(name for name, _ in events)
    columns, coverage, absent = {}, {}, {}
    for event in events:
        base, modifier = event
        name = f"{base}:{modifier}" if modifier and uses[base] > 1 else base
        totals = [_total(base, each.get(event, {}), hybrid == "raw") for each in intervals]
        column = [value for value, _ in totals]
        if all(value is None for value in column):
            absent[name] = "perf could not count it"
        elif base in (CONTEXT_SWITCHES, CPU_MIGRATIONS) and "u" in modifier and not any(column):
            absent[name] = "perf counted user space only, where this always reads 0"
        else:
            columns[name] = column
            if (share := round(fmean(share for _, share in totals), 4)) < 1:
                coverage[name] = share
    return Samples(ends_s=ends_s, columns=columns, coverage=coverage, absent=absent, notes=notes)


def _grouped(counts: Iterable[Count]) -> tuple[list[float], list[dict[Event, Parts]]]:
    ends_s: list[float] = []
    intervals: list[dict[Event, Parts]] = []
    for count in counts:
        if count.end_s <= 0 or (ends_s and count.end_s < ends_s[-1]):
            raise FormatError(f"line {count.line} goes back in time; give each run its own file")
        if not ends_s or count.end_s > ends_s[-1]:
            ends_s.append(count.end_s)
            intervals.append(defaultdict(dict))
        core_type, event = _named(count.event)
        # An event that is listed in two groups was counted twice, but happened once.
        intervals[-1][event].setdefault(count.part, {}).setdefault(core_type, count)
    return ends_s, intervals


@lru_cache(maxsize=1024)
def _named(event: str) -> tuple[str, Event]:
    if match := _CORE_TYPE.fullmatch(event):
        return match[1], (channel_name(match[2]), match[3] or match[4])
    if match := _MODIFIED.fullmatch(event):
        return "", (channel_name(match[1]), match[2] or "")
    raise FormatError("an event has no name")


def _total(name: str, parts: Parts, raw: bool) -> tuple[float | None, float]:
    """The event's count in an interval, and the share of the time that it was really counted."""
    values, shares = [], []
    for core_types in parts.values():
        counts = [count for count in core_types.values() if count.value != NOT_SUPPORTED]
        # `<not counted>` at 100% is a job that slept; at 0%, an event that never got a counter.
        counted = [count for count in counts if isinstance(count.value, float)] or counts
        share = min(1.0, sum(count.share for count in counted))
        if share:
            seen = sum(
                _value(name, count) * (1 if raw and len(counts) > 1 else min(1.0, count.share))
                for count in counted
            )
            values.append(seen / share)
        if counts:
            shares.append(share)
    return (sum(values), fmean(shares)) if values else (None, 0.0)


def _value(name: str, count: Count) -> float:
    if isinstance(count.value, str):
        return 0.0
    # Clocks come in milliseconds with decimals, or in whole nanoseconds with or without a unit.
    in_ns = count.unit == "ns" or (not count.unit and count.value.is_integer())
    return count.value / 1e6 if name in (TASK_CLOCK, CPU_CLOCK) and in_ns else count.value


def _likelier_scaling(intervals: list[dict[Event, Parts]]) -> Hybrid | None:
    """The file does not say, so take the reading under which the core types' speeds agree best."""
    if_scaled, if_raw = [], []
    for parts in (parts for interval in intervals for parts in interval.values()):
        for core_types in parts.values():
            busy = [
                (count.value, count.share)
                for count in core_types.values()
                if isinstance(count.value, float) and count.value and 0 < count.share < 1
            ]
            if len(busy) > 1:
                (one, one_share), (other, other_share) = busy[:2]
                apart = math.log(one) - math.log(other)
                if_scaled.append(abs(apart))
                if_raw.append(abs(apart - math.log(one_share) + math.log(other_share)))
    if not if_scaled:
        return None
    return "raw" if sum(if_raw) < sum(if_scaled) else "scaled"
