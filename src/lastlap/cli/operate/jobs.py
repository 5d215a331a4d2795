"""`lastlap jobs`."""

import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from lastlap.admin.next_action import NextAction, NextActions, awaits_forecast
from lastlap.cli.common.client import AdminClient
from lastlap.cli.common.formatting import UNKNOWN, brief, counted, percent, span
from lastlap.cli.common.options import (
    DURATION,
    config_option,
    csv_option,
    default_option,
    json_option,
)
from lastlap.cli.common.output import natural, print_csv, print_json, print_table, warn
from lastlap.cli.common.watch import watch
from lastlap.core.wire.admin import MAX_NAMES, AskJobs, JobRow

Listed = tuple[JobRow, NextAction | None]

_HEADER = ("JOB", "USER", "APP", "ST", "TIME", "LIMIT", "LEFT", "RANGE", "FIN", "PHASE", "NEXT")
_STATES = {
    "pending": "PD",
    "running": "R",
    "suspended": "S",
    "completing": "CG",
    "completed": "CD",
    "failed": "F",
    "timeout": "TO",
    "cancelled": "CA",
    "requeued": "RQ",
    "preempted": "PR",
}
_PHASES = {"idle": "idle", "stalled": "stall", "yes": "last", "no": "main"}
_SORTS: dict[str, Callable[[JobRow], Any]] = {
    "id": lambda row: natural(row.id),
    "user": lambda row: row.user,
    "app": lambda row: row.app,
    "time": lambda row: row.elapsed_s,
    "deadline": lambda row: _to_limit_s(row),
    "left": lambda row: row.remaining_s,
    "finish": lambda row: row.p_finish,
}
_COLUMNS = (*JobRow.__struct_fields__, "next_action", "next_action_in_s")


@click.command(epilog="Example: lastlap jobs --at-risk --sort deadline --watch")
@click.option("-u", "--user", default="", help="Only these users' jobs, as in ann,bob.")
@click.option("-p", "--partition", default="", help="Only jobs in these partitions or queues.")
@click.option("-w", "--node", default="", help="Only jobs on these nodes, as in cn[01-16].")
@click.option("--at-risk", is_flag=True, help="Only running jobs that are likely to time out.")
@default_option("--ended", DURATION, "1h", "Also the jobs that ended within this time.")
@click.option("-S", "--sort", type=click.Choice(list(_SORTS)), default="id", help="The order.")
@click.option("-r", "--reverse", is_flag=True, help="Largest first.")
@click.option("--watch", "live", is_flag=True, help="Refresh every two seconds, until Ctrl-C.")
@config_option
@json_option
@csv_option
def jobs(
    user: str,
    partition: str,
    node: str,
    at_risk: bool,
    ended: float,
    sort: str,
    reverse: bool,
    live: bool,
    config_path: Path,
    as_json: bool,
    as_csv: bool,
) -> None:
    """List jobs with their forecasts.

    LEFT is the time that a job still needs, RANGE where that lies four times in five, and FIN
    its chance of finishing within its limit. NEXT is what the hook would do at the limit on this
    forecast; in brackets, it will only be recorded. A job with FIN below 95% may be extended,
    since time that it does not use costs nothing. GPUS has a job's number of GPUs, and how busy
    they are.
    """
    if live and (as_json or as_csv):
        raise click.UsageError("--watch shows a table, so it cannot go with --json or --csv")
    request = AskJobs(
        users=_names(user), partitions=_names(partition), nodes=_hosts(node), ended_within_s=ended
    )
    with AdminClient(config_path) as client:

        def show(most: int = sys.maxsize) -> None:
            answer = client.jobs(request)
            status = client.check_hook()
            if new := sum(awaits_forecast(r, answer.footings.get(r.id)) for r in answer.jobs):
                warn(f"no forecast has been made yet for {counted(new, 'job')}; list again")
            rows = _sorted([r for r in answer.jobs if not at_risk or _at_risk(r)], sort, reverse)
            actions = NextActions(client.config, answer.paused, status.hook)
            listed = [(row, actions.next(row, answer.footings.get(row.id))) for row in rows[:most]]
            if as_json:
                state = {"queue_age_s": answer.queue_age_s, "paused": answer.paused}
                print_json({"jobs": [job_fields(*each) for each in listed], **state})
            elif as_csv:
                print_csv(_COLUMNS, (_flat_fields(*each) for each in listed))
            else:
                if live:
                    paused = "; actions are paused" if answer.paused else ""
                    click.echo(f"{time.strftime('%T')}  {len(listed)} of {len(rows)} jobs{paused}")
                elif answer.paused:
                    warn("actions are paused")
                _print(listed)

        if live:
            watch(show)
        else:
            show()


def job_fields(row: JobRow, next_action: NextAction | None) -> dict[str, Any]:
    if row.state != "running":
        next_action = None
    next_fields = {
        "next_action": next_action and next_action.action,
        "next_action_in_s": next_action and next_action.in_s,
    }
    return msgspec.structs.asdict(row) | next_fields


def _flat_fields(row: JobRow, next_action: NextAction | None) -> dict[str, Any]:
    return job_fields(row, next_action) | {"gpus": row.gpus and row.gpus.brief}


def _names(text: str) -> frozenset[str]:
    return frozenset(filter(None, map(str.strip, text.split(","))))


def _hosts(text: str) -> frozenset[str]:
    if "[" not in text:
        return _names(text)
    from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

    # NodeSet spells a range out before it can be counted.
    ranges = re.findall("([0-9]{1,20})-([0-9]{1,20})", "".join(re.findall(r"\[.*?\]", text)))
    try:
        if all(int(last) - int(first) < MAX_NAMES for first, last in ranges):
            nodes = NodeSet(text, resolver=RESOLVER_NOGROUP)
            if len(nodes) <= MAX_NAMES:
                return frozenset(nodes)
    except NodeSetException as error:
        raise click.UsageError(f"--node: {error}") from None
    raise click.UsageError(f"--node: at most {MAX_NAMES:,} nodes may be named")


def _at_risk(row: JobRow) -> bool:
    return row.state == "running" and row.p_finish is not None and row.p_finish < 0.5


def _to_limit_s(row: JobRow) -> float | None:
    return row.limit_s - row.elapsed_s if row.state == "running" and row.limit_s else None


def _sorted(rows: list[JobRow], sort: str, reverse: bool) -> list[JobRow]:
    """Those without the value come last either way."""
    if sort == "id":
        return sorted(rows, key=_SORTS["id"], reverse=reverse)
    rows, key = sorted(rows, key=_SORTS["id"]), _SORTS[sort]
    known = sorted((row for row in rows if key(row) is not None), key=key, reverse=reverse)
    return known + [row for row in rows if key(row) is None]


def _print(listed: list[Listed]) -> None:
    colours = {number: "yellow" for number, (row, _) in enumerate(listed) if _at_risk(row)}
    shown = slice(None if any(row.gpus for row, _ in listed) else -1)
    cells = (_cells(*each)[shown] for each in listed)
    print_table((*_HEADER, "GPUS")[shown], cells, ("USER", "APP"), colours)


def _cells(row: JobRow, next_action: NextAction | None) -> tuple[str, ...]:
    action = UNKNOWN
    if next_action is not None and row.state == "running":
        action = f"({next_action.action})" if next_action.observed else next_action.action
    low, high = brief(row.remaining_low_s), brief(row.remaining_high_s)
    return (
        row.id.partition(".")[0],
        row.user or UNKNOWN,
        row.app or UNKNOWN,
        _STATES.get(row.state, "?"),
        span(row.elapsed_s),
        span(row.limit_s),
        brief(row.remaining_s),
        UNKNOWN if row.remaining_s is None else f"{low}-{high}",
        percent(row.p_finish),
        _PHASES.get(row.activity) or _PHASES.get(row.last_phase, UNKNOWN),
        action,
        row.gpus.brief if row.gpus else UNKNOWN,
    )
