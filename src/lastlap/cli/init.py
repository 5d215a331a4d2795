"""`lastlap init`."""

import shlex
import socket
from pathlib import Path

import click

from lastlap.cli.options import CAP, PATH
from lastlap.core.config import CONFIG_VERSION, load_config
from lastlap.core.config.controller import ControllerConfig, check_address
from lastlap.core.durations import Cap
from lastlap.core.errors import LastlapError
from lastlap.core.keys import create_keys

_TEMPLATE = """\
# Relative paths start from this file's folder. Durations are written like 90s, 20m or 1h30m.
version = {version}
scheduler = "{scheduler}"
state = "state"
keys = "keys"

[controller]
# Nodes must be able to reach this address.
listen = "{listen}"
{address}
[extend]
# "observe" records what would be done and changes nothing; "act" does it.
mode = "{mode}"
# The most that one job may get: a duration, or a share of its walltime.
max_extension = "{cap}"
# What a job with no forecast gets: "nothing", or "grace" up to the cap.
on_unknown = "{on_unknown}"
"""


@click.command(epilog="Example: lastlap init /etc/lastlap --scheduler slurm --listen head:7811")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--scheduler", type=click.Choice(["slurm", "pbs"]), required=True)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default=ControllerConfig().listen,
    show_default=True,
    help="Where the controller listens.",
)
@click.option(
    "--mode",
    type=click.Choice(["observe", "act"]),
    default="observe",
    show_default=True,
    help="Whether extensions are only recorded, or made.",
)
@click.option(
    "--max-extension",
    type=CAP,
    default="25%",
    show_default=True,
    help="The most that one job may get.",
)
@click.option(
    "--on-unknown",
    type=click.Choice(["nothing", "grace"]),
    default="nothing",
    show_default=True,
    help="What a job with no forecast gets.",
)
def init(
    folder: Path, scheduler: str, listen: str, mode: str, max_extension: Cap, on_unknown: str
) -> None:
    """Write DIR/lastlap.toml and the keys, ready to run. Nothing that exists is replaced."""
    try:
        check_address(listen)
    except ValueError as error:
        raise LastlapError(f"--listen: {error}") from None
    path = folder / "lastlap.toml"
    if path.exists():
        raise LastlapError(f"{path} exists already: edit it, or choose another folder")
    host, _, port = listen.rpartition(":")
    everywhere = host in ("*", "0.0.0.0", "[::]")
    create_keys(folder / "keys")
    (folder / "state").mkdir(mode=0o750, exist_ok=True)
    path.write_text(
        _TEMPLATE.format(
            version=CONFIG_VERSION,
            scheduler=scheduler,
            listen=listen,
            address=f'address = "{socket.gethostname()}:{port}"\n' if everywhere else "",
            mode=mode,
            cap=max_extension,
            on_unknown=on_unknown,
        )
    )
    load_config(path)
    option = f"--config {shlex.quote(str(path))}"
    click.echo(
        f"Wrote {path} and its keys, in {mode} mode. Next, start\n"
        f"  lastlap controller {option}\n"
        f"  lastlap hook {option}   (where the scheduler's commands work)\n"
        f"  lastlap node {option}   (on each compute node)"
    )
