"""`lastlap hook`: the service that reads the queue and acts on it."""

import logging
from contextlib import closing
from pathlib import Path

import click

from lastlap.cli.common.options import config_option
from lastlap.cli.services.process import (
    collect_garbage_rarely,
    reload_on_hangup,
    start_service,
    tell_ready,
)
from lastlap.core.config import Config, load_config
from lastlap.core.keys import load_credentials
from lastlap.core.wire.client import Client
from lastlap.plugin.backends import open_scheduler
from lastlap.plugin.hook.cycle import Hook

#: The connection and the scheduler's adapter read these once.
_FIXED = (
    *("scheduler", "keys", "controller.listen", "controller.address"),
    *("hook.timeout", "backfill.time_min", "slurm"),
)


@click.command(epilog="Example: lastlap hook --config /etc/lastlap/lastlap.toml")
@config_option
def hook(config_path: Path) -> None:
    """Run the hook beside the scheduler.

    It needs a Slurm administrator's or a PBS manager's rights, and changes nothing while its modes
    are `observe`. A second hook stands by until the first has gone.

    SIGHUP reloads modes, caps, budgets and rules; the log names what must wait for a restart.
    """
    config = load_config(config_path)
    credentials = load_credentials(config.keys, "hook")
    stop = start_service()
    collect_garbage_rarely()
    with (
        closing(open_scheduler(config)) as scheduler,
        Client(config.address, credentials) as client,
    ):
        service = Hook(config, scheduler, client)

        def apply(new: Config) -> None:
            service.reconfigure(new)
            modes = ", ".join(f"{feature} {mode}" for feature, mode in new.modes.items())
            logging.info("hook for %s: %s", new.scheduler, modes)

        reload_on_hangup(config_path, config, apply, _FIXED)
        apply(config)
        tell_ready()
        service.run(stop)
