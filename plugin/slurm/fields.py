"""Reads single values as Slurm prints them. Each raises ValueError on anything else."""

import re
from functools import lru_cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

#: Slurm's ways of saying nothing.
EMPTY = frozenset({"", "(null)", "N/A", "n/a", "None", "NONE", "Unknown", "None assigned"})
MAX_NODES = 200_000

_NO_LIMIT = frozenset({"UNLIMITED", "Partition_Limit", "NOT_SET", "INFINITE"})
_TIME = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,9})(?::([0-9]{2}))?(?::([0-9]{2}))?")
_RANGE = re.compile(r"([0-9]+)-([0-9]+)(?=[,\]])")
_RUN = re.compile(r"([^\[\],]*)\[([0-9]{1,9})-([0-9]{1,9})\]")
_HOSTS = re.compile(r"[A-Za-z0-9_.,\[\]-]+")


def duration_s(text: str) -> float:
    """`45` is minutes, `7:30` minutes and seconds, and `3-06` days and hours."""
    match = _TIME.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is not a duration")
    days, first, second, third = match.groups()
    if days is None and third is None:
        return 60.0 * int(first) + int(second or 0)
    return 86400.0 * int(days or 0) + 3600 * int(first) + 60 * int(second or 0) + int(third or 0)


@lru_cache(maxsize=4096)
def limit_s(text: str) -> float | None:
    return None if text in _NO_LIMIT else duration_s(text)


@lru_cache(maxsize=1 << 14)
def number(text: str) -> int:
    """One of Slurm's counts or ids, which have 32 bits."""
    value = int(text)
    if not 0 <= value < 1 << 32:
        raise ValueError(f"{text[:30]!r} is out of range")
    return value


def instant(text: str) -> float | None:
    """Epoch seconds, which `SLURM_TIME_FORMAT=%s` asks for."""
    if text in EMPTY:
        return None
    if len(text) > 11 or not text.isdecimal():
        raise ValueError(f"{text[:30]!r} is not an instant")
    return float(text) or None


@lru_cache(maxsize=1 << 16)
def hosts(text: str) -> tuple[str, ...]:
    """Expands a list such as `c[1-2]n[07,09],fat3`."""
    if text in EMPTY:
        return ()
    # To ClusterShell, other characters are operators.
    if not _HOSTS.fullmatch(text):
        raise ValueError(f"{text[:100]!r} is not a list of hosts")
    if "[" not in text:
        return tuple(text.split(","))
    if (run := _RUN.fullmatch(text)) and 0 < int(run[3]) - int(run[2]) < MAX_NODES:
        # Most lists are one run of numbers, which this expands far faster.
        return tuple(f"{run[1]}{i:0{len(run[2])}}" for i in range(int(run[2]), int(run[3]) + 1))
    try:
        if sum(abs(int(high) - int(low)) for low, high in _RANGE.findall(text)) <= MAX_NODES:
            nodes = NodeSet(text, resolver=RESOLVER_NOGROUP)
            if len(nodes) <= MAX_NODES:
                return tuple(nodes)
    except NodeSetException as error:
        raise ValueError(f"{text[:100]!r} is not a list of hosts") from error
    raise ValueError(f"a list of hosts holds over {MAX_NODES} names")
