"""`lastlap notices` and `lastlap epilog`."""

import click

from lastlap.cli.common.options import JOB_ID
from lastlap.core.escaping import printable
from lastlap.core.wire.owner import AskEpilog, ChooseNotices, Epilog, NoticeChoice
from lastlap.core.wire.owner_client import ask_daemon


@click.command(epilog="Example: lastlap notices off")
@click.argument("choice", type=click.Choice(["on", "off"]), required=False)
def notices(choice: str | None) -> None:
    """Turn the notices about all your jobs on or off, or show which they are.

    For one job, submit it with --comment=lastlap:quiet, or under PBS with -v LASTLAP_QUIET=1.
    """
    answer = ask_daemon(ChooseNotices(None if choice is None else choice == "on"), NoticeChoice)
    click.echo(f"Notices about your jobs are {'on' if answer.wanted else 'off'}.")


@click.command(epilog="Example: lastlap epilog 5200_2")
@click.argument("job", type=JOB_ID)
def epilog(job: str) -> None:
    """Print two lines on how your JOB used its time.

    The site's epilog runs this as the job's owner, and adds the lines to the job's output. It
    prints nothing for an owner who has turned notices off.
    """
    for line in ask_daemon(AskEpilog(job), Epilog).lines:
        click.echo(f"lastlap: {printable(line)}")
