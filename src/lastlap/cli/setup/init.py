"""`lastlap init`."""

import shlex
import socket
import sys
from contextlib import nullcontext
from pathlib import Path

import click

from lastlap.cli.common.options import CAP, DEFAULT_CONFIG, PATH, default_option
from lastlap.cli.common.output import warn
from lastlap.core.config import load_config
from lastlap.core.config.controller import check_address
from lastlap.core.config.initial import InitialSettings
from lastlap.core.durations import Cap
from lastlap.core.errors import LastlapError
from lastlap.core.keys import create_keys
from lastlap.core.schedulers import CLUSTER_SCHEDULERS

_DEFAULTS = InitialSettings()


@click.command(
    epilog="Example: lastlap init /etc/lastlap --scheduler slurm --listen head:7811 "
    "--state /var/lib/lastlap"
)
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--scheduler", type=click.Choice(CLUSTER_SCHEDULERS), required=True)
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default=_DEFAULTS.listen,
    show_default=True,
    help="Where the controller listens.",
)
@default_option(
    "--mode",
    click.Choice(["observe", "act"]),
    _DEFAULTS.mode,
    "Whether extensions are only recorded, or made.",
)
@default_option("--max-extension", CAP, _DEFAULTS.cap, "The most that one job may get.")
@default_option(
    "--on-unknown",
    click.Choice(["nothing", "grace"]),
    _DEFAULTS.on_unknown,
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
    settings = InitialSettings(
        scheduler=scheduler,
        state=str(state.absolute()) if state else _DEFAULTS.state,
        listen=listen,
        address=f"{socket.gethostname()}:{port}" if everywhere else "",
        mode=mode,
        cap=max_extension,
        on_unknown=on_unknown,
    )
    path.write_text(settings.text(), encoding="utf-8")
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
    click.echo(
        "Nodes will read jobs' output, arguments and small input files for their step counts.\n"
        "No text leaves a node. To turn this off, set `progress = false` under [node]."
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
