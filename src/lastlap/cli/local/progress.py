"""`lastlap progress`: a job reports its own position."""

import click

from lastlap import report_progress
from lastlap.cli.common.output import warn
from lastlap.core.report_files import FOLDER


@click.command(epilog="Example: lastlap progress 630 1000")
@click.argument("done", type=float)
@click.argument("total", type=float)
def progress(done: float, total: float) -> None:
    """From inside a job, report that DONE of its TOTAL units of work are done.

    It needs no configuration, and succeeds where no node daemon runs.
    """
    if not 0 < total < 1e18:
        raise click.BadParameter("it must be above 0 and below 1e18", param_hint="TOTAL")
    if not 0 <= done <= total:
        raise click.BadParameter("it must be from 0 to TOTAL", param_hint="DONE")
    if not report_progress(done, total):
        # A script under `set -e` must not end for this.
        warn(f"the progress was not reported: cannot write in {FOLDER}")
