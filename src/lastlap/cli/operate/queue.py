"""`lastlap queue`: what the hook would see."""

from contextlib import closing
from pathlib import Path
from typing import Any

import click
import msgspec

from lastlap.cli.common.formatting import span
from lastlap.cli.common.options import F, config_option, csv_option, json_option
from lastlap.cli.common.output import natural, print_csv, print_json, print_table, warn
from lastlap.core.config import load_config
from lastlap.core.jobs import ENDED, Job
from lastlap.core.schedulers import CLUSTER_SCHEDULERS
from lastlap.plugin.backends import default_config, open_scheduler
from lastlap.plugin.policy.job_record import job_record
from lastlap.plugin.scheduler import Scheduler, Snapshot

_COLUMNS = ("id", "state", "user", "partition", "elapsed_s", "limit_s", "requested_s", "name")


def scheduler_options(command: F) -> F:
    by_name = click.option(
        "--scheduler",
        "name",
        type=click.Choice(CLUSTER_SCHEDULERS),
        help="Ask this scheduler, and read no configuration.",
    )
    return by_name(config_option(command))


def chosen_scheduler(name: str | None, config_path: Path) -> Scheduler:
    return open_scheduler(default_config(name) if name else load_config(config_path))


@click.command(epilog="Example: lastlap queue --scheduler slurm --features")
@scheduler_options
@click.option("--all", "ended", is_flag=True, help="Include the jobs that have just ended.")
@click.option("--features", is_flag=True, help="Show what this scheduler allows instead.")
@json_option
@csv_option
def queue(
    name: str | None, config_path: Path, ended: bool, features: bool, as_json: bool, as_csv: bool
) -> None:
    """Show the scheduler's queue as the hook sees it."""
    with closing(chosen_scheduler(name, config_path)) as scheduler:
        if features:
            _print_features(dict(scheduler.features()), as_json, as_csv)
            return
        snapshot = scheduler.snapshot()
    rows = [_row(snapshot, job) for job in snapshot.jobs if ended or job.state not in ENDED]
    rows.sort(key=lambda row: natural(row["id"]))
    if as_json:
        print_json({"jobs": rows, "unreadable": snapshot.unreadable})
        return
    if as_csv:
        print_csv(_COLUMNS, rows)
    else:
        header = [column.removesuffix("_s").upper() for column in _COLUMNS]
        print_table(header, ([_cell(row[column]) for column in _COLUMNS] for row in rows))
    if snapshot.unreadable:
        warn(f"{snapshot.unreadable} more could not be read")


def _print_features(features: dict[str, str], as_json: bool, as_csv: bool) -> None:
    if as_json:
        print_json({"features": features})
    elif as_csv:
        print_csv(("feature", "state"), ({"feature": k, "state": v} for k, v in features.items()))
    else:
        print_table(("FEATURE", "STATE"), features.items())


def _row(snapshot: Snapshot, job: Job) -> dict[str, Any]:
    marker = snapshot.markers.get(job.raw_id)
    return msgspec.structs.asdict(job) | {
        "requested_s": job_record(job, marker, ()).requested_s,
        "hold": marker and marker.hold,
    }


def _cell(value: str | float | None) -> str:
    return value if isinstance(value, str) else span(value)
