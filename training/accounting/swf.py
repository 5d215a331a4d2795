"""Reads the Standard Workload Format of the Parallel Workloads Archive."""

import math
import re
from collections.abc import Iterator
from sys import intern

from lastlap.core.durations import LONGEST_S
from lastlap.core.errors import FormatError
from lastlap.core.jobs import Job, State
from lastlap.training.accounting.lines import NumberedLine
from lastlap.training.accounting.problems import ReadProblems
from lastlap.training.accounting.values import LATEST, MOST_CORES

FIELDS = 18
_HEADER = re.compile(r";\s*(UnixStartTime|MaxProcs|MaxNodes)\s*:\s*([0-9]{1,12})\b", re.IGNORECASE)
_STATES: dict[float, State] = {1: "completed", 0: "failed", 5: "cancelled"}
# A checkpointed job has a row for each part, besides the row for the whole.
_PARTS = (2, 3, 4)


def is_row(text: str) -> bool:
    try:
        _numbers(text.split(maxsplit=FIELDS))
    except FormatError:
        return False
    return True


def read_swf(lines: Iterator[NumberedLine], problems: ReadProblems) -> Iterator[Job]:
    """The jobs that ran. A negative value is a missing one."""
    header: dict[str, int] = {}

    def read(text: str) -> Job | str | None:
        fields = text.strip("\x1a").split()
        if fields and fields[0][0] not in ";#":
            return _job(fields, header.get("unixstarttime", 0))
        if match := _HEADER.search(text):
            header[match[1].lower()] = int(match[2])
            problems.cores = header.get("maxprocs") or header.get("maxnodes")
        return None

    return problems.jobs_in(lines, read)


def _numbers(fields: list[str]) -> list[float]:
    if len(fields) != FIELDS:
        raise FormatError(f"it has {len(fields)} fields, not {FIELDS}")
    try:
        values = list(map(float, fields))
    except ValueError:
        raise FormatError("one of its fields is not a number") from None
    if not math.isfinite(sum(values)) or max(values) > 1e15:
        raise FormatError("one of its fields is not a number")
    return values


def _job(fields: list[str], origin: int) -> Job | str:
    _, submit, wait_s, run_s, allocated, _, _, asked, request_s, _, status, *_ = _numbers(fields)
    if status in _PARTS:
        return "parts of checkpointed jobs"
    if run_s < 0 or (status == 5 and run_s == 0):
        return "jobs that never started"
    if submit < 0 or max(run_s, request_s) > LONGEST_S:
        raise FormatError("its submit time is missing, or it lasts over ten years")
    state = _STATES.get(status, "unknown")
    if state != "completed" and 0 < request_s <= run_s:
        state = "timeout"
    start = origin + submit + max(wait_s, 0.0)
    if start > LATEST or max(asked, allocated) > MOST_CORES:
        raise FormatError("its start or its number of processors is impossibly large")
    limit_s = request_s if request_s > 0 else None
    user, group, program, queue, partition = (
        "" if text.startswith("-") else intern(text[:32]) for text in fields[11:16]
    )
    return Job(
        id=fields[0][:32],
        raw_id=fields[0][:32],
        state=state,
        name=program,
        user=user,
        account=group,
        partition=partition or queue,
        submit=origin + submit,
        start=start,
        end=start + run_s,
        elapsed_s=run_s,
        limit_s=limit_s,
        requested_s=limit_s,
        cores=round(asked if asked > 0 else max(allocated, 0)),
    )
