"""Lists and changes jobs through Slurm's own commands."""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping

from lastlap.core.errors import FormatError, UnreachableError
from lastlap.core.jobs import Job
from lastlap.plugin.programs import Programs, Reply
from lastlap.plugin.scheduler import RejectedError
from lastlap.plugin.slurm.listing import Row, layout

#: New values by the names that `scontrol update` gives them; limits are in minutes.
Changes = Mapping[str, int | str]

_CERTAIN = re.compile(
    r"invalid (job|user|time)|already (finished|complet)|permission denied|no longer|disabled|"
    r"not (pending|running)|only batch|time limit",
    re.IGNORECASE,
)


def failure(complaint: str) -> RejectedError | UnreachableError:
    """Only an answer that we know counts as a no; after any other the change may stand."""
    return (RejectedError if _CERTAIN.search(complaint) else UnreachableError)(complaint)


class Commands:
    """Works with any Slurm whose commands are on the path."""

    name = "Slurm's commands"

    def __init__(self, programs: Programs) -> None:
        self._programs = programs

    def rows(self, raw_id: str | None = None) -> Iterable[Row]:
        """All jobs, or those that answer to one id, which for an array is every task."""
        # Names and comments may hold anything, newlines too, but not a word made up just now.
        between, after = f"|{secrets.token_hex(4)}|", f"|{secrets.token_hex(4)}|"
        which = ["--jobs", raw_id] if raw_id else []
        query = ("--all", "--local", "--noheader", "--states=all", *which)
        reply = self._programs.run("squeue", "--Format", layout(between, after), *query)
        if reply.status or "Invalid job format" in reply.err:
            raise UnreachableError(reply.complaint)
        if reply.out and not reply.out.endswith(after + "\n"):
            raise FormatError(f"squeue's listing is cut short or garbled: {reply.out[-60:]!r}")
        return _rows(reply.out, between, after + "\n")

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


def _rows(text: str, between: str, after: str) -> Iterator[Row]:
    """One at a time, so that a large listing is not held twice."""
    begin = 0
    while (end := text.find(after, begin)) >= 0:
        yield text[begin:end].split(between)
        begin = end + len(after)


def _check(reply: Reply) -> None:
    if reply.status:
        raise failure(reply.complaint)
