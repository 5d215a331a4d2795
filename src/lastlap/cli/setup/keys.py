"""`lastlap keys`: adds, rotates and revokes keys."""

import time
from pathlib import Path
from typing import Any, Literal

import click

from lastlap.cli.common.client import load_despite_mistakes
from lastlap.cli.common.options import PATH, config_option, csv_option, json_option
from lastlap.cli.common.output import print_csv, print_json, print_table
from lastlap.core import keys as keyring
from lastlap.core.errors import LastlapError
from lastlap.core.keys import ANY, ROLES, Role

_SOON = "The controller notices within 5 seconds, or at once on SIGHUP."


@click.group(epilog="Example: lastlap keys add node n001 -o /root/n001")
def keys() -> None:
    """Add, rotate and revoke keys. Run these where the controller's keys are."""


@keys.command("list", epilog="Example: lastlap keys list")
@config_option
@json_option
@csv_option
def list_keys(config_path: Path, as_json: bool, as_csv: bool) -> None:
    """List the keys that the controller accepts."""
    rows: list[dict[str, Any]] = [
        {"role": role, "name": path.stem, "created": path.stat().st_mtime}
        for role, path in keyring.authorized(_folder(config_path))
    ]
    if as_json:
        print_json({"keys": rows})
    elif as_csv:
        print_csv(("role", "name", "created"), rows)
    else:
        cells = (
            (row["role"], row["name"], time.strftime("%F %R", time.localtime(row["created"])))
            for row in rows
        )
        print_table(("ROLE", "NAME", "CREATED"), cells)


@keys.command(epilog="Example: lastlap keys add admin alice -o /root/alice")
@click.argument("role", type=click.Choice(ROLES), metavar="ROLE")
@click.argument("name")
@click.option("-o", "--output", type=PATH, metavar="DIR", required=True, help="For its holder.")
@config_option
def add(role: Role, name: str, output: Path, config_path: Path) -> None:
    """Make a key for one node, hook, admin or login host, and accept it.

    A node key speaks only for the node called NAME. An admin key's NAME goes into the journal.
    """
    keyring.add_key(_folder(config_path), role, name, output)
    click.echo(f"Give the files in {output} to {name}, as its keys folder. {_SOON}")


@keys.command(epilog="Example: lastlap keys rotate node")
@click.argument("role", type=click.Choice([*ROLES, "controller"]), metavar="ROLE")
@config_option
def rotate(role: Role | Literal["controller"], config_path: Path) -> None:
    """Replace the shared node, hook, admin or login key, or the controller's own.

    A shared key's predecessor is accepted, as any@old, until you revoke it.
    """
    folder = _folder(config_path)
    old_kept = keyring.rotate_key(folder, role)
    if role == "controller":
        click.echo(f"Copy {folder / 'controller.public'} to every host, and restart every service.")
    elif not old_kept:
        click.echo(
            f"No shared {role} key was accepted, and now {folder / role}.secret is. {_SOON} "
            f"To do without one, run\n  lastlap keys revoke {role} {ANY}"
        )
    else:
        click.echo(
            f"{_SOON} Then copy {folder / role}.secret to its hosts, restart what uses it, "
            f"and run\n  lastlap keys revoke {role} {ANY}{keyring.OLD}"
        )


@keys.command(epilog="Example: lastlap keys revoke node n001")
@click.argument("role", type=click.Choice(ROLES), metavar="ROLE")
@click.argument("name")
@config_option
def revoke(role: Role, name: str, config_path: Path) -> None:
    """Stop accepting a key, even on a connection that is open."""
    keyring.revoke_key(_folder(config_path), role, name)
    click.echo(f"The {role} key {name} is revoked. {_SOON}")


def _folder(config_path: Path) -> Path:
    """On another host, a rotation would replace a working key with one that nobody accepts."""
    folder = load_despite_mistakes(config_path).keys
    if not (folder / "controller.secret").exists():
        raise LastlapError(f"{folder} has no controller.secret; run this on the controller's host")
    return folder
