"""`lastlap pause`, `resume`, `extend`, `exempt` and `reset-trust`: an administrator's orders."""

import os
import time
from pathlib import Path
from typing import Literal

import click

from lastlap.cli.common.client import AdminClient, ask
from lastlap.cli.common.formatting import action_of, reason_of
from lastlap.cli.common.options import DURATION, config_option
from lastlap.core.decisions import Decision
from lastlap.core.errors import LastlapError
from lastlap.core.escaping import printable
from lastlap.core.machine import short_host_name
from lastlap.core.users import user_name
from lastlap.core.wire.admin import (
    AskDecisions,
    Ordered,
    PlaceOrder,
    ResetTrust,
    SetPaused,
    Status,
    TrustRestored,
)
from lastlap.core.wire.hook import Entries

_POLL_S = 0.3

_no_wait_option = click.option("--no-wait", is_flag=True, help="Do not wait for the hook.")


@click.command(epilog="Example: lastlap pause")
@config_option
def pause(config_path: Path) -> None:
    """Change no job until `lastlap resume`, even after a restart.

    The hook goes on as in `observe` mode. Extensions that were made stay.
    """
    with AdminClient(config_path, urgent=True) as client:
        before = client.ask(SetPaused(True, _who()), Status)
    click.echo("Actions were paused already." if before.paused else "Actions are paused.")


@click.command(epilog="Example: lastlap resume")
@config_option
def resume(config_path: Path) -> None:
    """End a pause, so that the configured modes hold again."""
    before = ask(config_path, SetPaused(False, _who()), Status)
    click.echo("Actions are resumed." if before.paused else "Actions were not paused.")


@click.command(epilog="Example: lastlap extend 5200_2 30m")
@click.argument("job")
@click.argument("duration", type=DURATION)
@_no_wait_option
@config_option
def extend(job: str, duration: float, no_wait: bool, config_path: Path) -> None:
    """Raise the limit of JOB by DURATION, whatever its forecast.

    This passes caps and budgets, but not reservations, maxima or other jobs' planned starts.
    In `observe` mode, and while paused, it is only recorded.
    It is refused while an equal order for JOB is waiting.
    """
    if duration <= 0:
        raise click.UsageError("DURATION must be above zero")
    _order(config_path, job, "extend", duration, no_wait)


@click.command(epilog="Example: lastlap exempt 5200_2")
@click.argument("job")
@_no_wait_option
@config_option
def exempt(job: str, no_wait: bool, config_path: Path) -> None:
    """Have lastlap leave JOB alone from now on. Time that it has been given stays."""
    _order(config_path, job, "exempt", 0.0, no_wait)


@click.command("reset-trust", epilog="Example: lastlap reset-trust ann --app train.py")
@click.argument("user")
@click.option("--app", metavar="NAME", help="Only this program [default: all of the user's].")
@config_option
def reset_trust(user: str, app: str | None, config_path: Path) -> None:
    """Forget which forecast sources were far out on the jobs of USER.

    `lastlap models` lists the sources that are ignored. The controller logs who asked.
    """
    restored = ask(config_path, ResetTrust(user=user, app=app, by=_who()), TrustRestored).sources
    for source in restored:
        click.echo(printable(f"Trusted again: {source}."))
    if not restored:
        click.echo(printable(f"No source was ignored for {user} running {app or 'any program'}."))


def _order(
    config_path: Path, job: str, action: Literal["extend", "exempt"], extra_s: float, no_wait: bool
) -> None:
    with AdminClient(config_path) as client:
        order = PlaceOrder(id=job.strip(), action=action, by=_who(), extra_s=extra_s)
        placed = client.ask(order, Ordered)
        client.check_hook()
        if no_wait:
            when = f"after {placed.ahead} already waiting" if placed.ahead else "at its next cycle"
            click.echo(printable(f"Job {placed.id}: the hook takes the order {when}."))
            return
        decision = _await(client, placed)
    said = printable(f"job {placed.id}: {action_of(decision)}: {reason_of(decision)}")
    if decision.action != action or not decision.stands:
        why = "Actions are paused." if placed.status.paused else "Extension is not in act mode."
        raise LastlapError(f"{said} {why}" if decision.observed else said)
    click.echo(said)


def _await(client: AdminClient, placed: Ordered) -> Decision:
    settings = client.config.hook
    deadline = time.monotonic() + (2 + placed.ahead) * settings.cycle + settings.timeout
    while time.monotonic() < deadline:
        for decision in client.ask(AskDecisions(id=placed.id, limit=50), Entries).decisions:
            if decision.order == placed.serial and not decision.pending:
                return decision
        time.sleep(_POLL_S)
    raise LastlapError(
        f"the hook has not answered yet. The order stands, so do not repeat it: "
        f"`lastlap explain {placed.id}` will show what came of it"
    )


def _who() -> str:
    """Under sudo, the person and not root."""
    uid = os.getuid()
    name = (uid == 0 and os.environ.get("SUDO_USER")) or user_name(uid)
    return f"{name[:64]}@{short_host_name()}"
