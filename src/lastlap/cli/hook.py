"""`lastlap hook`: the service that reads the queue and acts on it."""

import logging
from contextlib import closing
from pathlib import Path

import click

from lastlap.cli.options import config_option
from lastlap.cli.service import start_service
from lastlap.core.config import load_config
from lastlap.core.keys import load_credentials
from lastlap.core.wire.client import Client
from lastlap.plugin.hook import Hook
from lastlap.plugin.schedulers import open_scheduler


@click.command()
@config_option
def hook(config_path: Path) -> None:
    """Run the hook beside the scheduler.

    It needs a Slurm administrator's or a PBS manager's rights, and changes nothing while its modes
    are `observe`. A second hook stands by until the first has gone.
    """
    config = load_config(config_path)
    credentials = load_credentials(config.keys, "hook")
    stop = start_service()
    with (
        closing(open_scheduler(config)) as scheduler,
        Client(config.address, credentials) as client,
    ):
        logging.info(
            "hook for %s: extend %s, end %s, preempt %s, backfill %s",
            config.scheduler,
            *(table.mode for table in (config.extend, config.end, config.preempt, config.backfill)),
        )
        Hook(config, scheduler, client).run(stop)
