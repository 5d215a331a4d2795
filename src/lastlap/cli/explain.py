"""`lastlap explain`."""

from collections.abc import Sequence
from pathlib import Path

import click
import msgspec

from lastlap.cli.asking import ask
from lastlap.cli.options import config_option, json_option
from lastlap.cli.output import print_json, print_table
from lastlap.cli.wording import UNKNOWN, action_of, instant, percent, reason_of, span
from lastlap.core.text import printable
from lastlap.core.wire.admin import AskExplanation, Explanation

_BARS = " ▁▂▃▄▅▆▇█"


@click.command(epilog="Example: lastlap explain 5200_2")
@click.argument("job")
@config_option
@json_option
def explain(job: str, config_path: Path, as_json: bool) -> None:
    """Show the evidence and the decisions for JOB, running or ended."""
    answer = ask(config_path, AskExplanation(job), Explanation)
    if as_json:
        details = msgspec.structs.asdict(answer)
        print_json(msgspec.structs.asdict(details.pop("row")) | details)
        return
    for line in _summary(answer):
        click.echo(printable(line))
    if answer.forecast.sources:
        click.echo()
        print_table(
            ("SOURCE", "LEFT", "WEIGHT", "WHAT IT SAYS"),
            (
                (s.source, span(s.remaining_s), percent(s.weight if s.answered else None), s.says)
                for s in answer.forecast.sources
            ),
        )
    if answer.rates:
        click.echo()
        print_table(
            ("CHANNEL", "FROM ITS START"),
            ((name, _sparkline(values)) for name, values in answer.rates.items()),
        )
    click.echo()
    if answer.decisions:
        print_table(
            ("TIME", "ACTION", "REASON"),
            ((instant(d.time), action_of(d), reason_of(d)) for d in answer.decisions),
        )
    else:
        click.echo("No decision has been made on it.")


def _summary(answer: Explanation) -> list[str]:
    job, forecast = answer.job, answer.forecast
    live = job.state in ("running", "pending")
    limit = f"{span(job.elapsed_s)} of {span(job.limit_s)}" if job.limit_s else span(job.elapsed_s)
    if job.requested_s and job.requested_s != job.limit_s:
        limit += f" ({span(job.requested_s)} was asked for)"
    if forecast.quantiles_s:
        low, high = span(forecast.remaining_s(0.1)), span(forecast.remaining_s(0.9))
        outlook = f"{span(forecast.remaining_s())} left, likely {low} to {high}"
        if live:
            outlook += f"; {percent(answer.row.p_finish)} chance within its limit"
    else:
        outlook = f"none: {forecast.doubt}"
    lines = {
        "Job": f"{job.id} ({job.name}) of {job.user}, {job.state}",
        "Program": answer.row.app or UNKNOWN,
        "Elapsed": limit,
        "Forecast" if live else "Last forecast": outlook,
        "Activity": f"{forecast.activity}; last phase: {forecast.last_phase}",
        "Data": f"{answer.row.windows} windows"
        + (f", the newest {span(forecast.data_age_s)} old" if live and answer.row.windows else "")
        + (f"; bundle {forecast.bundle}" if forecast.bundle else ""),
    }
    if job.fixed:
        lines["Fixed"] = job.fixed
    return [f"{name + ':':<15}{value}" for name, value in lines.items()]


def _sparkline(values: Sequence[float | None]) -> str:
    top = max((value or 0.0 for value in values), default=0.0) or 1.0
    return "".join(_BARS[round(max(value or 0.0, 0.0) / top * 8)] for value in values)
