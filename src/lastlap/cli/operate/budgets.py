"""`lastlap budgets`."""

from pathlib import Path
from typing import Any

import click
import msgspec

from lastlap.cli.common.client import AdminClient
from lastlap.cli.common.formatting import core_hours
from lastlap.cli.common.options import config_option, csv_option, json_option
from lastlap.cli.common.output import print_csv, print_json, print_table
from lastlap.core.jobs import Job
from lastlap.core.rules import Rules
from lastlap.core.wire.admin import AskBudgets, Budgets, BudgetUseRow

_AMOUNTS = ("spent", "observed", "budget", "left", "usage")


@click.command(epilog="Example: lastlap budgets --csv")
@config_option
@json_option
@csv_option
def budgets(config_path: Path, as_json: bool, as_csv: bool) -> None:
    """List what users, accounts and arrays have drawn from their budgets, in core-hours.

    SPENT includes what is reserved for running jobs. OBSERVED is what `observe` mode would have
    drawn as well. USAGE is what their jobs ran in the window, of which a budget may be a share.
    A rule that also names a partition, a QOS or a program may set another budget for those jobs;
    `lastlap explain` shows it. A second table has those who have drawn GPU-hours.
    """
    with AdminClient(config_path) as client:
        table, counted = client.config.budgets, client.config.gpus.counted
        ask = AskBudgets(float(table.window), table.billing, gpus_counted=counted)
        uses = client.ask(ask, Budgets).drawn
    rules = Rules(client.config)
    rows = [_row(each, rules, counted) for each in uses]
    rows.sort(key=lambda row: (-row["spent_core_s"], -row["observed_core_s"], row["name"]))
    if as_json:
        print_json({"budgets": rows, "window_s": ask.window_s})
    elif as_csv:
        print_csv(("payer", "name", *_keys("core"), *(_keys("gpu") if counted else ())), rows)
    else:
        _print_table(rows, "core")
        if with_gpus := [r for r in rows if r.get("spent_gpu_s") or r.get("observed_gpu_s")]:
            click.echo("\nIn GPU-hours:")
            _print_table(with_gpus, "gpu")


def _keys(unit: str) -> list[str]:
    return [f"{amount}_{unit}_s" for amount in _AMOUNTS]


def _print_table(rows: list[dict[str, Any]], unit: str) -> None:
    print_table(
        ("PAYER", "NAME", *map(str.upper, _AMOUNTS)),
        ((r["payer"], r["name"], *(core_hours(r[key]) for key in _keys(unit))) for r in rows),
        clip=("NAME",),
        colours={number: "red" for number, row in enumerate(rows) if not row[f"left_{unit}_s"]},
    )


def _row(use: BudgetUseRow, site_rules: Rules, gpus_counted: bool) -> dict[str, Any]:
    job = msgspec.structs.replace(Job(id="", raw_id="", state="running"), **{use.payer: use.name})
    rules = site_rules.for_job(job)
    hours = rules.budget(use.payer, use.usage_core_s)
    row: dict[str, Any] = {"payer": use.payer, "name": use.name}
    row |= _amounts("core", use.core_s, use.observed_core_s, hours, use.usage_core_s)
    if gpus_counted:
        hours = rules.gpu_budget(use.payer, use.usage_gpu_s)
        row |= _amounts("gpu", use.gpu_s, use.observed_gpu_s, hours, use.usage_gpu_s)
    return row


def _amounts(
    unit: str, spent_s: float, observed_s: float, budget_hours: float, usage_s: float
) -> dict[str, float]:
    budget_s = 3600 * budget_hours
    amounts = (spent_s, observed_s, budget_s, max(budget_s - spent_s, 0.0), usage_s)
    return dict(zip(_keys(unit), amounts, strict=True))
