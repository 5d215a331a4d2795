"""Reads the accounting log of PBS: `date time;type;id;key=value ...`."""

import re
from collections import OrderedDict
from collections.abc import Iterator

from lastlap.core.errors import FormatError
from lastlap.core.jobs import Job, State
from lastlap.training.accounting.columns import MAX_TEXT
from lastlap.training.accounting.lines import NumberedLine
from lastlap.training.accounting.problems import ReadProblems
from lastlap.training.accounting.values import Calendar, count, duration_s

RECORD = re.compile(r"\s*[0-9]{2}/[0-9]{2}/[0-9]{4} [0-9:.]{8,15};([A-Za-z]);([^;]{0,256});")
_PAIR = re.compile(r"""(?:^|(?<=\s))([\w.]+)=("[^"]*"|'[^']*'|\S*)""")
_KILLED_FOR_TIME = -29
_TERMINATED = 256 + 15
#: How many started and deleted jobs are remembered until their end is logged.
_MOST_OPEN = 200_000
_EPOCH = Calendar()


class PbsReader:
    """One reader takes all the files of a log, since a job may start one day and end the next."""

    def __init__(self) -> None:
        # The end record has the walltime as altered; the owner's request is in the start record.
        self._requests: OrderedDict[str, float | None] = OrderedDict()
        self._deleted: OrderedDict[str, float | None] = OrderedDict()

    def read(self, lines: Iterator[NumberedLine], problems: ReadProblems) -> Iterator[Job]:
        for number, text in lines:
            record = RECORD.match(text)
            if record is None:
                if text.strip(" \t\x1a") and not text.startswith("#"):
                    problems.skip(number, "this is not a PBS accounting record")
                continue
            kind, job_id = record.groups()
            if kind not in "SDER":
                continue
            values = {k: v.strip("\"'") for k, v in _PAIR.findall(text[record.end() :])}
            try:
                if kind == "S":
                    _remember(self._requests, job_id, _walltime_s(values, "Resource_List"))
                elif kind == "D":
                    _remember(self._deleted, job_id, None)
                elif "[]" in job_id:
                    problems.ignored["array parents"] += 1
                elif values.get("start") == "0":
                    problems.ignored["jobs that never started"] += 1
                else:
                    yield self._attempt(job_id, values, requeued=kind == "R")
            except FormatError as error:
                problems.skip(number, error)

    def _attempt(self, job_id: str, values: dict[str, str], *, requeued: bool) -> Job:
        start, end = (_EPOCH.instant(values.get(name, "")) for name in ("start", "end"))
        if start is None or end is None or not (requeued or "Exit_status" in values):
            raise FormatError("the record lacks its start, end or Exit_status")
        limit_s = _walltime_s(values, "Resource_List") or None
        # Unlike end minus start, this leaves out the time that the job was suspended.
        elapsed_s = _walltime_s(values, "resources_used")
        if elapsed_s is None:
            elapsed_s = max(end - start, 0.0)
        parent = re.sub(r"\[[0-9]+\]", "[]", job_id)
        overran = limit_s is not None and elapsed_s >= limit_s
        deleted = job_id in self._deleted or parent in self._deleted
        self._deleted.pop(job_id, None)
        cores = values.get("Resource_List.ncpus") or values.get("resources_used.ncpus") or "1"
        return Job(
            id=job_id,
            raw_id=job_id,
            state="requeued" if requeued else _outcome(values["Exit_status"], deleted, overran),
            name=values.get("jobname", "")[:MAX_TEXT],
            user=values.get("user", "")[:MAX_TEXT],
            account=values.get("account", "")[:MAX_TEXT],
            partition=values.get("queue", "")[:MAX_TEXT],
            array=parent if parent != job_id else None,
            submit=_EPOCH.instant(values.get("ctime") or values.get("qtime", "")),
            start=start,
            end=end,
            elapsed_s=elapsed_s,
            limit_s=limit_s,
            requested_s=self._requests.pop(job_id, None) or limit_s,
            cores=count(cores),
        )


def _remember(known: OrderedDict[str, float | None], job_id: str, value: float | None) -> None:
    known[job_id] = value
    if len(known) > _MOST_OPEN:
        known.popitem(last=False)


def _walltime_s(values: dict[str, str], group: str) -> float | None:
    return duration_s(values.get(f"{group}.walltime", ""), 1.0)


def _outcome(text: str, deleted: bool, overran: bool) -> State:
    if not re.fullmatch(r"-?[0-9]{1,10}", text):
        raise FormatError("Exit_status is not a number")
    status = int(text)
    if status == _KILLED_FOR_TIME:
        return "timeout"
    if deleted:
        return "cancelled"
    if status == 0:
        return "completed"
    if overran and not 0 < status < 256:
        return "timeout"  # Older releases report only the signal.
    return "cancelled" if status == _TERMINATED else "failed"
