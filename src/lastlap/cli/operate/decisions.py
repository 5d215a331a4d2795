"""`lastlap decisions`."""

from pathlib import Path
from typing import get_args

import click
import msgspec

from lastlap.cli.common.client import ask
from lastlap.cli.common.formatting import UNKNOWN, action_of, instant, reason_of
from lastlap.cli.common.options import DURATION, config_option, csv_option, json_option
from lastlap.cli.common.output import print_csv, print_json, print_table, warn
from lastlap.core.decisions import Action, Decision
from lastlap.core.wire.admin import AskDecisions
from lastlap.core.wire.hook import Entries


@click.command(epilog="Example: lastlap decisions --action extend --since 1d")
@click.argument("job", required=False)
@click.option("-u", "--user", help="Only those on this user's jobs.")
@click.option(
    "--action",
    type=click.Choice(get_args(Action)),
    metavar="ACTION",
    help="Only this action, such as extend or refuse.",
)
@click.option("--since", type=DURATION, help="Only those made within this time.")
@click.option(
    "-n",
    "--last",
    type=click.IntRange(1, 100_000),
    default=1000,
    show_default=True,
    help="How many of the latest to list.",
)
@config_option
@json_option
@csv_option
def decisions(
    job: str | None,
    user: str | None,
    action: Action | None,
    since: float | None,
    last: int,
    config_path: Path,
    as_json: bool,
    as_csv: bool,
) -> None:
    """List what was decided and why, for JOB or for all jobs, oldest first."""
    job = job and job.strip()
    request = AskDecisions(id=job, user=user, action=action, within_s=since, limit=last + 1)
    entries = ask(config_path, request, Entries).decisions
    if len(entries) > last:
        entries = entries[1:]
        warn(f"only the latest {last:,} are listed; --last gives more")
    if as_json:
        print_json({"decisions": entries})
    elif as_csv:
        print_csv(Decision.__struct_fields__, map(msgspec.structs.asdict, entries))
    else:
        print_table(
            ("TIME", "JOB", "ACTION", "REASON"),
            (
                (instant(d.time), d.job.partition(".")[0] or UNKNOWN, action_of(d), reason_of(d))
                for d in entries
            ),
            colours={number: "red" for number, d in enumerate(entries) if d.error},
        )
