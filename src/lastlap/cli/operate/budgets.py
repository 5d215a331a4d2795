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

_AMOUNTS = ("spent_core_s", "observed_core_s", "budget_core_s", "left_core_s", "usage_core_s")


@click.command(epilog="Example: lastlap budgets --csv")
@config_option
@json_option
@csv_option
def budgets(config_path: Path, as_json: bool, as_csv: bool) -> None:
    """List what users, accounts and arrays have drawn from their budgets, in core-hours.

    SPENT includes what is reserved for running jobs. OBSERVED is what `observe` mode would have
    drawn as well. USAGE is what their jobs ran in the window, of which a budget may be a share.
    A rule that also names a partition, a QOS or a program may set another budget for those jobs;
    `lastlap explain` shows it.
    """
    with AdminClient(config_path) as client:
        window_s = float(client.config.budgets.window)
        uses = client.ask(AskBudgets(window_s, client.config.budgets.billing), Budgets).drawn
    rules = Rules(client.config)
    rows = [_row(each, rules) for each in uses]
    rows.sort(key=lambda row: (-row["spent_core_s"], -row["observed_core_s"], row["name"]))
    if as_json:
        print_json({"budgets": rows, "window_s": window_s})
    elif as_csv:
        print_csv(("payer", "name", *_AMOUNTS), rows)
    else:
        print_table(
            ("PAYER", "NAME", "SPENT", "OBSERVED", "BUDGET", "LEFT", "USAGE"),
            ((r["payer"], r["name"], *(core_hours(r[key]) for key in _AMOUNTS)) for r in rows),
            clip=("NAME",),
            colours={number: "red" for number, row in enumerate(rows) if not row["left_core_s"]},
        )


def _row(use: BudgetUseRow, rules: Rules) -> dict[str, Any]:
    job = msgspec.structs.replace(Job(id="", raw_id="", state="running"), **{use.payer: use.name})
    budget_core_s = 3600 * rules.for_job(job).budget(use.payer, use.usage_core_s)
    return {
        "payer": use.payer,
        "name": use.name,
        "spent_core_s": use.core_s,
        "observed_core_s": use.observed_core_s,
        "budget_core_s": budget_core_s,
        "left_core_s": max(budget_core_s - use.core_s, 0.0),
        "usage_core_s": use.usage_core_s,
    }
