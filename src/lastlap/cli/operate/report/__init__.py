"""`lastlap report`."""

import json
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import click
import msgspec

from lastlap.admin.report_totals import PeriodTotals
from lastlap.cli.common.client import AdminClient, ask
from lastlap.cli.common.options import PATH, config_option
from lastlap.cli.operate.explain import summary
from lastlap.cli.operate.report import charts
from lastlap.cli.operate.report.page import render
from lastlap.core.config import Config
from lastlap.core.durations import parse_duration
from lastlap.core.errors import FormatError, LastlapError, cause_of
from lastlap.core.rules import Rules
from lastlap.core.text_files import read_text
from lastlap.core.wire.admin import (
    AskEndings,
    AskExplanation,
    AskModels,
    EndingsPage,
    Explanation,
    ModelsStatus,
)

_MOST_REPLAY_BYTES = 1 << 20


def _instant(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return max(time.time() - parse_duration(text), 0.0)
    except FormatError:
        try:
            return max(datetime.fromisoformat(text).timestamp(), 0.0)
        except (ValueError, OverflowError):
            raise click.BadParameter(f"{text!r} is not like 7d, or like 2030-01-31") from None


@click.command(epilog="Example: lastlap report --since 7d -o week.html")
@click.argument("job", required=False)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    default="lastlap-report.html",
    show_default=True,
    help="The file to write.",
)
@click.option(
    "--since",
    metavar="WHEN",
    callback=_instant,
    help="The period's start: so long ago, or a date.  [default: 7d]",
)
@click.option("--until", metavar="WHEN", callback=_instant, help="Its end.  [default: now]")
@click.option(
    "--profiles",
    type=PATH,
    metavar="DIR",
    help="The runs for the rescue benchmark.  [default: those in the state folder]",
)
@click.option(
    "--replay",
    type=PATH,
    metavar="FILE",
    help="Report on this output of `lastlap replay --json` instead; - is standard input.",
)
@config_option
def report(
    job: str | None,
    output: Path,
    since: float | None,
    until: float | None,
    profiles: Path | None,
    replay: Path | None,
    config_path: Path,
) -> None:
    """Write one self-contained HTML file on a period, on JOB, or on a replay."""
    if sum((job is not None, replay is not None, (since, until, profiles) != (None,) * 3)) > 1:
        raise click.UsageError("give a job, or --replay, or a period, but only one of them")
    if not output.parent.is_dir():
        raise LastlapError(f"cannot write {output}: {output.parent} is not a folder")
    if replay is not None:
        page = _replay(replay)
    elif job is not None:
        page = _job(config_path, job)
    else:
        until = time.time() if until is None else until
        since = max(until - 7 * 86400, 0.0) if since is None else since
        if since >= until:
            raise click.UsageError("--since must come before --until")
        page = _period(config_path, since, until, profiles)
    output.write_text(page, encoding="utf-8")
    click.echo(f"Wrote {output}", err=True)


def _period(config_path: Path, since: float, until: float, profiles: Path | None) -> str:
    with AdminClient(config_path) as client:
        totals = PeriodTotals(Rules(client.config))
        request: AskEndings | None = AskEndings(since=since, until=until)
        while request is not None:
            page = client.ask(request, EndingsPage)
            for ending in page.endings:
                totals.add(ending)
            request = page.rest
        sources = client.ask(AskModels(), ModelsStatus).sources
    return render(
        "period",
        since=since,
        until=until,
        config=client.config,
        totals=totals,
        sources=sources,
        **_benchmark(client.config, profiles),
    )


def _benchmark(config: Config, profiles: Path | None) -> dict[str, Any]:
    """The rest of the report is worth having without it, unless it was asked for by name."""
    from lastlap.admin.site_benchmark import run_site_benchmark

    try:
        folder = profiles or config.state / "profiles"
        return {"benchmark": run_site_benchmark(folder, config.extend)}
    except (LastlapError, OSError) as error:
        if profiles:
            raise
        return {"benchmark": None, "no_benchmark": cause_of(error)}


def _job(config_path: Path, job: str) -> str:
    answer = ask(config_path, AskExplanation(job.strip()), Explanation)
    return render(
        "job",
        answer=answer,
        summary=summary(answer),
        forecast_chart=charts.forecast_chart(answer),
        heatmap=charts.heatmap(answer.rates),
    )


def _replay(path: Path) -> str:
    from lastlap.training.replay.scenario import Figures
    from lastlap.training.replay.summary import CASES, Alternative, blocked, chains, title

    piped = str(path) == "-"
    text = read_text(Path("/dev/stdin") if piped else path, _MOST_REPLAY_BYTES)
    try:
        result = json.loads(text)
        figures = msgspec.convert(result, Figures)
        cases = msgspec.convert(result.get("cases", {}), dict[str, Figures])
        alternatives = msgspec.convert(result.get("alternatives", []), list[Alternative])
        assumptions = msgspec.convert(result["assumptions"], list[str])
    except (ValueError, KeyError, RecursionError, msgspec.ValidationError) as error:
        name = "standard input" if piped else path
        raise FormatError(f"{name} is not what `lastlap replay --json` prints: {error}") from None
    rows = {CASES[name][0] if name in CASES else name: each for name, each in cases.items()}
    figures = cases.get("forecast", figures)
    return render(
        "replay",
        realistic="forecast" in cases,
        chains=chains(figures),
        alternatives={title(each): each for each in alternatives},
        figures=figures,
        rows=rows or {"As replayed": figures},
        blocked=blocked(figures),
        assumptions=assumptions,
    )
