"""`lastlap record`: runs a command and saves its profile."""

import os
import signal
import threading
from pathlib import Path

import click

from lastlap.cli.common.options import DURATION, PATH
from lastlap.cli.common.output import warn
from lastlap.core.config.node import NodeConfig
from lastlap.core.durations import format_duration
from lastlap.core.errors import LastlapError
from lastlap.core.profile_files import write_profile
from lastlap.training import record as recorder

#: Each would otherwise end us, lose the profile and leave the command running.
_CANCELLING = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2),
    *(signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF, signal.SIGXCPU),
    *(signal.SIGIO, signal.SIGPWR),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--app", default="", help="The program's name.  [default: the command's]")
@click.option("--input", "input_name", default="", help="A name for this input.")
@click.option(
    "-o", "--output", "folder", type=PATH, metavar="DIR", required=True, help="Save here."
)
@click.option("--walltime", type=DURATION, help="End the command after this long.")
@click.option("--by-rank", is_flag=True, help="Keep a series for each MPI rank.")
@click.option(
    "--events",
    default=",".join(NodeConfig().events),
    show_default=True,
    metavar="NAME,...",
    help="perf events beyond the clocks and faults: their names, basic or awty.",
)
@click.option("--mica/--no-mica", default=True, help="Measure the instruction mix in short bursts.")
@click.option("--mica-whole-run", is_flag=True, help="Go on with the bursts to the end of the run.")
@click.option(
    "--progress/--no-progress", default=True, help="Read progress from output and inputs."
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def record(
    app: str,
    input_name: str,
    folder: Path,
    walltime: float | None,
    by_rank: bool,
    events: str,
    mica: bool,
    mica_whole_run: bool,
    progress: bool,
    command: tuple[str, ...],
) -> int:
    """Run COMMAND and save its profile under DIR.

    The streams and exit status are the command's own; 124 means that it reached the walltime.
    A signal that would end lastlap ends the command, and the profile is saved as cancelled.

    \b
    Example:
      lastlap record --app xz --input logs -o profiles -- xz -6 -k logs.tar
    """
    if walltime == 0:
        raise click.BadParameter("it must be above zero", param_hint="--walltime")
    # Better to learn this now than after the run.
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise LastlapError(f"cannot write in {folder}: Permission denied")
    cancel = threading.Event()
    signals: list[int] = []

    def interrupt(number: int, _: object) -> None:
        signals.append(number)
        cancel.set()

    for number in _CANCELLING:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    # Were it left ignored, as some parents leave it, a failed command would seem to complete.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    profile = recorder.record(
        command,
        app=app,
        input=input_name,
        # The command may have been given more than three, by `<(...)` or by an MPI launcher.
        close_fds=False,
        walltime_s=walltime,
        by_rank=by_rank,
        mica=mica,
        mica_whole_run=mica_whole_run,
        progress=progress,
        cancel=cancel,
        events=[name.strip() for name in events.split(",") if name.strip()],
    )
    path = write_profile(profile, folder)
    if "perf" in profile.absent:
        warn(profile.absent["perf"])
    ending = f"{profile.outcome} after {format_duration(profile.duration_s)}"
    warn(f"{ending}; saved {path}")
    status = -signals[0] if signals else int(profile.tags.get(recorder.STATUS_TAG, 0))
    return 124 if profile.outcome == "timeout" else 128 - status if status < 0 else status
