"""`lastlap node`: runs the node daemon."""

import signal
from pathlib import Path

import click

from lastlap.cli.common.options import config_option, node_name_option
from lastlap.cli.services.process import (
    RestartOnReload,
    allow_many_descriptors,
    reload_on_hangup,
    start_service,
    tell_ready,
)
from lastlap.core.config import Config, load_config
from lastlap.daemon.node.finders.choice import finder_for
from lastlap.daemon.node.service import NodeDaemon


@click.command(epilog="Example: lastlap node --name n001")
@config_option
@node_name_option
def node(config_path: Path, name: str) -> None:
    """Find the jobs on this node, count what they do, and report to the controller.

    SIGUSR1 makes it look for new jobs at once, which suits a prolog. SIGHUP reloads the
    configuration; if [node] or the controller's address has changed, counting starts anew.
    """
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    config = load_config(config_path)
    allow_many_descriptors()
    daemons = RestartOnReload(NodeDaemon(config, name, finder_for(config.scheduler, name)))
    stop = start_service()

    def apply(new: Config) -> None:
        nonlocal config
        if (new.node, new.address) != (config.node, config.address):
            daemons.replace(NodeDaemon(new, name, finder_for(new.scheduler, name)))
        config = new

    reload_on_hangup(config_path, config, apply, ("scheduler", "keys"))
    signal.signal(signal.SIGUSR1, lambda *_: daemons.current.wake())
    tell_ready()
    daemons.run(stop)
