"""`lastlap replay`: what lastlap would have done with the jobs in an accounting log."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from lastlap.cli.common.options import CAP, COUNT, PATH, SEED, SHARE, default_option, json_option
from lastlap.cli.common.output import print_json, print_table
from lastlap.cli.offline.accounting_options import (
    left_aside,
    log_argument,
    progress,
    reading,
    tell_problems,
)
from lastlap.core.config import Config, load_config
from lastlap.core.durations import Cap
from lastlap.training.accounting.log import Log
from lastlap.training.replay import scenario as scenarios
from lastlap.training.replay import summary
from lastlap.training.replay.forecast_errors import shipped_errors
from lastlap.training.replay.node_planner import node_cores
from lastlap.training.replay.overruns import Overrun
from lastlap.training.replay.predictors import PREDICTORS, SCHEDULER_MODELS
from lastlap.training.replay.preemption import PREEMPTORS
from lastlap.training.replay.scenario import EXTENDERS, Figures, Scenario
from lastlap.training.replay.workload import Workload, workload

_WRITERS = {"jobcomp": "slurm", "sacct": "slurm", "pbs": "pbs"}
_GPUS_UNPLANNED = "GPUs count as work and in budgets, but a job waits only for cores."


@click.command(epilog="Example: lastlap replay jobs.txt --procs 4096")
@click.option("--predictor", type=click.Choice(PREDICTORS), help="What backfill plans with.")
@click.option("--extend", type=click.Choice(EXTENDERS), help="How jobs get more time.")
@click.option("--preempt", type=click.Choice(PREEMPTORS), help="Who makes room for urgent jobs.")
@default_option(
    "--order",
    click.Choice(["fcfs", "sjbf"]),
    "fcfs",
    "Backfill in order of arrival, or shortest first.",
)
@click.option(
    "--scheduler",
    type=click.Choice(SCHEDULER_MODELS),
    help="Use estimates only as this scheduler allows.  [default: that of --config; else the "
    "log's in a summary, and ideal for one case]",
)
@click.option(
    "--plan-depth",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="Plan this many waiting jobs on named nodes, as Slurm does.  [default: one, on a pool]",
)
@click.option(
    "--procs",
    type=COUNT,
    metavar="N",
    help="The machine's cores.  [default: the log's header, or its peak]",
)
@click.option(
    "--overrun",
    type=CAP,
    metavar="CAP",
    help="Assume that a job that timed out needed up to this much more.  "
    "[default: as on LANL's CM-5]",
)
@click.option(
    "--urgent",
    type=SHARE,
    metavar="SHARE",
    default=0.0,
    help="Let this share of the jobs, such as 0.05, preempt the others.",
)
@click.option("--max-extension", type=CAP, metavar="CAP", help="The cap.  [default: 25%]")
@click.option(
    "--config",
    "config_path",
    type=PATH,
    metavar="FILE",
    help="Apply a site's rules.  [default: those that init writes]",
)
@click.option(
    "--seed",
    type=SEED,
    metavar="N",
    default=0,
    help="Move estimates by up to 1% and draw other overruns and errors, to see what is luck.",
)
@json_option
@log_argument
def replay(
    log: Log,
    scheduler: str | None,
    procs: int | None,
    overrun: Cap | None,
    max_extension: Cap | None,
    config_path: Path | None,
    as_json: bool,
    **choices: Any,
) -> None:
    """Replay an accounting log with and without lastlap.

    With --predictor, --extend or --preempt it runs that one case; the rest are then as without
    lastlap. It changes nothing, and needs no configuration or controller.
    """
    if choices["preempt"] and not choices["urgent"]:
        raise click.UsageError("--preempt needs --urgent, the share of jobs that may preempt")
    single = any(choices[name] for name in ("predictor", "extend", "preempt"))
    case = Scenario(overrun=Overrun(overrun), **{k: v for k, v in choices.items() if v})
    config = load_config(config_path) if config_path else case.config
    if max_extension is not None:
        config = summary.with_extend(config, max_extension=max_extension)
    problems = log.problems
    with reading(log) as advance:
        jobs = list(log.distinct_jobs(advance))
    tell_problems(problems, len(jobs))
    work = workload(jobs, procs or problems.cores, marks_timeouts=problems.format != "swf")
    del jobs
    scheduler = scheduler or _scheduler_model(config, "" if single else problems.format)
    case = replace(case, config=config, scheduler=scheduler)

    replays = 1 if single else len(summary.CASES) + len(summary.settings_tried(config))
    with progress("Replaying", len(work.jobs) * replays) as advance:
        cases = {} if single else summary.compare(work, case, advance)
        alternatives = [] if single else summary.alternatives(work, case, advance)
        figures = scenarios.replay(work, case, advance) if single else cases["lastlap"]
    drawn = not single or case.extend == "forecast"
    assumptions = _assumptions(case, work, guessed=not (procs or problems.cores), drawn=drawn)
    if as_json:
        result = {"procs": work.cores, "skipped": problems.skipped, "left_out": dict(work.left_out)}
        result |= {"assumptions": assumptions}
        result |= {} if single else {"cases": cases, "alternatives": alternatives}
        print_json(asdict(figures) | result)
        return
    problems.ignored.update({f"jobs with {why}": n for why, n in work.left_out.items()})
    _say(f"Jobs replayed: {figures.jobs:,}, on {work.cores:,} cores.{left_aside(problems)}")
    _say(summary.at_limit(work, figures))
    if chains := summary.chains(figures):
        _say(chains)
    rows = {summary.CASES[name][0]: each for name, each in cases.items()}
    rows = rows or {f"{case.predictor}, extend {case.extend}": figures}
    _report(rows, cases.get("forecast", figures))
    if any(job.gpus for job in work.jobs):
        click.echo(f"\n{summary.gpus_at_limit(work, figures)}\n")
        print_table(*summary.gpu_table(rows))
    _report_alternatives(alternatives)
    click.echo("\nAssumed:")
    for assumption in assumptions:
        click.echo(click.wrap_text(assumption, 100, "- ", "  "))


def _scheduler_model(config: Config, log_format: str) -> str:
    """How lastlap would drive the configured scheduler, or else the one that wrote the log."""
    scheduler = _WRITERS.get(log_format) if config.scheduler == "local" else config.scheduler
    if scheduler == "slurm" and not config.backfill.time_min:
        return "slurm-lift"
    return scheduler or "ideal"


def _report(rows: dict[str, Figures], figures: Figures) -> None:
    click.echo()
    print_table(*summary.table(rows))
    click.echo()
    _say(
        "Work is in core-hours: SAVED is what the rescued jobs had done by their limit, IN "
        "CHAINS is the part of that in chains, and WASTED is extra time for jobs that timed "
        "out anyway."
    )
    if len(rows) > 1:
        _say(
            "The row 'backfill only' extends no job; its waits differ because backfill plans with "
            "forecasts. A log has no counters, so history alone tries nearly every job that the "
            "rules allow. Realistic forecasts err as they did in the rescue benchmark, and perfect "
            "ones are the most that counters could add."
        )
    if figures.blocked:
        which = " on realistic forecasts" if len(rows) > 1 else ""
        click.echo(f"\nShare of the possible rescues that lastlap missed{which}, because")
        click.echo("\n".join(summary.blocked(figures)))


def _report_alternatives(alternatives: list[summary.Alternative]) -> None:
    if not alternatives:
        return
    click.echo("\nCaps and delays, on realistic forecasts and with the scheduler's own backfill:\n")
    print_table(*summary.table({summary.title(each): each.figures for each in alternatives}))
    click.echo("\nThe first is the one in use. To choose one, set its keys in lastlap.toml:")
    for each in alternatives:
        click.echo(f"\n# {summary.title(each)}\n{each.config}")


def _assumptions(case: Scenario, work: Workload, *, guessed: bool, drawn: bool) -> list[str]:
    size = ", the most that the log had in use at once (--procs)" if guessed else ""
    serial = all(job.cores == 1 for job in work.jobs)
    planning = f"EASY backfilling in {case.order} order, on one pool"
    if case.plan_depth:
        planning = (
            f"the first {case.plan_depth:,} waiting jobs planned in {case.order} order, on "
            f"{work.cores // node_cores(work):,} named nodes with a total"
        )
    return [
        *(["Every job has one core. If not, add AllocCPUS to the log."] if serial else []),
        f"{case.overrun} (--overrun)",
        f"No job gets over {case.config.extend.max_extension} more (--max-extension), and the "
        "longest request in a partition is its maximum.",
        f"It imitates {SCHEDULER_MODELS[case.scheduler].says} (--scheduler {case.scheduler}).",
        f"One queue, {planning} of {work.cores:,} cores{size}. There are no priorities or "
        "reservations, so compare the waits with each other and not with the real ones.",
        *([_GPUS_UNPLANNED] if any(job.gpus for job in work.jobs) else []),
        *([str(shipped_errors())] if drawn else []),
    ]


def _say(text: str) -> None:
    click.echo(click.wrap_text(text, 100))
