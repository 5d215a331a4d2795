"""What `lastlap explain` shows an administrator."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from lastlap.admin.next_action import NextAction, NextActions
from lastlap.cli.common.client import AdminClient
from lastlap.cli.common.formatting import (
    UNKNOWN,
    action_of,
    core_hours,
    instant,
    peak,
    percent,
    reason_of,
    span,
)
from lastlap.cli.common.output import print_fields, print_json, print_table
from lastlap.cli.operate.jobs import job_fields
from lastlap.core.decisions import Order
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.core.rules import JobRules, Rules
from lastlap.core.wire.admin import AskBudgets, AskExplanation, Budgets, BudgetUseRow, Explanation
from lastlap.plugin.policy.budgets import payers

_BUFFERED = (
    "buffering may hide its progress; unbuffer it (PYTHONUNBUFFERED=1, stdbuf -oL), "
    "or call `lastlap progress`"
)


def explain_in_full(job: str, config_path: Path, as_json: bool) -> None:
    with AdminClient(config_path) as client:
        answer = client.ask(AskExplanation(job), Explanation)
        status = client.check_hook()
        table, counted = client.config.budgets, client.config.gpus.counted
        ask = AskBudgets(float(table.window), table.billing, dict(payers(answer.job)), counted)
        budgets = client.ask(ask, Budgets)
    next_action = NextActions(client.config, status.paused, status.hook).next(
        answer.row, answer.footing
    )
    settings = _settings(answer, Rules(client.config), budgets)
    if as_json:
        details = msgspec.structs.asdict(answer)
        del details["footing"]
        details["outlooks"] = [msgspec.structs.asdict(each) for each in answer.outlooks]
        print_json(job_fields(details.pop("row"), next_action) | details | settings)
        return
    print_fields(summary(answer) | _policy(settings, next_action) | _waiting(answer.orders))
    print_evidence(answer)


def print_evidence(answer: Explanation) -> None:
    """The tables of sources, counters and decisions."""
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
            ("CHANNEL", "PEAK", "FROM ITS START"),
            ((name, peak(name, row), _sparkline(row)) for name, row in answer.rates.items()),
        )
    click.echo()
    if answer.decisions:
        print_table(
            ("TIME", "ACTION", "REASON"),
            ((instant(d.time), action_of(d), reason_of(d)) for d in answer.decisions),
        )
    else:
        click.echo("No decision has been made on it.")


def summary(answer: Explanation) -> dict[str, str]:
    job, forecast = answer.job, answer.forecast
    live = job.state in ("running", "pending")
    limit = f"{span(job.elapsed_s)} of {span(job.limit_s)}" if job.limit_s else span(job.elapsed_s)
    if job.requested_s and job.requested_s != job.limit_s:
        limit += f" ({span(job.requested_s)} was asked for)"
    if forecast.quantiles_s:
        low, high = span(forecast.remaining_s(0.1)), span(forecast.remaining_s(0.9))
        remaining = f"{span(forecast.remaining_s())} left, likely {low} to {high}"
        if live:
            remaining += f"; {percent(answer.row.p_finish)} chance within its limit"
    else:
        remaining = f"none: {forecast.doubt}"
    gpus = forecast.gpus
    fresh = live and forecast.data_age_s is not None
    return {
        "Job": f"{job.id} ({job.name}) of {job.user}, {job.state}",
        "Program": answer.row.app or UNKNOWN,
        "Elapsed": limit,
        "Forecast" if live else "Last forecast": remaining,
        "Activity": f"{forecast.activity}; last phase: {forecast.last_phase}",
        **({"GPUs": "; ".join(filter(None, (gpus.summary, gpus.problem)))} if gpus else {}),
        "Data": f"{answer.row.windows} windows"
        + (f", the newest {span(forecast.data_age_s)} old" if fresh else "")
        + (f"; bundle {forecast.bundle}" if forecast.bundle else ""),
        **({"Output": _BUFFERED} if answer.buffered else {}),
    } | _restarts(forecast)


def _restarts(forecast: Forecast) -> dict[str, str]:
    chain = "jobs like it time out and are submitted again, so its time-out counts as intended"
    fields = {"Chain": chain} if forecast.chained else {}
    if found := forecast.checkpoints:
        said = [
            f"{'reported' if found.reported else 'guessed from its writes'}, "
            f"about every {span(found.period_s)}",
            f"the last at {span(found.last_s)}",
            "the next is overdue" if found.next_s is None else f"the next by {span(found.next_s)}",
        ]
        said += [f"one takes at most {span(found.write_s)}"] if found.write_s else []
        fields["Checkpoints"] = "; ".join(said + ["it is writing now"] * found.writing)
    return fields


def _settings(answer: Explanation, site_rules: Rules, budgets: Budgets) -> dict[str, Any]:
    job = answer.job
    rules = site_rules.for_job(job, answer.row.app or "")
    drawn = {(each.payer, each.name): each for each in budgets.drawn}
    uses = [drawn.get(payer) or BudgetUseRow(*payer, 0.0, 0.0) for payer in payers(job)]
    return {
        "rules": list(rules.numbers),
        "mode": "never" if rules.never or rules.self_timed else rules.extend,
        "cap_s": rules.cap_s(job.requested_s, answer.forecast.well_founded)
        if job.requested_s
        else None,
        "budgets": [_budget(job, rules, use) for use in uses],
    }


def _budget(job: Job, rules: JobRules, use: BudgetUseRow) -> dict[str, Any]:
    budget: dict[str, Any] = {"payer": use.payer, "name": use.name, "spent_core_s": use.core_s}
    budget["budget_core_s"] = 3600 * rules.budget(use.payer, use.usage_core_s)
    if job.gpus and rules.gpus.counted:
        budget["spent_gpu_s"] = use.gpu_s
        budget["budget_gpu_s"] = 3600 * rules.gpu_budget(use.payer, use.usage_gpu_s)
    return budget


def _policy(settings: dict[str, Any], next_action: NextAction | None) -> dict[str, str]:
    rules = ", ".join(map(str, settings["rules"])) or "none matches"
    fields = {"Rules": f"{rules}; extension: {settings['mode']}, at most {span(settings['cap_s'])}"}
    for title, unit, key in (("Budgets", "core", "core_s"), ("GPU budgets", "GPU", "gpu_s")):
        spent = "; ".join(
            f"{each['payer']} {each['name']} {core_hours(each[f'spent_{key}'])} "
            f"of {core_hours(each[f'budget_{key}'])}"
            for each in settings["budgets"]
            if f"spent_{key}" in each
        )
        if spent:
            fields[title] = f"{spent} {unit}-hours"
    if next_action is not None:
        when = f" in {span(next_action.in_s)}" if next_action.in_s else ""
        only = " (only recorded)" if next_action.observed else ""
        fields["Next"] = f"{next_action.action}{when}{only}. {next_action.reason}"
    return fields


def _waiting(orders: Sequence[Order]) -> dict[str, str]:
    said = [
        f"{f'extend by {span(each.extra_s)}' if each.extra_s else each.action}, from {each.by}"
        for each in orders
    ]
    return {"Waiting orders": "; ".join(said)} if orders else {}


def _sparkline(values: Sequence[float | None]) -> str:
    bars = "▁▂▃▄▅▆▇█" if "utf" in (sys.stdout.encoding or "").lower() else "_.:-=+*#"
    top = max((value or 0.0 for value in values), default=0.0) or 1.0
    return "".join(" " if v is None else bars[round(max(v, 0.0) / top * 7)] for v in values)
