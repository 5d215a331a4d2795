"""`lastlap release`: gives the scheduler its own behaviour back."""

import time
from contextlib import closing
from pathlib import Path

import click

from lastlap.cli.common.options import json_option
from lastlap.cli.common.output import print_json
from lastlap.cli.operate.queue import chosen_scheduler, scheduler_options
from lastlap.core.errors import LastlapError
from lastlap.core.escaping import printable
from lastlap.plugin.hook.release import release_holds


@click.command(epilog="Example: lastlap release --scheduler slurm --expired")
@scheduler_options
@click.option("--expired", is_flag=True, help="Only those whose time is up, or that would do harm.")
@json_option
def release(name: str | None, config_path: Path, expired: bool, as_json: bool) -> None:
    """Undo every shield, lift and estimate of ours.

    It works from the markers on the jobs, and needs no controller. Extensions stay.
    """
    with closing(chosen_scheduler(name, config_path)) as scheduler:
        results = list(release_holds(scheduler, time.time() if expired else None))
    failed = [each for each in results if each.error]
    if as_json:
        print_json({"released": [each for each in results if not each.error], "failed": failed})
    elif not (results or expired):
        click.echo("No job has a shield, lift or estimate to undo.")
    else:
        for each in results:
            outcome = f"is still in place: {each.error}" if each.error else "is released"
            click.echo(printable(f"job {each.job}: its {each.hold} {outcome}"))
    if failed:
        raise LastlapError(f"{len(failed)} of {len(results)} could not be released")
