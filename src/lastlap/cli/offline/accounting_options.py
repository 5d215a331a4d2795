"""What `history` and `replay` share: naming a log, showing progress, and telling of bad rows."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click
from rich.console import Console
from rich.progress import Progress

from lastlap.cli.common.options import PATH
from lastlap.cli.common.output import warn
from lastlap.core.errors import FormatError
from lastlap.training.accounting.log import Log
from lastlap.training.accounting.problems import ReadProblems
from lastlap.training.accounting.values import Calendar

_PROBLEMS_SHOWN = 10


def log_argument(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the files and the options for reading them, which the command gets as `log`."""

    @click.argument("files", metavar="FILE...", type=PATH, nargs=-1, required=True)
    @click.option(
        "--columns",
        metavar="NAMES",
        default="",
        help="The columns of a file with no header, as given to sacct --format.",
    )
    @click.option(
        "--timezone",
        metavar="ZONE",
        callback=_zone,
        help="The zone of the dates, such as Europe/Berlin.  [default: this machine's]",
    )
    @click.option("--time-format", metavar="FORMAT", help="For strptime, if dates are not ISO.")
    @functools.wraps(command)
    def with_log(
        files: tuple[Path, ...],
        columns: str,
        timezone: ZoneInfo | None,
        time_format: str | None,
        **others: Any,
    ) -> None:
        names = columns.split(",") if columns else ()
        paths = [path for each in files for path in _paths(each)]
        command(log=Log(paths, columns=names, calendar=Calendar(timezone, time_format)), **others)

    return with_log


def _paths(named: Path) -> list[Path]:
    """A folder stands for its files in order of name, which for PBS is the order of days."""
    if str(named) == "-":
        return [Path("/dev/stdin")]
    if not named.is_dir():
        return [named]
    paths = sorted(path for path in named.iterdir() if path.is_file() and path.name[0] != ".")
    if not paths:
        raise FormatError(f"the folder {named} holds no files")
    return paths


def _zone(_: click.Context, __: click.Parameter, name: str | None) -> ZoneInfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise click.BadParameter(f"{name!r} is not a zone such as Europe/Berlin or UTC") from None


@contextmanager
def progress(task: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on the terminal, if there is one, and the function that moves it."""
    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        yield functools.partial(bar.advance, bar.add_task(task, total=total or None))


@contextmanager
def reading(log: Log) -> Iterator[Callable[[int], None]]:
    """The bar for reading a log. A missing file is found out before any is read."""
    with progress("Reading", sum(path.stat().st_size for path in log.paths)) as advance:
        yield advance


def tell_problems(problems: ReadProblems, jobs: int) -> None:
    """Lists the first bad rows on stderr, or fails if there was nothing but bad rows."""
    if problems.skipped and not jobs and not problems.ignored:
        raise FormatError(f"no row could be read: {problems.first[0]}")
    for doubt, file in problems.cautions.items():
        warn(f"{file}: {doubt}")
    for problem in problems.first[:_PROBLEMS_SHOWN]:
        warn(f"skipped {problem}")
    if problems.skipped > _PROBLEMS_SHOWN:
        warn(f"skipped {problems.skipped - _PROBLEMS_SHOWN:,} more rows")


def left_aside(problems: ReadProblems) -> str:
    """A sentence on the rows that are not among the jobs; empty if there are none."""
    counts = {"rows that could not be read": problems.skipped} | problems.ignored
    parts = ", ".join(f"{what} ({count:,})" for what, count in counts.items() if count)
    return f" Left aside: {parts}." if parts else ""
