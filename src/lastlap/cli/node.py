"""`lastlap node`: runs the node daemon."""

import os
import resource
import signal
from pathlib import Path

import click

from lastlap.cli.options import config_option
from lastlap.cli.service import start_service
from lastlap.core.config import load_config
from lastlap.core.errors import LastlapError
from lastlap.daemon.node.found import Finder
from lastlap.daemon.node.service import NodeDaemon


@click.command()
@config_option
@click.option("--name", help="The scheduler's name for this node.  [default: the short host name]")
def node(config_path: Path, name: str | None) -> None:
    """Find the jobs on this node, count what they do, and report to the controller.

    SIGUSR1 makes it look for new jobs at once, which suits a prolog.
    """
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    config = load_config(config_path)
    name = name or os.uname().nodename.partition(".")[0]
    finder: Finder
    if config.scheduler == "slurm":
        from lastlap.daemon.node.finders.slurm import SlurmFinder

        finder = SlurmFinder(name)
    elif config.scheduler == "pbs":
        from lastlap.daemon.node.finders.pbs import PbsFinder

        finder = PbsFinder()
    else:
        raise LastlapError("the local scheduler has its own node daemon, inside `lastlap run`")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    daemon = NodeDaemon(config, name, finder)
    stop = start_service()
    signal.signal(signal.SIGUSR1, lambda *_: daemon.wake())
    daemon.run(stop)
