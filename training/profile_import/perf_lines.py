"""Parses the lines of `perf stat -I`, in its CSV, JSON and plain forms."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from lastlap.core.errors import FormatError
from lastlap.training.delimiters import split_rows
from lastlap.training.locale_numbers import decimal_mark, is_number, number
from lastlap.training.profile_import.samples import KNOWN_EVENTS

NOT_COUNTED = "<not counted>"
NOT_SUPPORTED = "<not supported>"

_LONGEST_LINE = 4096
_MARKED = (NOT_COUNTED, NOT_SUPPORTED)
#: perf's own time stamps have nine decimals; a line with one must be understood.
_STAMPED = re.compile(r'"? *[0-9]+(?:\.[0-9]{9}(?![0-9])|,[0-9]{9};)|\{ ?"interval"')
#: perf pads a plain row's count, which tells the row from a job's own words.
_ROW_START = re.compile(r'([0-9]{1,8})\.[0-9]{9}(?![0-9]| [^ A-Z]\S* \S)|\{ ?"interval"')
#: `-x` takes any string.
_ANY_SEPARATOR = re.compile(r"[0-9]+\.[0-9]{9}( *[^\w\s<]{1,8} ?)")
_MISFITS = (ValueError, LookupError, RecursionError, FormatError)
_CSV = re.compile(r'"? *[0-9]+(?:[.,][0-9]{9}|\.[0-9]+|,[0-9]+(?="?[;\t]))?"? *([,;\t|:])')
_PLAIN = re.compile(
    r"(?P<time>[0-9]+\.[0-9]{9})\s+"
    r"(?:(?P<part>CPU[0-9]+|\S.{0,30}?-[0-9]+)\s+|(?P<group>[SN][0-9][-A-Z0-9]*)\s+[0-9]+\s+)??"
    r"(?P<value><not \w+>|[0-9](?:[0-9.,'\u2019\u00a0\u202f]| (?=[0-9]{3}))*)\s+"
    r"(?:(?P<unit>msec|ns|Joules|[KMG]i?B|Bytes)\s+)?"
    r"(?P<event>[A-Za-z]\S*)(?P<rest>.*)"
)
_PLAIN_METRIC = re.compile(r"[0-9.]+\s+(?:\S+\s+){0,2}#")
_PLAIN_SHARE = re.compile(r"[(\[] ?([0-9]+[.,][0-9]+)%[)\]]$")
_JSON_PARTS = ("cpu", "thread", "core", "cache", "cluster", "die", "socket", "node", "cgroup")
_SIGNS = re.compile(
    r'"counter-value"|Usage: perf stat|Performance counter stats|counts +unit +events'
    r"|perf_event_paranoid|msec\W{1,3}(?:task|cpu)-clock"
)


class Count(NamedTuple):
    """One event in one interval."""

    line: int
    end_s: float
    #: The thread, CPU or cgroup, where perf was asked to keep them apart.
    part: str
    event: str
    #: A number, `NOT_COUNTED` or `NOT_SUPPORTED`.
    value: float | str
    unit: str
    #: The share of the interval in which the event had a counter.
    share: float


def is_perf(text: str) -> bool:
    """Whether the text begins as perf's output or one of its complaints does."""
    head = text[: 1 << 16]
    if _SIGNS.search(head):
        return True
    # A table of counters may have a time column too, but it names no event beside a count.
    lines = [line.strip() for line in head.split("\n")[:200]]
    counts = chain(
        (_found(0, line) for line in lines),
        (_found(0, line, old=True) for line in filter(_STAMPED.match, lines)),
    )
    return any(count and count.unit in ("", "msec", "ns") for count in counts)


def perf_counts(text: str) -> Iterator[Count]:
    """The counts, without headers, summaries and whatever the job wrote to the same stream."""
    lines = [line.strip() for line in text.split("\n")]
    # Old releases have no running time and share. Among newer rows, one without them is torn.
    old = not any(_found(0, line) for line in lines[:2000])
    end_s = None
    for index, line in enumerate(lines, 1):
        if count := _found(index, line, end_s or 0.0, old=old):
            end_s = count.end_s
            yield count
        # The last line is torn if perf was killed.
        elif _STAMPED.match(line) and not _only_metric(line) and index < len(lines):
            if re.search(r",[0-9]+,[0-9]{2},", line) and not re.search("[;{]", line):
                raise FormatError(
                    f"line {index} has commas both between fields and in numbers; "
                    "run perf with LC_ALL=C or with -x ';'"
                )
            raise FormatError(f"line {index} is not a count from perf stat: {line[:80]!r}")
    if end_s is not None:
        return
    if "Usage: perf stat" in text or "perf_event_paranoid" in text:
        complaint = next(line for line in lines if line not in ("", "Error:"))
        raise FormatError(f"perf failed and counted nothing: {complaint[:120]!r}")
    raise FormatError("it has no intervals; record with `perf stat -I 200`")


def _found(index: int, line: str, after_s: float = 0.0, *, old: bool = False) -> Count | None:
    """The line's count, even behind a progress bar that the job left without a line end."""
    line = line[-_LONGEST_LINE:]
    if (count := _parsed(index, line, old)) or _STAMPED.match(line):
        return count
    for row in islice(_ROW_START.finditer(line), 10):
        start = row.start()
        # Unless perf padded the time, the bar's digits may touch it: take the earliest that fits.
        if row[1] and not line.endswith(row[1].rjust(6), 0, row.end(1)):
            starts = reversed(range(start, row.end(1)))
            start = next((s for s in starts if float(line[s : row.end()]) >= after_s), start)
        if count := _parsed(index, line[start:], old):
            return count
    return None


def _parsed(index: int, line: str, old: bool) -> Count | None:
    with suppress(*_MISFITS):
        if line.startswith("{"):
            return _from_json(index, line)
        if match := _CSV.match(line):
            fields = next(split_rows([line], match[1]))[1]
            if count := _from_csv(index, fields, match[1], old):
                return count
    with suppress(*_MISFITS):
        if match := _ANY_SEPARATOR.match(line):
            return _from_csv(index, list(map(str.strip, line.split(match[1]))), match[1], old)
        return _from_plain(index, line)
    return None


def _only_metric(line: str) -> bool:
    """perf gives an event's second derived metric a line of its own, with no count."""
    if line.startswith("{"):
        return '"metric-value"' in line and '"event"' not in line
    return bool(_PLAIN_METRIC.match(line) or re.search(r"(\t|[^\w\s]{1,8} ?)\1\1", line[:80]))


def _from_json(index: int, line: str) -> Count:
    # perf prints its numbers by the locale even here, and `nan` for a metric with no value.
    line = re.sub(r'(" ?: ?[0-9]+),(?=[0-9])', r"\1.", line)
    fields = json.loads(re.sub(r'(" ?: ?)-?(?:nan|inf)\b', r"\1null", line))
    value = str(fields["counter-value"]).replace(",", ".")
    return Count(
        index,
        _amount(str(fields["interval"])),
        " ".join(str(fields[key]) for key in _JSON_PARTS if key in fields),
        str(fields["event"]),
        value if value in _MARKED else _amount(value),
        str(fields.get("unit") or ""),
        _amount(str(fields.get("pcnt-running", 100))) / 100,
    )


def _from_csv(index: int, fields: list[str], separator: str, old: bool) -> Count | None:
    time, *rest = fields
    if old and re.fullmatch(r"[0-9]+\.[0-9]{9}", time):
        if rest[-1].partition(":")[0] in KNOWN_EVENTS and (len(rest) == 2 or is_number(rest[-2])):
            rest.insert(-1, "")  # The oldest have no unit either.
        rest += ["0", "100.00"]
    part = ""
    if rest[0] not in _MARKED and not is_number(rest[0]):
        part = rest.pop(0)
        if re.fullmatch("[SN][0-9][-A-Z0-9]*", part):
            del rest[0]  # How many CPUs the socket, core or node has.
    value, unit, event, *rest = rest
    # perf does not quote an event such as cpu/event=0x3c,umask=0/.
    while event.count("/") == 1:
        event += separator + rest.pop(0)
    if not is_number(rest[0]):
        part += " " + rest.pop(0)  # The cgroup, or the modifier after a `:` separator.
    if is_number(unit) or not event[:1].isalpha():
        return None
    share = rest[1].removesuffix("%")
    if separator == "," and share.isdigit() and rest[2:3] == ["00"]:
        return None
    return Count(
        index,
        _amount(time),
        part,
        event,
        # The share has two decimals, so it shows the locale that `1.200` was written in.
        value if value in _MARKED else _amount(value, decimal_mark([share, time]) or "."),
        unit,
        _amount(share) / 100,
    )


def _from_plain(index: int, line: str) -> Count | None:
    match = _PLAIN.fullmatch(line)
    if match is None:
        return None
    value, rest = match["value"], match["rest"].strip()
    share = _PLAIN_SHARE.search(rest)
    cgroup = re.match(r"[^\s#(\[]*", rest)
    return Count(
        index,
        float(match["time"]),
        (match["part"] or match["group"] or "") + (cgroup[0] if cgroup else ""),
        match["event"],
        # Here a mark before three last digits always groups thousands.
        value if value in _MARKED else _amount(value, "." if "," in value else ","),
        "msec" if rest.startswith("(msec)") else match["unit"] or "",
        _amount(share[1]) / 100 if share else 1.0,
    )


def _amount(text: str, mark_in_doubt: str = ".") -> float:
    value = number(text, decimal_mark([text]) or mark_in_doubt)
    if value is None:
        raise ValueError(text)
    return value
