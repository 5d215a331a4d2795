"""`lastlap progress`: a job reports its own position."""

import click

from lastlap import report_progress
from lastlap.cli.common.options import NumberRange
from lastlap.cli.common.output import warn
from lastlap.core.report_files import FOLDER

_MAX_UNITS = 1e18


@click.command(epilog="Example: lastlap progress 630 1000")
@click.argument("done", type=NumberRange(0, _MAX_UNITS))
@click.argument("total", type=NumberRange(0, _MAX_UNITS, min_open=True, max_open=True))
def progress(done: float, total: float) -> None:
    """From inside a job, report that DONE of its TOTAL units of work are done.

    It needs no configuration, and succeeds where no node daemon runs.
    """
    if done > total:
        raise click.BadParameter("it must be from 0 to TOTAL", param_hint="DONE")
    if not report_progress(done, total):
        # A script under `set -e` must not end for this.
        warn(f"the progress was not reported: cannot write in {FOLDER}")
