"""`lastlap profile`: imports other tools' measurements, and summarises a profile."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import click

from lastlap.cli.common.options import DURATION, PATH, default_option, json_option
from lastlap.cli.common.output import print_json, print_table, warn
from lastlap.core.channels import GAUGES
from lastlap.core.durations import format_duration
from lastlap.core.errors import LastlapError
from lastlap.core.escaping import printable
from lastlap.core.jobs import State
from lastlap.core.profile_files import read_profile, write_profile
from lastlap.training.profile_import import read_samples
from lastlap.training.profile_import.perf_counts import Hybrid
from lastlap.training.summary import ProfileSummary, summarise


@click.group()
def profile() -> None:
    """Import and inspect profiles.

    \b
    Example:
      lastlap profile import perf.csv --app solver -o profiles
    """


@profile.command("import")
@click.argument("files", metavar="FILE...", type=PATH, nargs=-1, required=True)
@click.option("--app", required=True, help="The program that was measured.")
@click.option("--input", "input_name", default="", help="A name for the input that it ran on.")
@click.option("--period", "period_s", type=DURATION, help="A row's length, in a table of counts.")
@default_option(
    "--outcome",
    click.Choice(["completed", "failed", "timeout", "cancelled"]),
    "completed",
    "How the runs ended. Only completed runs teach what an ending looks like.",
)
@click.option(
    "--hybrid",
    type=click.Choice(get_args(Hybrid)),
    help="On a CPU with two core types: raw if perf had --no-scale.  [default: inferred]",
)
@click.option(
    "-o", "--output", "folder", type=PATH, metavar="DIR", required=True, help="Where profiles go."
)
def import_(
    files: Sequence[Path],
    app: str,
    input_name: str,
    period_s: float | None,
    outcome: State,
    hybrid: Hybrid | None,
    folder: Path,
) -> None:
    """Make a profile from each `perf stat -I` output or table of counters, gzipped or not.

    \b
    Example:
      lastlap profile import run*.csv.gz --app solver --period 50ms -o profiles
    """
    if not app.strip():
        raise LastlapError("--app needs a name")
    if period_s is not None and period_s < 0.001:
        raise LastlapError("--period must be at least 1ms")
    app, input_name = printable(app.strip()), printable(input_name)
    failures = 0
    for path in files:
        try:
            samples = read_samples(path, period_s=period_s, hybrid=hybrid)
        except LastlapError as error:
            warn(str(error))
            failures += 1
            continue
        for note in samples.notes:
            click.echo(printable(f"{path}: {note}"), err=True)
        written = write_profile(samples.profile(app, input_name, outcome), folder)
        click.echo(printable(str(written)))
    if failures:
        raise click.exceptions.Exit(1)


@profile.command()
@click.argument("file", type=PATH)
@json_option
def show(file: Path, as_json: bool) -> None:
    """Summarise a profile: its run, its totals and where its last phase began.

    \b
    Example:
      lastlap profile show profiles/solver-6f1c2a9be0.profile.csv.gz
    """
    summary = summarise(read_profile(file))
    if as_json:
        print_json(summary)
        return
    for label, text in _facts(summary).items():
        if text:
            click.echo(f"{label:<11}{printable(text)}")
    click.echo()
    rows = []
    for name, value in (summary.totals | summary.peaks).items():
        remarks = ["ms"] if name.endswith("-clock") else ["peak"] if name in GAUGES else []
        if summary.coverage.get(name, 1) < 1:
            remarks.append(f"counted {summary.coverage[name]:.0%} of the time")
        amount = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
        rows.append([name, amount, ", ".join(remarks)])
    rows += [[name, f"{value:.3g}", "MICA"] for name, value in summary.mica.items()]
    reasons: dict[str, list[str]] = {}
    for name, reason in summary.absent.items():
        reasons.setdefault(reason, []).append(name)
    print_table(["CHANNEL", "VALUE", "NOTE"], rows)
    for reason, names in reasons.items():
        click.echo("\n" + click.wrap_text(printable(f"Absent ({reason}): {', '.join(names)}")))


def _facts(summary: ProfileSummary) -> dict[str, str]:
    ending = "none: the run did not reach its natural end"
    if phase := summary.last_phase:
        how = "a change of phase" if phase.origin == "change" else "no late change, so the last 10%"
        ending = f"from {phase.start_s:.1f}s ({how})"
    machine = summary.machine
    return {
        "app": summary.app,
        "input": summary.input,
        "outcome": f"{summary.outcome} after {format_duration(summary.duration_s)}",
        "samples": f"{summary.samples}, every {summary.period_s:g}s",
        "series": ", ".join(summary.series),
        "machine": f"{machine.kind}, {machine.cores} cores" if machine.cores else "",
        "tags": " ".join(f"{key}={value}" for key, value in summary.tags.items()),
        "last phase": ending,
    }
