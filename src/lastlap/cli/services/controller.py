"""`lastlap controller`."""

import logging
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from queue import SimpleQueue

import click

from lastlap.cli.common.options import config_option
from lastlap.cli.services.process import (
    allow_many_descriptors,
    collect_garbage_rarely,
    reload_on_hangup,
    start_service,
    tell_ready,
)
from lastlap.core.config import Config, load_config

_FIXED = ("state", "keys", "controller.listen")


@click.command(epilog="Example: lastlap controller --config /etc/lastlap/lastlap.toml")
@config_option
def controller(config_path: Path) -> None:
    """Run the controller: it joins windows to jobs, forecasts, and keeps the database.

    SIGHUP reloads the configuration and the accepted keys. Changing state, keys or
    controller.listen takes a restart.
    """
    config = load_config(config_path)
    stop = start_service()
    reloads: SimpleQueue[tuple[Config, Future[None]]] = SimpleQueue()

    def queue_reload(new: Config) -> None:
        outcome: Future[None] = Future()
        reloads.put((new, outcome))
        outcome.result()

    reload_on_hangup(config_path, config, queue_reload, _FIXED)
    from lastlap.admin.next_action import NextActions
    from lastlap.daemon.controller.monitoring import Monitoring
    from lastlap.daemon.controller.service import open_controller

    allow_many_descriptors()
    collect_garbage_rarely()
    with (
        open_controller(config) as service,
        closing(Monitoring(config.controller, service)) as monitoring,
    ):

        def apply_reloads(_: float) -> None:
            """The controller's parts have no locks, so they change in its own thread."""
            while not reloads.empty():
                new, outcome = reloads.get()
                try:
                    service.server.reload_keys()
                    service.dispatcher.reconfigure(new)
                except Exception as error:
                    outcome.set_exception(error)
                else:
                    monitoring.settings = new.controller
                    outcome.set_result(None)

        service.dispatcher.site_policy = NextActions
        service.add_periodic(0.2, apply_reloads)
        versions = ", ".join(row.version for row in service.dispatcher.bundles.rows())
        logging.info("listening on %s, with bundle %s", config.controller.listen, versions)
        tell_ready()
        service.run(stop)
