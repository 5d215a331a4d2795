"""`lastlap ask`."""

import time
from contextlib import suppress

import click

from lastlap.cli.common.options import DURATION, JOB_ID, json_option
from lastlap.cli.common.output import print_json
from lastlap.core.errors import LastlapError
from lastlap.core.escaping import printable
from lastlap.core.wire.owner import AskTime, AskTimeOutcome, TimeAnswer
from lastlap.core.wire.owner_client import ask_daemon

_POLL_S = 0.5


@click.command(epilog="Example: lastlap ask 5200 2h")
@click.argument("job", type=JOB_ID)
@click.argument("duration", type=DURATION)
@click.option("--wait", "waits", is_flag=True, help="If there is no gap yet, wait for one.")
@json_option
def ask(job: str, duration: float, waits: bool, as_json: bool) -> None:
    """Ask for DURATION more time for a running JOB of your own.

    The status is 0 if the time was granted. Otherwise it is 1, and the reason says how much the
    job could have. With --wait, a request that only other work or a reservation stands in the way
    of stays open after this command returns, until the job ends or you ask again.
    """
    if duration <= 0:
        raise click.UsageError("DURATION must be above zero")
    answer = ask_daemon(AskTime(id=job, extra_s=duration, waits=waits), TimeAnswer)
    question, deadline = AskTimeOutcome(job, answer.serial), time.monotonic() + answer.within_s
    while answer.outcome == "open" and time.monotonic() < deadline:
        time.sleep(_POLL_S)
        # The request is stored, and outlives a restart of the daemon or the controller.
        with suppress(LastlapError):
            answer = ask_daemon(question, TimeAnswer)
    says = answer.says or (
        "There is no answer yet. The request stands, so do not repeat it: "
        f"`lastlap explain {job}` will show what came of it."
    )
    if as_json:
        print_json(
            {"id": job, "outcome": answer.outcome, "reason": says, "limit_s": answer.limit_s}
        )
    if answer.outcome != "granted":
        raise LastlapError(
            f"job {job} has no more time{' yet' * (answer.outcome != 'refused')}. {says}"
        )
    if not as_json:
        click.echo(printable(f"Job {job}: {says}"))
