"""Reads a table with a column for each counter and a row for each interval."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise, zip_longest
from statistics import median_low

from lastlap.core.channels import GAUGES
from lastlap.core.errors import FormatError
from lastlap.training.delimiters import likely_delimiters, split_rows
from lastlap.training.locale_numbers import decimal_mark, in_doubt, is_number, number
from lastlap.training.profile_import.samples import Samples, channel_name, check_size

#: A line's number, and its cells.
NumberedRow = tuple[int, list[str]]

_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<not supported>"}
_SLEPT = "<not counted>"
_TIME = re.compile(r"(?:time|timestamp|t|age|elapsed|seconds)[ _-]*[(\[]?(s|sec|ms|us|ns)?[)\]]?")
_SECONDS = {"ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_ROW_NUMBERS = {"", "index", "row", "sample", "unnamed: 0"}
_FOOTERS = re.compile(r"(?:grand |sub)?totals?:?|sum|mean|average", re.IGNORECASE)
_UNIT = re.compile(r"[(\[]?(?:-*|s|m?sec|ms|seconds|counts?|events|bytes|%)[)\]]?", re.IGNORECASE)
#: A spreadsheet's errors begin with `#` too.
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]$|N/A$)")
_EPOCH_FROM_S = 1e8


def table_samples(text: str, period_s: float | None) -> Samples:
    """`period_s` is how long a row lasts; a table with a time column needs none."""
    names, body, notes = _table(text)
    mark = decimal_mark(cell for _, cells in body for cell in cells)
    ends_s, columns, absent = None, {}, {}
    for index, name in enumerate(names):
        cells = [(line, row[index]) for line, row in body]
        if name.lower() in _ROW_NUMBERS:
            continue
        if ends_s is None and (time := _TIME.fullmatch(name.lower())):
            ends_s = _ends(cells, _SECONDS.get(time[1], 1.0), mark or ".", period_s)
        elif any(is_number(cell) for _, cell in cells):
            columns[channel_name(name)] = [_count(line, name, cell, mark) for line, cell in cells]
        else:
            absent[channel_name(name)] = "its column holds no numbers"
    if ends_s is None:
        if period_s is None:
            raise FormatError("it has no time column; say how long a row lasts with --period")
        ends_s = [period_s * (row + 1) for row in range(len(body))]
    if _only_rises(columns):
        notes.append("no column ever falls: rows should hold each interval's count, not totals")
    return Samples(ends_s=ends_s, columns=columns, absent=absent, notes=notes)


def _table(text: str) -> tuple[list[str], list[NumberedRow], list[str]]:
    """The header and the rows under it, without titles, repeated headers and footers."""
    names: list[str] = []
    body: list[NumberedRow] = []
    notes: list[str] = []
    footer: NumberedRow | None = None
    for line, cells in _lines(text):
        if names and not body and all(_UNIT.fullmatch(cell) for cell in cells):
            names = [_with_unit(*pair) for pair in zip_longest(names, cells, fillvalue="")]
            continue
        if not any(map(is_number, cells)) and not all(c.lower() in _MISSING for c in cells):
            if not body:
                names = cells if _filled(cells) >= _filled(names) else names
            elif cells != names:
                footer = footer or (line, cells)
        elif body and _FOOTERS.fullmatch(cells[0]):
            notes.append(f"left out line {line}, which sums up other rows")
        elif names and (body or 2 * _filled(cells) > _filled(names) or len(cells) == len(names)):
            if footer:
                raise FormatError(f"line {footer[0]} holds no counts: {footer[1][0][:60]!r}")
            body.append((line, cells))
            check_size(len(body), len(names))
    if not body:
        raise FormatError("it is neither `perf stat -I` output nor counts under a row of names")
    while not names[-1]:
        names.pop()
    if len(body) > 1 and len(body[-1][1]) < len(names):
        notes.append(f"left out line {body.pop()[0]}, which is cut off")
    for line, cells in body:
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise FormatError(f"line {line} has {len(cells)} fields, under {len(names)} names")
    name, uses = Counter(channel_name(name) for name in names if name).most_common(1)[0]
    if uses > 1:
        raise FormatError(f"{uses} columns are called {name!r}")
    return names, body, notes


def _lines(text: str) -> Iterator[NumberedRow]:
    lines = text.split("\n")
    # NumPy writes its header as a comment, right above the first row.
    first = next((index for index, line in enumerate(lines) if not line.startswith("#")), 0)
    if first and is_number(re.split(r"[\s,;|]", lines[first].strip())[0]):
        lines[first - 1] = lines[first - 1].lstrip("# ")
    some = [line for line in lines[:200] if line.strip() and not line.startswith("#")]
    delimiter, *_ = *likely_delimiters(some), " "
    for line, cells in split_rows(map(str.strip, lines) if delimiter == " " else lines, delimiter):
        if any(cells) and not _COMMENT.match(cells[0]):
            yield line, cells


def _with_unit(name: str, unit: str) -> str:
    return "time_ms" if _TIME.fullmatch(name.lower()) and "ms" in unit.lower() else name


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _count(line: int, name: str, cell: str, mark: str | None) -> float | None:
    value = number(cell, mark or ".")
    if value is None:
        if cell.lower() in _MISSING:
            return None
        if cell == _SLEPT:
            return 0.0
        raise FormatError(f"line {line}: {cell[:40]!r} under {name} is not a count")
    if mark is None and not cell.isdigit() and in_doubt(cell):
        raise FormatError(
            f"line {line}: {cell!r} under {name} could have thousands or decimals; "
            "write counts without separators, or with other than three decimals"
        )
    return value


def _ends(
    cells: list[tuple[int, str]], unit_s: float, mark: str, period_s: float | None
) -> list[float]:
    times_s = [_time_s(line, cell, unit_s, mark) for line, cell in cells]
    for (line, _), (earlier, later) in zip(cells[1:], pairwise(times_s), strict=True):
        if later <= earlier:
            raise FormatError(f"line {line} is no later than the row before it")
    if 0 < times_s[0] < _EPOCH_FROM_S:
        return times_s
    # Times from zero or from a clock do not say when the first interval began.
    spans_s = [later - earlier for earlier, later in pairwise(times_s)]
    first_s = period_s or (median_low(spans_s) if spans_s else None)
    if first_s is None:
        raise FormatError("it has a single row; say how long that lasts with --period")
    return [time_s - times_s[0] + first_s for time_s in times_s]


def _time_s(line: int, cell: str, unit_s: float, mark: str) -> float:
    if (value := number(cell, mark)) is not None:
        return value * unit_s
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        raise FormatError(f"line {line}: {cell[:40]!r} is not seconds or an ISO time") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _only_rises(columns: dict[str, list[float | None]]) -> bool:
    known = [
        [value for value in column if value is not None]
        for name, column in columns.items()
        if name not in GAUGES
    ]
    rising = all(values == sorted(values) for values in known)
    return rising and any(len(set(values)) > 10 for values in known)
