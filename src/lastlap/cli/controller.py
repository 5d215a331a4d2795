"""`lastlap controller`."""

import logging
import resource
from pathlib import Path

import click

from lastlap.cli.options import config_option
from lastlap.cli.service import start_service
from lastlap.core.config import load_config


@click.command(epilog="Example: lastlap controller --config /etc/lastlap/lastlap.toml")
@config_option
def controller(config_path: Path) -> None:
    """Run the controller: it joins windows to jobs, forecasts, and keeps the database."""
    from lastlap.daemon.controller.service import open_controller

    config = load_config(config_path)
    stop = start_service()
    # Each node holds a connection, and the usual soft limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with open_controller(config) as service:
        versions = ", ".join(row.version for row in service.desk.models.rows())
        logging.info("listening on %s, with bundle %s", config.controller.listen, versions)
        service.run(stop)
