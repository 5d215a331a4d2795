"""`lastlap history`: shows what is read from accounting logs, and gives it to the controller."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import click

from lastlap.cli.common.client import AdminClient
from lastlap.cli.common.formatting import UNKNOWN, span
from lastlap.cli.common.options import config_option, csv_option, json_option
from lastlap.cli.common.output import print_csv, print_json, print_table, warn
from lastlap.cli.offline.accounting_options import left_aside, log_argument, reading, tell_problems
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import Job
from lastlap.core.wire import codec
from lastlap.core.wire.history import MAX_IMPORTED_JOBS, Imported, ImportJobs
from lastlap.training.accounting.log import Log
from lastlap.training.accounting.problems import ReadProblems

_COLUMNS = ("id", "user", "name", "outcome", "requested_s", "runtime_s", "submit", "start", "cores")
#: A controller that is learning from an earlier import may be slow to answer.
_ANSWER_S = 60.0
_UNUSABLE = "attempts with no start or no outcome"


@click.group(epilog="Example: lastlap history show jobs.txt")
def history() -> None:
    """Read and import accounting logs: sacct's output, jobcomp, PBS, SWF or CSV."""


@history.command(epilog="Example: lastlap history show jobs.txt --json")
@json_option
@csv_option
@log_argument
def show(log: Log, as_json: bool, as_csv: bool) -> None:
    """List the attempts in a log that started and ended. Needs no configuration."""
    with reading(log) as advance:
        jobs = list(log.distinct_jobs(advance))
    problems = log.problems
    tell_problems(problems, len(jobs))
    if as_json:
        print_json({"jobs": [_record(job) for job in jobs], **_findings(problems)})
    elif as_csv:
        print_csv(_COLUMNS, map(_record, jobs))
    else:
        header = ("JOB", "USER", "OUTCOME", "STARTED", "RAN", "ASKED", "CORES", "NAME")
        print_table(header, map(_cells, jobs))
        outcomes = Counter(job.state for job in jobs).most_common()
        counts = ", ".join(f"{count:,} {state}" for state, count in outcomes)
        total = f"{len(jobs):,} ({counts})" if jobs else "none"
        click.echo(f"\nAttempts in this {problems.format} log: {total}.{left_aside(problems)}")


@history.command("import", epilog="Example: lastlap history import jobs.txt")
@config_option
@json_option
@log_argument
def import_(log: Log, config_path: Path, as_json: bool) -> None:
    """Teach the running controller from logs. Importing a job again changes nothing."""
    added = known = 0
    with AdminClient(config_path) as client, reading(log) as advance:
        jobs = (job for job in log.jobs(advance) if _usable(job, log.problems))
        while chunk := tuple(islice(jobs, MAX_IMPORTED_JOBS)):
            answer = _send(client, chunk)
            added += answer.added
            known += answer.known
    tell_problems(log.problems, added + known)
    if not added + known and log.problems.ignored[_UNUSABLE]:
        raise LastlapError("nothing can be imported without a State column, and Start or End")
    if log.problems.forgeable:
        warn("in this form a job's name can pass for another job; `sacct --json` rules that out")
    if as_json:
        print_json({"added": added, "known": known, **_findings(log.problems)})
    else:
        click.echo(
            f"Attempts added: {added:,}; known already, or too old to count: {known:,}."
            + left_aside(log.problems)
        )


def _usable(job: Job, problems: ReadProblems) -> bool:
    usable = job.start is not None and job.state != "unknown"
    if not usable:
        problems.ignored[_UNUSABLE] += 1
    return usable


def _send(client: AdminClient, jobs: Sequence[Job]) -> Imported:
    request = ImportJobs(tuple(jobs))
    if len(codec.encode(request)) < codec.MAX_MESSAGE_BYTES - 16:
        return client.ask(request, Imported, _ANSWER_S)
    first, second = _send(client, jobs[: len(jobs) // 2]), _send(client, jobs[len(jobs) // 2 :])
    return Imported(first.added + second.added, first.known + second.known)


def _findings(problems: ReadProblems) -> dict[str, Any]:
    return {
        "skipped": problems.skipped,
        "problems": problems.first,
        "ignored": dict(problems.ignored),
    }


def _record(job: Job) -> dict[str, Any]:
    texts = (job.id, job.user or None, job.name or None, job.state)
    numbers = (job.requested_s, job.elapsed_s, job.submit, job.start, job.cores)
    plain = (int(number) if number and number % 1 == 0 else number for number in numbers)
    return dict(zip(_COLUMNS, (*texts, *plain), strict=True))


def _cells(job: Job) -> tuple[str, ...]:
    return (
        job.id,
        job.user or UNKNOWN,
        job.state,
        UNKNOWN if job.start is None else f"{datetime.fromtimestamp(job.start):%Y-%m-%d %H:%M}",
        span(job.elapsed_s),
        span(job.requested_s),
        str(job.cores),
        job.name,
    )
