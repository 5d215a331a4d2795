"""`lastlap checkpoint`: a job reports that it has saved its work."""

import click

from lastlap import report_checkpoint
from lastlap.cli.common.output import warn
from lastlap.core.report_files import FOLDER


@click.command(epilog="Example: lastlap checkpoint")
def checkpoint() -> None:
    """From inside a job, report that a checkpoint is complete, and the job can restart from it.

    It needs no configuration, and succeeds where no node daemon runs.
    """
    if not report_checkpoint():
        # A script under `set -e` must not end for this.
        warn(f"the checkpoint was not reported: cannot write in {FOLDER}")
