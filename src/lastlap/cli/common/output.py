"""Prints results as a table, JSON or CSV, with users' text kept as text."""

import csv
import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import click
import msgspec

from lastlap.core.escaping import csv_cell, printable

#: A column that may be clipped keeps this much, and one that wraps this much.
_NARROWEST, _NARROWEST_WRAPPED = 5, 20


def print_json(result: Any) -> None:
    """Prints one object. NaN becomes `null`, and anything but ASCII is escaped."""
    click.echo(json.dumps(msgspec.json.decode(msgspec.json.encode(result, enc_hook=_plain))))


def print_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(columns)
    for row in rows:
        cells = (row[column] for column in columns)
        table.writerow(csv_cell(cell) if isinstance(cell, str) else cell for cell in cells)


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    clip: Collection[str] = (),
    colours: Mapping[int, str] | None = None,
) -> None:
    """Prints aligned columns, cutting those named in `clip` as the width demands.

    On a terminal, or with COLUMNS set, the last column wraps; in a pipe a row is one line.
    `colours` are by the number of the row, from 0. Rich's own tables take a hundred times as
    long, and cut ids and figures as readily as names.
    """
    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    columns = shutil.get_terminal_size().columns
    widths = [max(_width(line[i]) for line in lines) for i in range(len(header))]
    gap = "  " if not clip or sum(widths) + 2 * (len(widths) - 1) <= columns else " "
    spare = [i for i, name in enumerate(header) if name in clip]
    for _ in range(sum(widths) + len(gap) * (len(widths) - 1) - columns):
        widest = max(spare, key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= _NARROWEST:
            break
        widths[widest] -= 1
    indent = sum(widths[:-1]) + len(gap) * (len(widths) - 1)
    room = columns - indent if sys.stdout.isatty() or "COLUMNS" in os.environ else 0
    painting, texts = paints(), []
    for number, line in enumerate(lines, -1):
        cells = [_fitted(cell, width) for cell, width in zip(line, widths, strict=False)]
        if _NARROWEST_WRAPPED <= room < len(last := cells[-1].rstrip()):
            cells[-1] = _wrapped(last, room, indent)
        text = gap.join(cells).rstrip()
        colour = (colours or {}).get(number)
        if painting and (colour or number < 0):
            text = click.style(text, fg=colour, bold=number < 0 or None)
        texts.append(text)
    click.echo("\n".join(texts))


def print_fields(fields: Mapping[str, str]) -> None:
    """Prints names and values, one pair a line."""
    indent = max(map(len, fields), default=0) + 2
    room = max(shutil.get_terminal_size().columns - indent, _NARROWEST_WRAPPED)
    for name, value in fields.items():
        click.echo(f"{name + ':':<{indent}}{_wrapped(printable(value), room, indent)}")


def print_wrapped(text: str) -> None:
    room = max(shutil.get_terminal_size().columns - 2, _NARROWEST_WRAPPED)
    click.echo(_wrapped(printable(text), room, 2))


def natural(name: str) -> str:
    """A key for sorting that puts `9_2` before `9_10`, and both before `10`."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name)


def warn(message: str) -> None:
    """A warning that cannot be written is no reason to fail."""
    with suppress(OSError):
        click.echo(f"lastlap: {printable(message)}", err=True)


def paints() -> bool:
    dumb = os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and not dumb


def _wrapped(text: str, room: int, indent: int) -> str:
    """Paths and the names of events stay whole."""
    return ("\n" + " " * indent).join(textwrap.wrap(text, room, break_on_hyphens=False))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _fitted(text: str, width: int) -> str:
    """Pads, or cuts and marks the cut as `sacct` does."""
    if text.isascii() and len(text) <= width:
        return text.ljust(width)
    from rich.cells import set_cell_size

    cut = _width(text) > width
    return set_cell_size(set_cell_size(text, width - 1).rstrip() + "+" if cut else text, width)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
