"""Shows a listing again and again, as `watch` does."""

import shutil
import sys
import time
from collections.abc import Callable

import click

from lastlap.cli.common.output import warn
from lastlap.core.errors import UnreachableError

_EVERY_S = 2.0
#: For a warning, the title, the header and the cursor.
_OTHER_LINES = 4
_HOME_AND_CLEAR = "\x1b[H\x1b[J"


def watch(
    show: Callable[[int], None],
    every_s: float = _EVERY_S,
    passing: type[Exception] = UnreachableError,
) -> None:
    """`show` is told how many rows fit. Once it has worked, a `passing` error is waited out."""
    worked = False
    while True:
        most = sys.maxsize
        if sys.stdout.isatty():
            click.echo(_HOME_AND_CLEAR, nl=False)
            most = max(shutil.get_terminal_size().lines - _OTHER_LINES, 1)
        try:
            show(most)
            worked = True
        except passing as error:
            if not worked:
                raise
            warn(str(error))
        time.sleep(every_s)
