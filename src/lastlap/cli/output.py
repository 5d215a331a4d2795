"""Prints results as a table, JSON or CSV, with users' text kept as text."""

import csv
import json
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click
import msgspec

from lastlap.core.text import csv_cell, printable


def print_json(result: Any) -> None:
    """Prints one object. NaN becomes `null`, and anything but ASCII is escaped."""
    click.echo(json.dumps(msgspec.json.decode(msgspec.json.encode(result, enc_hook=_plain))))


def print_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(columns)
    for row in rows:
        cells = (row[column] for column in columns)
        table.writerow(csv_cell(cell) if isinstance(cell, str) else cell for cell in cells)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints aligned columns. On a terminal the last one wraps; in a pipe a row is one line."""
    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(len(line[i]) for line in lines) for i in range(len(header) - 1)]
    indent = sum(widths) + 2 * len(widths)
    room = shutil.get_terminal_size().columns - indent if sys.stdout.isatty() else 0
    for line in lines:
        last = line[-1]
        if 20 <= room < len(last):
            last = click.wrap_text(last, room).replace("\n", "\n" + " " * indent)
        cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=False))
        click.echo("  ".join([*cells, last]).rstrip())


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
