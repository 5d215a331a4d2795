"""Durations and caps as people write them on the command line and in the configuration."""

import re

from lastlap.core.errors import FormatError

LONGEST_S = 3650 * 86400
#: The kernel's poll() takes a wait as 32 bits of milliseconds.
LONGEST_WAIT_S = 24 * 86400

_NUMBER = r"([0-9]{1,12}(?:\.[0-9]{1,20})?)"
_UNITS = re.compile("".join(f"(?:{_NUMBER}{unit} ?)?" for unit in "dhms"))
_CLOCK = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])")
_PERCENT = re.compile(_NUMBER + " ?%")


def parse_duration(text: str) -> float:
    """Reads `90s`, `200ms`, `1h30m`, `01:30:00` or `2-00:00:00` as seconds.

    A bare number and `7:30` are refused, since Slurm and PBS read them differently.
    """
    word = text.strip().lower()
    if word == "0":
        return 0.0
    if match := re.fullmatch(_NUMBER + "ms", word):
        total = float(match[1]) / 1000
    elif word and (match := _UNITS.fullmatch(word) or _CLOCK.fullmatch(word)):
        days, hours, minutes, seconds = (float(part or 0) for part in match.groups())
        total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    else:
        raise FormatError(f"{text!r} is not a duration: write it like 90s, 20m, 1h30m or 01:30:00")
    if 0 < total < 1e-6:
        raise FormatError(f"{text!r} is too short: a duration is 0, or at least a microsecond")
    if total > LONGEST_S:
        raise FormatError(f"{text!r} is too long: a duration is at most ten years")
    return total


def format_duration(seconds: float) -> str:
    """Writes the two largest units, in a form that `parse_duration` reads."""
    if seconds < 0:
        return "-" + format_duration(-seconds)
    if seconds < 9.95:
        return f"{round(seconds, 1):g}s"
    whole = round(seconds)
    for size, unit, next_size, next_unit in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if whole >= size:
            rest = whole % size // next_size
            return f"{whole // size}{unit}" + (f"{rest}{next_unit}" if rest else "")
    return f"{whole}s"


class Duration(float):
    """Seconds, written in a configuration file as `90s` or `1h30m`."""


class Cap(str):
    """An amount of time: either a duration, or a percentage of the walltime that was asked for."""

    _seconds: float
    _share: float

    def __new__(cls, text: str) -> "Cap":
        cap = super().__new__(cls, text.strip())
        match = _PERCENT.fullmatch(cap)
        if match is None and "%" in cap:
            raise FormatError(f"{text!r} is not a percentage: write it like 25%")
        cap._share = float(match[1]) / 100 if match else 0.0
        cap._seconds = 0.0 if match else parse_duration(text)
        return cap

    def of(self, requested_s: float) -> float:
        """The amount in seconds, for a job that asked for `requested_s`."""
        return self._seconds + self._share * requested_s
