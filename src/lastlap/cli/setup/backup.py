"""`lastlap backup`."""

from pathlib import Path

import click

from lastlap.cli.common.options import PATH, config_option
from lastlap.core.config import load_config


@click.command(epilog="Example: lastlap backup /var/backups/lastlap.db")
@click.argument("target", metavar="FILE", type=PATH)
@config_option
def backup(target: Path, config_path: Path) -> None:
    """Copy the database to FILE, whether or not the controller is running.

    Run it on the controller's host. An earlier backup is replaced only by a whole new one.
    """
    from lastlap.daemon.controller.store.backup import back_up

    back_up(load_config(config_path).state, target)
    click.echo(f"Wrote {target}")
