"""Reads the log of Slurm's `jobcomp/filetxt` plugin: one line of `Key=value` pairs for each job."""

import re
from collections.abc import Iterator

from lastlap.core.errors import FormatError
from lastlap.core.jobs import Job
from lastlap.training.accounting.columns import JobColumns
from lastlap.training.accounting.lines import NumberedLine, records
from lastlap.training.accounting.problems import ReadProblems
from lastlap.training.accounting.values import Calendar

RECORD = re.compile(r"JobId=[0-9]+ UserId=")
_NEEDED = ("JobId", "UserId", "Name", "JobState", "TimeLimit", "StartTime", "EndTime", "ProcCnt")
_READ = (*_NEEDED, "JobIDRaw", "Partition", "NodeList", "Account", "QOS", "SubmitTime")
_OTHERS = (
    "GroupId|NodeCnt|WorkDir|ReservationName|Tres|WcKey|Cluster|EligibleTime|ArrayJobId|ArrayTaskId|"
    "HetJobId|HetJobOffset|PackJobId|PackJobOffset|DerivedExitCode|ExitCode"
)
# Nothing is quoted, so a value runs up to the next key that Slurm writes.
_KEY = re.compile(f" ({'|'.join(_READ)}|{_OTHERS})=")


def read_jobcomp(
    lines: Iterator[NumberedLine], calendar: Calendar, problems: ReadProblems
) -> Iterator[Job]:
    columns = JobColumns(_READ, calendar, sacct=True)
    return problems.jobs_in(records(lines), lambda text: columns.read(_row(text)))


def _row(text: str) -> list[str]:
    _, *parts = _KEY.split(" " + text.strip())
    values = dict(zip(parts[::2], parts[1::2], strict=True))
    if 2 * len(values) < len(parts):
        raise FormatError("it has a key twice, so a name or a path imitates one")
    if missing := [key for key in _NEEDED if key not in values]:
        raise FormatError(f"it has no {missing[0]}, so it is not a whole jobcomp record")
    values["JobIDRaw"] = values["JobId"]
    for leader, mark, index in (
        ("HetJobId", "+", "HetJobOffset"),
        ("ArrayJobId", "_", "ArrayTaskId"),
    ):
        if leader in values and index in values:
            values["JobId"] = values[leader] + mark + values[index]
    values["UserId"] = values["UserId"].partition("(")[0]
    if values.get("NodeList") in ("", "(null)"):
        values["NodeList"] = "None"
    if values["JobState"] == "PENDING":
        values["JobState"] = "REQUEUED"  # The attempt is logged once the job is back in the queue.
    return [values.get(key, "") for key in _READ]
