"""`lastlap doctor`."""

import shutil
import textwrap
from collections.abc import Iterable
from pathlib import Path

import click

from lastlap.admin.doctor import PARTS, examine
from lastlap.cli.common.client import CONNECT_S, load_own_config
from lastlap.cli.common.formatting import counted
from lastlap.cli.common.options import config_option, json_option, node_name_option
from lastlap.cli.common.output import paints, print_json
from lastlap.core.checks import Check
from lastlap.core.errors import LastlapError
from lastlap.core.escaping import printable

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}
_INDENT = 22


@click.command(epilog="Example: lastlap doctor --part hook")
@click.option(
    "--part",
    "parts",
    type=click.Choice(PARTS),
    multiple=True,
    help="Check this part.  [default: each whose key this account can read]",
)
@node_name_option
@config_option
@json_option
def doctor(parts: tuple[str, ...], name: str, config_path: Path, as_json: bool) -> None:
    """Check this host and, with the admin key, the whole cluster. It changes nothing.

    Rights are those of the account that runs it; root is also told what the units' accounts
    lack. The status is 1 if a check fails; a warning leaves it 0.
    """
    checks: Iterable[Check]
    try:
        config = load_own_config(config_path)
    except LastlapError as error:
        checks = [Check("configuration", "fail", str(error), f"correct {config_path}")]
    else:
        checks = examine(config, config_path, parts, name, CONNECT_S)
    done = []
    for check in checks:
        done.append(check)
        if not as_json:
            _print(check)
    failed = [check for check in done if check.state == "fail"]
    if as_json:
        print_json({"ok": not failed, "checks": done})
    if failed:
        first = f"{failed[0].name}: {failed[0].says}"
        raise LastlapError(f"{counted(len(failed), 'check')} failed; the first is {first}")


def _print(check: Check) -> None:
    state = f"{check.state:<6}"
    room = max(shutil.get_terminal_size().columns - _INDENT, 20)
    texts = [check.says, *([f"Fix: {check.fix}"] if check.fix else [])]
    text = "\n".join(
        textwrap.fill(printable(t), room, break_on_hyphens=False, break_long_words=False)
        for t in texts
    )
    click.echo(
        (click.style(state, _COLOURS[check.state]) if paints() else state)
        + f"{check.name:<{_INDENT - len(state) - 1}} "
        + text.replace("\n", "\n" + " " * _INDENT)
    )
