"""`lastlap nodes`."""

from pathlib import Path

import click
import msgspec

from lastlap.cli.common.client import ask
from lastlap.cli.common.formatting import UNKNOWN, brief
from lastlap.cli.common.options import config_option, csv_option, json_option
from lastlap.cli.common.output import natural, print_csv, print_json, print_table
from lastlap.core.wire.admin import AskNodes, NodeRow, Nodes


@click.command(epilog="Example: lastlap nodes --json")
@config_option
@json_option
@csv_option
def nodes(config_path: Path, as_json: bool, as_csv: bool) -> None:
    """List the node daemons, and the nodes that run jobs without one.

    WATCHED is how many of a node's jobs it has reported on lately, and CLOCK how far its clock
    is from the controller's. With --json, each thing that it LACKS comes with the reason.
    """
    rows = sorted(ask(config_path, AskNodes(), Nodes).nodes, key=lambda row: natural(row.name))
    if as_json:
        print_json({"nodes": rows})
    elif as_csv:
        flat = (msgspec.structs.asdict(row) | {"absent": " ".join(row.absent)} for row in rows)
        print_csv(NodeRow.__struct_fields__, flat)
    else:
        header = ("NODE", "STATE", "HEARD", "WATCHED", "CLOCK", "MACHINE", "LACKS", "GPUS")
        shown = slice(None if any(row.gpus for row in rows) else -1)
        print_table(
            header[shown],
            (_cells(row)[shown] for row in rows),
            clip=("MACHINE", "LACKS"),
            colours={number: "red" for number, row in enumerate(rows) if row.state != "up"},
        )


def _cells(row: NodeRow) -> tuple[str, ...]:
    ahead_s = None if row.skew_s is None else round(-row.skew_s)
    return (
        row.name,
        row.state,
        brief(row.heard_s),
        f"{row.watched}/{row.jobs}",
        UNKNOWN if ahead_s is None else ("-" if ahead_s < 0 else "+") + brief(abs(ahead_s)),
        row.machine or UNKNOWN,
        ",".join(row.absent) or UNKNOWN,
        str(row.gpus),
    )
