"""Finds the delimiter of a table, and splits its rows."""

import csv
from collections.abc import Iterable, Iterator, Sequence

from lastlap.core.errors import FormatError

#: Commas come last, since they also turn up inside the numbers of the other kinds of table.
DELIMITERS = "\t;|,"


def likely_delimiters(lines: Sequence[str]) -> list[str]:
    """Those that most of the lines hold, best first."""
    return [mark for mark in DELIMITERS if 2 * sum(mark in line for line in lines) > len(lines)]


def split_rows(
    lines: Iterable[str], delimiter: str, *, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Each row's last line number and its cells, which may be in quotes."""
    table = csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=True)
    try:
        for row in table:
            yield table.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise FormatError(f"line {table.line_num}: {error}") from None


def split_row(text: str, delimiter: str) -> list[str] | None:
    """The cells of one row, or `None` if a quotation mark is out of place."""
    try:
        return next(split_rows([text], delimiter, strict=True))[1]
    except FormatError:
        return None
