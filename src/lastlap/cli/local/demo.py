"""`lastlap demo`."""

import logging
import signal
from contextlib import closing
from typing import TYPE_CHECKING

import click

from lastlap.cli.common.formatting import action_of, percent, span

if TYPE_CHECKING:
    from rich.table import Table
    from rich.text import Text

    from lastlap.standalone.demo import DemoStatus

_COLOURS = {"completed": "green", "timeout": "red", "extend": "green", "refuse": "red"}


@click.command(epilog="Example: lastlap demo")
def demo() -> None:
    """Watch real jobs be extended and refused on this machine, in about two minutes.

    A simulation is forecast from its step count on its first run. Three other programs are learned
    from a few short runs. Each of the four gets a limit that it cannot meet, and the real daemon,
    controller and hook decide what follows.
    """
    from rich.console import Console
    from rich.live import Live

    from lastlap.standalone.demo import CAP, run_demo

    logging.basicConfig(level=logging.WARNING, format="lastlap: %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = Console(highlight=False, markup=False)
    finished: list[DemoStatus] = []
    current, printed, count = "", 0, ""
    with (
        Live(console=console, auto_refresh=False, transient=True) as live,
        closing(run_demo()) as jobs,
    ):
        for status in jobs:
            job, name = status.explanation.job, status.demo_job.program
            counts_steps = status.demo_job.counts_steps
            size = f"{status.size:,} steps" if counts_steps else f"{status.size / 1e6:.1f} MB"
            heading = f"{name}, {size}: {status.demo_job.description} (cap {CAP})"
            if status.teaching:
                heading = "Learning three programs from short runs"
            if heading != current:
                console.print("\n" * bool(current) + heading, style="bold")
                current, printed = heading, 0
            count = _count(status) or count
            for decision in status.explanation.decisions[printed:]:
                if not decision.pending and not status.teaching:
                    if counts_steps and count and not printed:
                        console.print(f"  {count}", style="cyan")
                    printed += 1
                    line = f"  {action_of(decision)}: {decision.reason}"
                    console.print(line, style=_COLOURS.get(decision.action))
            live.update("" if status.over else _status_line(status), refresh=True)
            if status.over and status.teaching:
                console.print(f"  {name:<9}{size:>8} in {span(job.elapsed_s)}")
            elif status.over:
                finished.append(status)
                console.print(f"  {job.state} after {span(job.elapsed_s)}")
    console.print()
    console.print(_decisions(finished))


def _count(status: "DemoStatus") -> str:
    sources = status.explanation.forecast.sources
    return next((one.says for one in sources if one.source == "progress" and one.answered), "")


def _status_line(status: "DemoStatus") -> "Text":
    from rich.text import Text

    row = status.explanation.row
    line = f"  {status.demo_job.program}: {span(row.elapsed_s)}"
    line += f" of {span(row.limit_s)}" if row.limit_s else ""
    if row.activity in ("idle", "stalled"):
        line += f", {row.activity}"
    elif row.remaining_s is not None:
        low, high = span(row.remaining_low_s), span(row.remaining_high_s)
        line += f", needs {span(row.remaining_s)} more ({low} to {high})"
        line += f", {percent(row.p_finish)} chance to finish" if row.limit_s else ""
    return Text(line, style="cyan")


def _decisions(finished: "list[DemoStatus]") -> "Table":
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, leading=0)
    for heading in ("JOB", "LIMIT", "RAN", "OUTCOME", "DECISION"):
        table.add_column(heading, no_wrap=True)
    table.add_column("REASON")
    for status in finished:
        job, decisions = status.explanation.job, status.explanation.decisions
        extensions = [one for one in decisions if one.action == "extend" and one.applied]
        deciding = extensions[0] if extensions else decisions[-1] if decisions else None
        granted_s = (job.limit_s or 0.0) - (job.requested_s or 0.0)
        action = action_of(deciding) if deciding else "none"
        table.add_row(
            status.demo_job.program,
            span(job.requested_s),
            span(job.elapsed_s),
            Text(job.state, style=_COLOURS.get(job.state, "")),
            f"extend +{span(granted_s)}" if extensions else action,
            Text(deciding.reason if deciding else "It ended before a decision was due."),
        )
    return table
