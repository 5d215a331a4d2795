"""`lastlap jobs`."""

from pathlib import Path

import click
import msgspec

from lastlap.cli.asking import ask
from lastlap.cli.options import DURATION, config_option, csv_option, json_option
from lastlap.cli.output import print_csv, print_json, print_table
from lastlap.cli.wording import UNKNOWN, clipped, percent, span
from lastlap.core.wire.admin import AskJobs, JobRow, JobRows

_STALE_QUEUE_S = 120.0


@click.command(epilog="Example: lastlap jobs --partition batch")
@click.option("-u", "--user", help="Only this user's jobs.")
@click.option("-p", "--partition", help="Only jobs in this partition or queue.")
@click.option("-w", "--node", help="Only jobs on this node.")
@click.option(
    "--ended",
    type=DURATION,
    default="1h",
    show_default=True,
    help="Also the jobs that ended within this time.",
)
@config_option
@json_option
@csv_option
def jobs(
    user: str | None,
    partition: str | None,
    node: str | None,
    ended: float,
    config_path: Path,
    as_json: bool,
    as_csv: bool,
) -> None:
    """List jobs with their forecasts.

    LEFT is the time that a job still needs, and FINISH its chance of ending within its limit.
    """
    request = AskJobs(user=user, partition=partition, node=node, ended_within_s=ended)
    answer = ask(config_path, request, JobRows)
    if answer.queue_age_s is None or answer.queue_age_s > _STALE_QUEUE_S:
        since = "yet" if answer.queue_age_s is None else f"for {span(answer.queue_age_s)}"
        click.echo(f"lastlap: the hook has not reported the queue {since}", err=True)
    if as_json:
        print_json({"jobs": answer.jobs, "queue_age_s": answer.queue_age_s})
    elif as_csv:
        print_csv(JobRow.__struct_fields__, map(msgspec.structs.asdict, answer.jobs))
    else:
        header = ("JOB", "USER", "APP", "STATE", "ELAPSED", "LIMIT", "LEFT", "FINISH", "PHASE")
        print_table(header, map(_cells, answer.jobs))


def _cells(row: JobRow) -> tuple[str, ...]:
    return (
        row.id,
        clipped(row.user, 8),
        clipped(row.app or UNKNOWN, 10),
        row.activity if row.activity in ("idle", "stalled") else row.state,
        span(row.elapsed_s),
        span(row.limit_s),
        span(row.remaining_s),
        percent(row.p_finish),
        {"yes": "last", "no": "main"}.get(row.last_phase, UNKNOWN),
    )
