"""`lastlap run`."""

import logging
import signal
from contextlib import nullcontext
from pathlib import Path

import click
import msgspec

from lastlap.cli.options import CAP, DURATION, PATH
from lastlap.cli.output import warn
from lastlap.cli.wording import span
from lastlap.core.durations import Cap
from lastlap.plugin.local.processes import CannotStartError, check_startable

_FORWARDED = frozenset(
    {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
)


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog="Example: lastlap run --walltime 20m -- xz -6 reads.fastq",
)
@click.option("--walltime", type=DURATION, required=True, help="The time that it may take.")
@click.option(
    "--max-extension",
    type=CAP,
    default="25%",
    show_default=True,
    help="The most that may be added.",
)
@click.option("--app", help="Learn under this name, not the program's.")
@click.option("--state", type=PATH, metavar="DIR", help="Where to learn. [~/.local/state/lastlap]")
@click.option("--summary", type=PATH, metavar="FILE", help="Write what happened there, as JSON.")
@click.option("--bundle", type=PATH, metavar="DIR", help="A model bundle. [the shipped one]")
@click.option(
    "--progress/--no-progress",
    default=True,
    help="Whether to read progress from the end of its output files.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    walltime: float,
    max_extension: Cap,
    app: str | None,
    state: Path | None,
    summary: Path | None,
    bundle: Path | None,
    progress: bool,
    command: tuple[str, ...],
) -> int:
    """Run COMMAND under a walltime that yields if it is nearly done.

    Streams, signals and the exit status are the command's own; the status is 124 if it was ended
    for time. Each run that completes teaches the forecast, which needs two.
    """
    if walltime <= 0:
        raise click.BadParameter("it must be above zero", param_hint="--walltime")
    if app is not None and not (0 < len(app) <= 128 and app.isprintable()):
        raise click.BadParameter("it must be 1 to 128 printable characters", param_hint="--app")
    logging.basicConfig(level=logging.WARNING, format="lastlap: %(message)s")
    try:
        check_startable(command[0])
        # Before numpy starts its threads, each of which could otherwise take a signal.
        signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
        # Were it left ignored, as some parents leave it, the command's status would be lost.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        from lastlap.standalone.state import default_state
        from lastlap.standalone.supervise import supervise

        # Opened first, so that a bad path is found before the command has run for hours.
        with summary.open("ab") if summary else nullcontext() as file:
            result = supervise(
                command,
                walltime_s=walltime,
                cap=max_extension,
                app=app,
                state=state or default_state(),
                bundles=(bundle,) if bundle else (),
                progress=progress,
                forwarded=_FORWARDED,
            )
            if file and summary:
                if summary.is_file():
                    file.truncate(0)
                file.write(msgspec.json.format(msgspec.json.encode(result)) + b"\n")
    except CannotStartError as error:
        warn(str(error))
        return error.status
    if result.outcome == "timeout":
        why = result.decisions[-1].reason if result.decisions else ""
        warn(f"ended after {span(result.elapsed_s)}. {why}".strip())
    elif result.elapsed_s > walltime and result.granted_s:
        warn(f"its walltime of {span(walltime)} was extended by {span(result.granted_s)}")
    return result.status
