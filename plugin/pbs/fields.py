"""Reads single values as PBS writes them. Each function raises ValueError on nonsense."""

import calendar
import re
from functools import lru_cache

_DURATION = re.compile(r"(?:(?:([0-9]{1,9}):)?([0-9]{1,9}):)?([0-9]{1,12})(?:\.[0-9]{1,9})?")
_CTIME = re.compile(r"[A-Za-z]{3} ([A-Za-z]{3}) +(\d\d?) (\d\d):(\d\d):(\d\d) (\d{4})")
_SIZE = re.compile(r"([0-9]{1,20})([kmgtp]?)([bw]?)", re.IGNORECASE)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


# Each cycle reads the time used of every running job, so this holds a day and a half of seconds.
@lru_cache(maxsize=1 << 17)
def duration_s(text: str | None) -> float | None:
    """`[[HH:]MM:]SS`, with any number of hours. Unlike in Slurm, a bare number is seconds."""
    if text is None:
        return None
    match = _DURATION.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"{text[:40]!r} is not a duration")
    hours, minutes, seconds = match.groups("0")
    return (int(hours) * 60 + int(minutes)) * 60.0 + int(seconds)


@lru_cache(maxsize=1 << 14)
def instant(text: str | None) -> float | None:
    """PBS names no time zone, so its commands are run in UTC."""
    if text is None:
        return None
    text = text.strip()
    if text.isdecimal() and len(text) < 12:
        return float(text)
    match = _CTIME.fullmatch(text)
    if match is None:
        raise ValueError(f"{text[:40]!r} is not a time")
    day, hour, minute, second, year = map(int, match.groups()[1:])
    return float(calendar.timegm((year, _MONTHS.index(match[1]) + 1, day, hour, minute, second)))


@lru_cache(maxsize=1 << 12)
def size_mb(text: str) -> int:
    """A size such as `11740kb`, rounded down. A `w` counts words of eight bytes."""
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"{text[:40]!r} is not a size")
    scale = 10 * " kmgtp".index(match[2].lower() or " ") + 3 * (match[3].lower() == "w")
    return min(int(match[1]) << scale >> 20, 1 << 60)


@lru_cache(maxsize=1 << 12)
def count(text: str | None, default: int = 0) -> int:
    if text is None:
        return default
    if not re.fullmatch(r"\s*[+-]?[0-9]{1,10}\s*", text):
        raise ValueError(f"{text[:40]!r} is not a count")
    return int(text)


def is_true(text: str | None) -> bool:
    return text is not None and text.strip().lower() in ("true", "t", "yes", "y", "on", "1")


def places(text: str) -> list[str]:
    """The hosts in `a/0*2+b/1`, or the vnodes in `(a[0]:ncpus=1+a[1]:ncpus=1)+(b:ncpus=2)`."""
    names = [chunk.strip("() ").partition(":")[0].partition("/")[0] for chunk in text.split("+")]
    return list(dict.fromkeys(filter(None, names)))


def array_of(job_id: str) -> str:
    """`7[].head` for `7[2].head`; any other id as it is."""
    return re.sub(r"\[[0-9]*\]", "[]", job_id)


def label(text: str) -> str:
    """Bounded, and valid UTF-8."""
    return text[:256] if text.isascii() else text[:256].encode(errors="replace").decode()
