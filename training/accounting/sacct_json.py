"""Reads `sacct --json` of Slurm 22.05 and later, holding one job at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from lastlap.core.errors import FormatError
from lastlap.core.jobs import Job
from lastlap.training.accounting.columns import JobColumns
from lastlap.training.accounting.problems import ReadProblems

#: The most text that one job may have, with its steps.
MAX_JOB = 16 << 20

_LIST = re.compile(r'"(jobs)"\s*:\s*\[|"errors"\s*:\s*\[\s*\{')
_NEXT = re.compile(r"[^\s,]")
#: Slurm writes this, or one more, for a number that is not set or unlimited.
_NO_VALUE = 4294967294
#: These come after the base state, such as `PENDING`, and say more than it does.
_FLAGS = ("REQUEUED", "RESIZING", "REVOKED", "SPECIAL_EXIT")


class _Settable(Struct, frozen=True):
    """How Slurm 23.02 and later write a number that may be missing."""

    number: int = 0
    set: bool = True


_Number = int | _Settable | None


class _Times(Struct, frozen=True):
    elapsed: _Number
    submission: _Number = None
    start: _Number = None
    end: _Number = None
    suspended: _Number = None
    limit: _Number = None


class _Status(Struct, frozen=True):
    current: str | list[str]


class _Member(Struct, frozen=True):
    """A job's place in an array or in a heterogeneous job."""

    job_id: _Number = None
    task_id: _Number = None
    job_offset: _Number = None


class _Tres(Struct, frozen=True):
    type: str = ""
    name: str | None = None
    count: _Number = None


class _SacctJob(Struct, frozen=True):
    job_id: int
    state: _Status
    time: _Times
    name: str | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    qos: str | None = None
    nodes: str | None = None
    array: _Member = _Member()
    het: _Member = _Member()
    tres: dict[str, list[_Tres] | None] = {}
    required: dict[str, Any] = {}
    association: dict[str, Any] | None = None
    comment: dict[str, str | None] = {}


def read_sacct_json(pieces: Iterator[str], problems: ReadProblems) -> Iterator[Job]:
    columns = JobColumns(list(_cells(_SacctJob(0, _Status(""), _Times(0)))), sacct=True)

    def read(entry: object) -> Job | str:
        try:
            cells = _cells(msgspec.convert(entry, _SacctJob, strict=False)).values()
        except (msgspec.ValidationError, UnicodeError) as error:
            raise FormatError(f"this is not a job from sacct --json: {error}") from None
        # JSON can spell half a character, which no message could carry.
        return columns.read([cell.encode(errors="replace").decode() for cell in cells])

    return problems.jobs_in(_entries(_Cursor(pieces), problems), read)


def _cells(job: _SacctJob) -> dict[str, str]:
    """The job as sacct's table would give it."""
    job_id = str(job.job_id)
    for mark, member in (("+", job.het), ("_", job.array)):
        leader = _digits(member.job_id)
        index = _digits(member.task_id) or _digits(member.job_offset)
        if leader not in ("", "0") and index:
            job_id = leader + mark + index
    states = [job.state.current] if isinstance(job.state.current, str) else job.state.current
    allocated = job.tres.get("allocated") or ()
    cpus = (_digits(each.count) for each in allocated if each.type == "cpu")
    return {
        "JobID": job_id,
        "JobIDRaw": str(job.job_id),
        "State": next(filter(_FLAGS.__contains__, states), " ".join(states)),
        "JobName": job.name or "",
        "User": job.user or str((job.association or {}).get("user") or ""),
        "Account": job.account or "",
        "Partition": job.partition or "",
        "QOS": job.qos or "",
        "NodeList": job.nodes or "None",
        "Submit": _digits(job.time.submission),
        "Start": _digits(job.time.start),
        "End": _digits(job.time.end),
        "Elapsed": _digits(job.time.elapsed),
        "Suspended": _digits(job.time.suspended),
        "Timelimit": _digits(job.time.limit),
        "AllocCPUS": next(cpus, "") or str(job.required.get("CPUs")),
        "AllocTRES": ",".join(f"{t.type}/{t.name}={_digits(t.count)}" for t in allocated),
        "AdminComment": job.comment.get("administrator") or "",
    }


def _digits(value: _Number) -> str:
    if isinstance(value, _Settable):
        value = value.number if value.set else None
    return "" if value is None or value >= _NO_VALUE else str(value)


class _Cursor:
    """A place in a long text, with only the part just after it in memory."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self.line = 1
        self._pieces = pieces
        self._text = ""
        self._at = 0

    def find(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Moves to the start of the next match, which must be short."""
        while not (match := pattern.search(self._text, self._at)):
            self.move(max(0, len(self._text) - self._at - 200))
            if not self._read_more():
                return None
        self.move(match.start() - self._at)
        return match

    def value(self) -> object:
        while True:
            try:
                value, end = json.JSONDecoder(strict=False).raw_decode(self._text, self._at)
            except (ValueError, RecursionError):
                if len(self._text) - self._at > MAX_JOB:
                    raise FormatError(
                        f"the JSON is damaged, or a job has over {MAX_JOB >> 20} MiB: "
                        "give sacct --allocations"
                    ) from None
                if not self._read_more():
                    raise FormatError("the JSON is cut off or damaged") from None
            else:
                self.move(end - self._at)
                return value

    def move(self, length: int) -> None:
        self.line += self._text.count("\n", self._at, self._at + length)
        self._at += length

    def _read_more(self) -> bool:
        """At least doubles what is held, so that a long job is parsed only a few times."""
        held = [self._text[self._at :]]
        added = 0
        for piece in self._pieces:
            held.append(piece)
            added += len(piece)
            if added > len(held[0]):
                break
        self._text, self._at = "".join(held), 0
        return added > 0


def _entries(cursor: _Cursor, problems: ReadProblems) -> Iterator[tuple[int, object]]:
    """What each list of jobs holds; outputs that were joined have several lists."""
    found = False
    try:
        while match := cursor.find(_LIST):
            cursor.move(len(match[0]))
            if not match[1]:
                problems.caution("sacct reported errors in it, so jobs may be missing")
                continue
            found = True
            while not (first := cursor.find(_NEXT)) or first[0] != "]":
                yield cursor.line, cursor.value()
    except FormatError as error:
        problems.skip(cursor.line, f"{error}; the rest of the file is lost")
        return
    if not found:
        raise FormatError('this JSON has no list of "jobs", so it is not from sacct --json')
