"""`lastlap node`: runs the node daemon."""

import logging
import signal
from contextlib import nullcontext
from pathlib import Path

import click

from lastlap.cli.common.options import PATH, config_option, node_name_option
from lastlap.cli.services.process import (
    RestartOnReload,
    allow_many_descriptors,
    reload_on_hangup,
    start_service,
    tell_ready,
)
from lastlap.core.config import Config, load_config
from lastlap.core.keys import load_credentials
from lastlap.core.wire.owner import LOGIN_SOCKET
from lastlap.daemon.node.finders.choice import finder_for
from lastlap.daemon.node.owner_socket import OwnerSocket
from lastlap.daemon.node.service import NodeDaemon


@click.command(epilog="Example: lastlap node --name n001")
@config_option
@node_name_option
@click.option("--socket", "path", type=PATH, help="Also serve jobs' owners, on this Unix socket.")
@click.option("--login", is_flag=True, help="Watch no jobs, and serve owners on all their jobs.")
def node(config_path: Path, name: str, path: Path | None, login: bool) -> None:
    """Find the jobs on this node, count what they do, and report to the controller.

    A compute node tells an owner only of the jobs that it holds. A login host runs this with
    --login and the login key; its socket is /run/lastlap-login/socket unless one is named.

    SIGUSR1 makes it look for new jobs at once, which suits a prolog. SIGHUP reloads the
    configuration; if [node] or the controller's address has changed, counting starts anew.
    """
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    config = load_config(config_path)
    allow_many_descriptors()
    if login:
        _serve_login_host(config, config_path, path or LOGIN_SOCKET)
    else:
        _watch_jobs(config, config_path, name, path)


def _serve_login_host(config: Config, config_path: Path, path: Path) -> None:
    stop = start_service()
    owners = OwnerSocket(path, config.address, load_credentials(config.keys, "login"), None)

    def apply(new: Config) -> None:
        owners.address = new.address

    reload_on_hangup(config_path, config, apply, ("keys",))
    with owners.serving():
        logging.info("serving owners on %s, and asking %s", path, config.address)
        tell_ready()
        stop.wait()


def _watch_jobs(config: Config, config_path: Path, name: str, path: Path | None) -> None:
    daemons = RestartOnReload(NodeDaemon(config, name, finder_for(config.scheduler, name)))
    stop = start_service()
    owners = path and OwnerSocket(path, config.address, load_credentials(config.keys, "node"), name)

    def apply(new: Config) -> None:
        nonlocal config
        if (new.node, new.address) != (config.node, config.address):
            daemons.replace(NodeDaemon(new, name, finder_for(new.scheduler, name)))
        if owners:
            owners.address = new.address
        config = new

    reload_on_hangup(config_path, config, apply, ("scheduler", "keys"))
    signal.signal(signal.SIGUSR1, lambda *_: daemons.current.wake())
    with owners.serving() if owners else nullcontext():
        tell_ready()
        daemons.run(stop)
