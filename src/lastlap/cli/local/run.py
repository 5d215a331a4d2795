"""`lastlap run`."""

import logging
import os
import stat
import sys
from contextlib import nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import BinaryIO

import click
import msgspec

from lastlap.cli.common.formatting import span
from lastlap.cli.common.options import CAP, DURATION, PATH, default_option
from lastlap.cli.common.output import print_fields, warn
from lastlap.core.config import load_rules
from lastlap.core.durations import Cap
from lastlap.plugin.local.processes import CannotStartError, check_startable
from lastlap.standalone.signals import hold_signals


class _Warnings(logging.Handler):
    """One line each, since stderr is the command's."""

    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage() + (f": {record.exc_info[1]!r}" if record.exc_info else ""))


@click.command(
    context_settings={"allow_interspersed_args": False},
    epilog="Example: lastlap run --walltime 20m -- xz -6 reads.fastq",
)
@click.option("--walltime", type=DURATION, required=True, help="The time that it may take.")
@default_option("--max-extension", CAP, "25%", "The most that may be added.")
@click.option("--rules", type=PATH, metavar="FILE", help="Apply the [[rules]] tables in this file.")
@click.option("--explain", is_flag=True, help="Afterwards, show the evidence on stderr.")
@click.option("--app", help="Learn under this name, not the program's.")
@click.option("--state", type=PATH, metavar="DIR", help="Where to learn. [~/.local/state/lastlap]")
@click.option("--summary", type=PATH, metavar="FILE", help="Write what happened there, as JSON.")
@click.option("--bundle", type=PATH, metavar="DIR", help="A model bundle. [the shipped one]")
@click.option(
    "--progress/--no-progress",
    default=True,
    help="Whether to read progress from its output files, arguments and small inputs.",
)
@click.option(
    "--early/--no-early",
    default=True,
    help="Whether to add time as soon as it is clearly needed, or only at the walltime.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    walltime: float,
    max_extension: Cap,
    rules: Path | None,
    explain: bool,
    app: str | None,
    state: Path | None,
    summary: Path | None,
    bundle: Path | None,
    progress: bool,
    early: bool,
    command: tuple[str, ...],
) -> int:
    """Run COMMAND under a walltime that yields if it is nearly done.

    Streams, signals and the exit status are the command's own; the status is 124 if it was ended
    for time. Each run that completes teaches the forecast. A command that shows no progress needs
    two such runs.
    """
    if walltime <= 0:
        raise click.BadParameter("it must be above zero", param_hint="--walltime")
    if app is not None and not (0 < len(app) <= 128 and app.isprintable()):
        raise click.BadParameter("it must be 1 to 128 printable characters", param_hint="--app")
    logging.basicConfig(level=logging.WARNING, handlers=[_Warnings()])
    try:
        check_startable(command[0])
        # Opened first, so that a bad path is found before the command has run for hours.
        with summary.open("ab") if summary else nullcontext() as file:
            hold_signals()
            # Only now, since numpy starts threads.
            from lastlap.standalone.state import default_state
            from lastlap.standalone.supervise import supervise

            result, explanation = supervise(
                command,
                walltime_s=walltime,
                cap=max_extension,
                app=app,
                state=state or default_state(),
                bundles=(bundle,) if bundle else (),
                progress=progress,
                early=early,
                rules=load_rules(rules) if rules else (),
            )
            if file:
                _write_summary(file, msgspec.json.format(msgspec.json.encode(result)) + b"\n")
    except CannotStartError as error:
        warn(str(error))
        return error.status
    if explain and explanation:
        from lastlap.cli.operate.explain import print_evidence
        from lastlap.cli.operate.explain import summary as summary_of

        with suppress(OSError), redirect_stdout(sys.stderr):
            print_fields(summary_of(explanation))
            print_evidence(explanation)
    if result.outcome == "timeout":
        why = next((d.reason for d in reversed(result.decisions) if not d.observed), "")
        warn(f"ended after {span(result.elapsed_s)}. {why}".strip())
    elif result.elapsed_s > walltime and result.granted_s:
        warn(f"its walltime of {span(walltime)} was extended by {span(result.granted_s)}")
    return result.status


def _write_summary(file: BinaryIO, text: bytes) -> None:
    """A failure must not cost the command its status, nor /dev/stdout the command's output."""
    try:
        with file:
            place = os.fstat(file.fileno())
            shared = any(os.path.samestat(place, os.fstat(stream)) for stream in (1, 2))
            if stat.S_ISREG(place.st_mode) and not shared:
                file.truncate(0)
            file.write(text)
    except OSError as error:
        warn(f"cannot write the summary to {file.name}: {error.strerror}")
