"""Lists and changes jobs through Slurm's own commands."""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from lastlap.core.errors import FormatError, UnreachableError
from lastlap.core.jobs import Job
from lastlap.plugin.scheduler import RejectedError
from lastlap.plugin.slurm.jobs import Row, layout
from lastlap.plugin.slurm.versions import Series
from lastlap.plugin.subprocesses import Reply, Subprocesses

#: New values by the names that `scontrol update` gives them; limits are in minutes.
Changes = Mapping[str, int | str]

#: slurmctld's refusals. A site's job_submit plugin mostly answers "Unspecified error".
_CERTAIN = re.compile(
    r"invalid (job|user|time|account|qos|partition|licen|feature|node)|specification invalid|"
    r"already (finished|complet)|permission denied|no longer|disabled|not (pending|running)|"
    r"only batch|time limit|scrontab|held state|pending execution|can not be altered|"
    r"not supported|not persistent|violates accounting|usage threshold|partition .*not avail|"
    r"unspecified error|\blua\b",
    re.IGNORECASE,
)
_EVERY_JOB = ("--all", "--local", "--noheader")
#: Linux bounds the length of one argument.
_IDS_AT_ONCE = 10_000


def failure(complaint: str) -> RejectedError | UnreachableError:
    """Only an answer that we know counts as a no; after any other the change may stand."""
    return (RejectedError if _CERTAIN.search(complaint) else UnreachableError)(complaint)


class SlurmCommands:
    """Works with any Slurm whose commands are on the path."""

    name = "Slurm's commands"

    def __init__(self, programs: Subprocesses) -> None:
        self._programs = programs

    def rows(self, series: Series, raw_id: str | None = None) -> Iterable[Row]:
        """All jobs, or those that answer to one id, which for an array is every task.

        `series` is that of squeue, which during an upgrade is older than slurmctld.
        """
        return self._squeue(series, *(["--jobs", raw_id] if raw_id else []))

    def rows_of(self, series: Series, raw_ids: Sequence[str]) -> Iterator[Row]:
        """Those of these jobs that Slurm still knows."""
        for begin in range(0, len(raw_ids), _IDS_AT_ONCE):
            ids = dict.fromkeys(raw_ids[begin : begin + _IDS_AT_ONCE])
            try:
                rows = self._squeue(series, "--jobs", ",".join(ids))
                yield from (row for row in rows if row[0] in ids)
            except UnreachableError as error:
                if "Invalid job id" not in str(error):
                    raise

    def waiting_ids(self) -> set[str]:
        """The raw ids of all waiting jobs. The unstarted tasks of an array share one."""
        query = (*_EVERY_JOB, "--array", "--states=PENDING", "--format=%A")
        return set(re.findall(r"(?m)^[0-9]{1,10}$", self._programs.output("squeue", *query)))

    def update(self, job: Job, changes: Changes) -> None:
        # The printed id names one array task or one part of a job; the raw id may name them all.
        settings = (f"{key}={value}" for key, value in changes.items())
        _check(self._programs.run("scontrol", "update", f"JobId={job.id}", *settings))

    def requeue(self, job: Job) -> None:
        _check(self._programs.run("scontrol", "requeue", job.id))

    def cancel(self, job: Job) -> None:
        _check(self._programs.run("scancel", job.id))

    def recalculate_priority(self, job: Job) -> None:
        _check(self._programs.run("scontrol", "release", job.id))

    def close(self) -> None:
        """Nothing outlives a command."""

    def _squeue(self, series: Series, *which: str) -> Iterator[Row]:
        # Names and comments may hold anything, newlines too, but not a word made up just now.
        between, after = f"|{secrets.token_hex(4)}|", f"|{secrets.token_hex(4)}|"
        query = ("--Format", layout(between, after, series), *_EVERY_JOB, "--states=all", *which)
        reply = self._programs.run("squeue", *query)
        if reply.status or "Invalid job format" in reply.err:
            raise UnreachableError(reply.complaint)
        if reply.out and not reply.out.endswith(after + "\n"):
            raise FormatError(f"squeue's listing is cut short or garbled: {reply.out[-60:]!r}")
        return _rows(reply.out, between, after + "\n")


def _rows(text: str, between: str, after: str) -> Iterator[Row]:
    """One at a time, so that a large listing is not held twice."""
    begin = 0
    while (end := text.find(after, begin)) >= 0:
        yield text[begin:end].split(between)
        begin = end + len(after)


def _check(reply: Reply) -> None:
    if reply.status:
        # Warnings come before the answer, and a job_submit plugin's message may follow it.
        lines = reply.err.strip().splitlines()
        answers = (line for line in lines if not line.startswith(f"{reply.program}: "))
        raise failure(replace(reply, err=next(answers, reply.err)).complaint)
