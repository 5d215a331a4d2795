"""`lastlap status`."""

import sys
import time
from collections.abc import Sequence

import click
from msgspec.structs import asdict, replace

from lastlap.cli.common.formatting import UNKNOWN, counted, percent, span
from lastlap.cli.common.options import JOB_ID, json_option
from lastlap.cli.common.output import natural, print_json, print_table, print_wrapped, warn
from lastlap.cli.common.watch import watch
from lastlap.cli.owner.wording import plan_for, time_of_day
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import ENDED
from lastlap.core.wire.owner import MAX_LISTED, AskOwnJobs, OwnJob, OwnJobs
from lastlap.core.wire.owner_client import ask_daemon

WATCH_S = 5.0
_HEADER = ("JOB", "NAME", "PROGRESS", "TIME", "LIMIT", "ENDS", "CHANCE", "LASTLAP WILL")
_BAR = 10
_OLD_S = 300.0
_WARNINGS_SHOWN = 3
#: A warning takes two lines of a terminal.
_NOTE_LINES = 2 * _WARNINGS_SHOWN + 5


@click.command(epilog="Example: lastlap status --watch")
@click.argument("job", type=JOB_ID, required=False)
@click.option("--watch", "live", is_flag=True, help="Refresh every five seconds, until Ctrl-C.")
@json_option
def status(job: str | None, live: bool, as_json: bool) -> None:
    """Show your own jobs, or JOB, with their forecasts.

    ENDS is when a job is expected to finish, if it has the time. CHANCE is its chance of
    finishing within its limit. Jobs that ended within the last hour are listed too.
    """
    if live and as_json:
        raise click.UsageError("--watch shows a table, so it cannot go with --json")

    def show(lines: int = sys.maxsize) -> None:
        most = min(max(lines - _NOTE_LINES, 1), MAX_LISTED)
        answer = ask_daemon(AskOwnJobs(id=job, most=most), OwnJobs)
        jobs = sorted((_moved_on(each, answer.now) for each in answer.jobs), key=_place)
        if answer.hook_silent:
            warn("lastlap has not heard from the scheduler lately, so this may be out of date")
        if as_json:
            rows = [fields_of(each, answer.now) for each in jobs]
            print_json({"jobs": rows, "left_out": answer.left_out, "node": answer.node})
            return
        if live:
            click.echo(time.strftime("%T"))
        _print(jobs, answer)

    if live:
        watch(show, WATCH_S, LastlapError)
    else:
        show()


def fields_of(job: OwnJob, now: float) -> dict[str, object]:
    running = job.state == "running" and job.remaining_s is not None
    return asdict(job) | {
        "as_of": time.time() - (now - job.as_of),
        "progress": _share_done(job),
        "expected_end": time.time() + (job.remaining_s or 0.0) if running else None,
    }


def _moved_on(job: OwnJob, now: float) -> OwnJob:
    """A busy controller sends a row that it made a while ago."""
    if job.state != "running":
        return job
    since_s = max(now - job.as_of, 0.0)
    left = {
        name: max(left_s - since_s, 0.0)
        for name in ("remaining_s", "remaining_low_s", "remaining_high_s")
        if (left_s := getattr(job, name)) is not None
    }
    return replace(job, elapsed_s=job.elapsed_s + since_s, **left)


def _place(job: OwnJob) -> tuple[bool, bool, str]:
    return job.state in ENDED, job.state != "running", natural(job.id)


def _share_done(job: OwnJob) -> float | None:
    """Of its expected runtime."""
    if job.state != "running" or job.remaining_s is None:
        return 1.0 if job.state == "completed" else None
    return job.elapsed_s / (job.elapsed_s + job.remaining_s or 1.0)


def _print(jobs: Sequence[OwnJob], answer: OwnJobs) -> None:
    if not jobs:
        print_wrapped(f"You have no jobs{f' on node {answer.node}' if answer.node else ''}.")
        return
    colours = {number: "yellow" for number, job in enumerate(jobs) if job.warning}
    print_table(_HEADER, map(_cells, jobs), ("NAME",), colours)
    warned = [job for job in jobs if job.warning]
    notes = [f"Job {job.id}: {job.warning}" for job in warned[:_WARNINGS_SHOWN]]
    if more := len(warned[_WARNINGS_SHOWN:]):
        notes.append(f"{counted(more, 'more job')} will probably run out of time too.")
    stuck = [(job.id, job.gpus.problem) for job in jobs if job.gpus and job.gpus.problem]
    notes += [f"Job {id}: {problem}." for id, problem in stuck[:_WARNINGS_SHOWN]]
    if unseen := sum(map(_awaits_forecast, jobs)):
        notes.append(
            f"There was no time to forecast {counted(unseen, 'job')}. Name one, or look again."
        )
    ages_s = [answer.now - job.as_of for job in jobs if job.p_finish is not None]
    if (age_s := max(ages_s, default=0.0)) > _OLD_S:
        notes.append(f"Forecasts are up to {span(age_s)} old. Name one job for a new one.")
    if answer.left_out:
        notes.append(f"Not shown: {counted(answer.left_out, 'job')}.")
    if notes:
        click.echo()
    for note in notes:
        print_wrapped(note)


def _awaits_forecast(job: OwnJob) -> bool:
    return job.state == "running" and job.remaining_s is None and not job.doubt


def _cells(job: OwnJob) -> tuple[str, ...]:
    ends, progress = UNKNOWN, str(job.state)
    if job.state == "running" and job.gpus and job.gpus.problem:
        progress = f"GPUs {job.gpus.state}"
    elif job.state == "running" and job.activity in ("idle", "stalled"):
        progress = job.activity
    elif job.state == "running" and job.remaining_s is not None:
        # A job that is still running is never shown as done.
        share = min(_share_done(job) or 0.0, 0.99)
        bar = "#" * int(share * _BAR)
        ends, progress = time_of_day(job.remaining_s), f"{bar:.<{_BAR}} {share:>3.0%}"
    return (
        job.id.partition(".")[0],
        job.name or UNKNOWN,
        progress,
        span(job.elapsed_s),
        span(job.limit_s),
        ends,
        percent(job.p_finish),
        plan_for(job) or UNKNOWN,
    )
