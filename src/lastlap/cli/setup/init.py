"""`lastlap init`."""

import json
import shlex
import socket
import sys
from contextlib import nullcontext
from pathlib import Path

import click

from lastlap.cli.common.options import CAP, DEFAULT_CONFIG, PATH, default_option
from lastlap.cli.common.output import warn
from lastlap.core.config import CONFIG_VERSION, load_config
from lastlap.core.config.controller import ControllerConfig, check_address
from lastlap.core.durations import Cap
from lastlap.core.errors import LastlapError
from lastlap.core.keys import create_keys
from lastlap.core.schedulers import CLUSTER_SCHEDULERS

_TEMPLATE = """\
# Relative paths start from this file's folder. Durations are written like 90s, 20m or 1h30m.
# deploy/lastlap.toml, in lastlap's source, shows every key with its default.
version = {version}
scheduler = "{scheduler}"
state = {state}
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


@click.command(
    epilog="Example: lastlap init /etc/lastlap --scheduler slurm --listen head:7811 "
    "--state /var/lib/lastlap"
)
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--scheduler", type=click.Choice(CLUSTER_SCHEDULERS), required=True)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default=ControllerConfig().listen,
    show_default=True,
    help="Where the controller listens.",
)
@default_option(
    "--mode",
    click.Choice(["observe", "act"]),
    "observe",
    "Whether extensions are only recorded, or made.",
)
@default_option("--max-extension", CAP, "25%", "The most that one job may get.")
@default_option(
    "--on-unknown",
    click.Choice(["nothing", "grace"]),
    "nothing",
    "What a job with no forecast gets.",
)
@click.option("--state", type=PATH, metavar="DIR", help="For the database.  [default: DIR/state]")
@click.option(
    "--history",
    "logs",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    multiple=True,
    help="Import this accounting log.",
)
def init(
    folder: Path,
    scheduler: str,
    listen: str,
    mode: str,
    max_extension: Cap,
    on_unknown: str,
    state: Path | None,
    logs: tuple[Path, ...],
) -> None:
    """Write DIR/lastlap.toml and the keys, ready to run. Nothing that exists is replaced.

    On a terminal it offers to import the scheduler's accounting history, so that there are
    forecasts from the first day.
    """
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
    (state or folder / "state").mkdir(mode=0o750, parents=True, exist_ok=True)
    path.write_text(
        _TEMPLATE.format(
            version=CONFIG_VERSION,
            scheduler=scheduler,
            state=json.dumps(str(state.absolute()) if state else "state", ensure_ascii=False),
            listen=listen,
            address=f'address = "{socket.gethostname()}:{port}"\n' if everywhere else "",
            mode=mode,
            cap=max_extension,
            on_unknown=on_unknown,
        ),
        encoding="utf-8",
    )
    config = load_config(path)
    imported = _import_history(scheduler, config.state, logs)
    option = "" if path == DEFAULT_CONFIG else f" --config {shlex.quote(str(path))}"
    by_hand = (
        f"start\n  lastlap controller{option}\n"
        f"  lastlap hook{option}   (where the scheduler's commands work)\n"
        f"  lastlap node{option}   (on each compute node)\n"
    )
    as_units = "set up the services with\n  deploy/systemd/install.sh\nstart them, "
    click.echo(
        f"Wrote {path} and its keys, in {mode} mode. Next, {by_hand if option else as_units}"
        f"and check them with\n  lastlap doctor{option}"
    )
    if not imported:
        click.echo(f"To learn from past jobs too:\n  lastlap history import{option} FILE")


def _import_history(scheduler: str, state: Path, logs: tuple[Path, ...]) -> bool:
    """A failure here leaves a sound installation, so it is only a warning."""
    if not logs and not (sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    from lastlap.admin import history_import
    from lastlap.cli.offline.accounting_options import left_aside, tell_problems
    from lastlap.training.accounting.log import Log

    question = f"Import the last {history_import.DAYS} days of accounting history?"
    history = nullcontext(list(logs)) if logs else history_import.find_history(scheduler)
    if history is None or not (logs or click.confirm(question, True)):
        return False
    try:
        with history as paths:
            log = Log(paths)
            added = history_import.import_log(state, log)
        tell_problems(log.problems, added)
    except (LastlapError, OSError) as error:
        warn(f"no history was imported: {error}")
        return False
    click.echo(f"Attempts imported: {added:,}.{left_aside(log.problems)}")
    return True
