"""`lastlap decisions`."""

from pathlib import Path

import click
import msgspec

from lastlap.cli.asking import ask
from lastlap.cli.options import config_option, csv_option, json_option
from lastlap.cli.output import print_csv, print_json, print_table
from lastlap.cli.wording import action_of, instant, reason_of
from lastlap.core.decisions import Decision
from lastlap.core.wire.admin import AskDecisions
from lastlap.core.wire.hook import Entries


@click.command(epilog="Example: lastlap decisions --last 20")
@click.argument("job", required=False)
@click.option(
    "-n",
    "--last",
    type=click.IntRange(1, 1_000_000),
    default=1000,
    show_default=True,
    help="How many of the latest to list.",
)
@config_option
@json_option
@csv_option
def decisions(job: str | None, last: int, config_path: Path, as_json: bool, as_csv: bool) -> None:
    """List what was decided and why, for JOB or for all jobs, oldest first."""
    entries = ask(config_path, AskDecisions(id=job, limit=last), Entries).decisions
    if as_json:
        print_json({"decisions": entries})
    elif as_csv:
        print_csv(Decision.__struct_fields__, map(msgspec.structs.asdict, entries))
    else:
        print_table(
            ("TIME", "JOB", "ACTION", "REASON"),
            ((instant(d.time), d.job, action_of(d), reason_of(d)) for d in entries),
        )
