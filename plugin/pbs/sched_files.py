"""Reads the two files in `sched_priv` that no PBS command shows."""

import re
from datetime import datetime
from pathlib import Path

from lastlap.core.errors import FormatError
from lastlap.core.text_files import read_text
from lastlap.plugin.pbs.fields import is_true
from lastlap.plugin.scheduler import Reservation

_MOST_BYTES = 1 << 20
_MOMENT = r"(\d\d?)/(\d\d?)/(\d\d|\d{4})\s+(\d\d?):(\d\d?)"
_PERIOD = re.compile(rf"{_MOMENT}\s+{_MOMENT}(?!\d)")
_OPTION = re.compile(r'^[ \t]*(\w+)[ \t]*:[ \t]*"?(\w+)"?[ \t]*(\w*)', re.MULTILINE)


def read_dedicated_time(path: Path) -> list[Reservation]:
    """Periods in which the whole cluster is kept free. They are in local time."""
    periods = []
    for number, line in enumerate(read_text(path, _MOST_BYTES).split("\n"), 1):
        line = line.strip()
        if not line or line.startswith(("#", "*")):
            continue
        try:
            match = _PERIOD.match(line)
            if match is None:
                raise ValueError("expected MM/DD/YYYY HH:MM MM/DD/YYYY HH:MM")
            parts = list(map(int, match.groups()))
            start, end = _local(*parts[:5]), _local(*parts[5:])
            if end < start:
                raise ValueError("it ends before it starts")
        except (ValueError, OverflowError) as error:
            raise FormatError(f"{path}, line {number}: {error}") from None
        periods.append(Reservation(name="for dedicated time", start=start, end=end))
    return periods


def read_policy(path: Path) -> dict[str, bool]:
    """Whether each option that matters to us is on, in prime time or outside it."""
    values = {"strict_ordering": [False, False], "preemptive_sched": [True, True]}
    for name, value, when in _OPTION.findall(read_text(path, _MOST_BYTES)):
        if name in values:
            for period in {"prime": [0], "non_prime": [1]}.get(when.lower(), [0, 1]):
                values[name][period] = is_true(value)
    return {name: any(each) for name, each in values.items()}


def _local(month: int, day: int, year: int, hour: int, minute: int) -> float:
    # The scheduler takes 24:00, as mktime does.
    extra_s = 86400 if hour == 24 else 0
    year += 2000 if year < 90 else 1900 if year < 100 else 0
    return datetime(year, month, day, 0 if extra_s else hour, minute).timestamp() + extra_s
