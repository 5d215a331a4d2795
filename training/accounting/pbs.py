"""Reads the accounting log of PBS or Torque: `date time;type;id;key=value ...`."""

import re
from collections import OrderedDict
from typing import Any

from lastlap.core.errors import FormatError
from lastlap.core.jobs import Job, State
from lastlap.training.accounting.columns import MAX_TEXT
from lastlap.training.accounting.values import EPOCH, count, duration_s

RECORD = re.compile(r"\s*[0-9]{2}/[0-9]{2}/[0-9]{4} [0-9:.]{8,15};([A-Za-z]);([^;]{0,256});")
_PAIR = re.compile(r"""(?:^|(?<=\s))([\w.]+)=("[^"]*"|'[^']*'|\S*)""")
#: Torque's `n1/0+n1/1`, `n1/0-3,8` and `2:ppn=4+n7:ppn=2`.
_SLOTS = re.compile(r"[/,]([0-9]{1,6})(?:-([0-9]{1,6}))?")
_NODES = re.compile(r"([0-9]{1,6})(?:[:#]|$)")
_PER_NODE = re.compile(r":ppn=([0-9]{1,6})")
_KILLED_FOR_TIME = -29
_TERMINATED = 256 + 15
#: How many started and deleted jobs are remembered until their end is logged.
_MOST_OPEN = 200_000


class PbsReader:
    """One reader takes all the files of a log, since a job may start one day and end the next."""

    def __init__(self) -> None:
        # The end record has the walltime as altered; the owner's request is in the start record.
        self._requests: OrderedDict[str, float | None] = OrderedDict()
        self._deleters: OrderedDict[str, str] = OrderedDict()

    def read(self, text: str) -> Job | str | None:
        record = RECORD.match(text)
        if record is None:
            raise FormatError("this is not a PBS accounting record")
        kind, job_id = record.groups()
        if kind not in "SDER":
            return None
        values = {k: v.strip("\"'") for k, v in _PAIR.findall(text[record.end() :])}
        if kind == "S":
            _remember(self._requests, job_id, _walltime_s(values, "Resource_List"))
        elif kind == "D":
            _remember(self._deleters, job_id, values.get("requestor", "").partition("@")[0][:64])
        elif "[]" in job_id:
            return "array parents"
        elif values.get("start") == "0":
            return "jobs that never started"
        else:
            return self._attempt(job_id, values, requeued=kind == "R")
        return None

    def _attempt(self, job_id: str, values: dict[str, str], *, requeued: bool) -> Job:
        start, end = (EPOCH.instant(values.get(name, "")) for name in ("start", "end"))
        if start is None or end is None or not (requeued or "Exit_status" in values):
            raise FormatError("the record lacks its start, end or Exit_status")
        limit_s = _walltime_s(values, "Resource_List") or None
        # Unlike end minus start, this leaves out the time that the job was suspended.
        elapsed_s = _walltime_s(values, "resources_used")
        if elapsed_s is None:
            elapsed_s = max(end - start, 0.0)
        parent = re.sub(r"\[[0-9]+\]", "[]", job_id)
        overran = limit_s is not None and elapsed_s >= limit_s
        deleter = self._deleters.pop(job_id, self._deleters.get(parent))
        # Moab and Maui enforce a limit by deleting the job, under their own account.
        enforced = overran and deleter not in (None, "", values.get("user"))
        if requeued or enforced:
            state: State = "requeued" if requeued else "timeout"
        else:
            state = _outcome(values["Exit_status"], deleter is not None, overran)
        return Job(
            id=job_id,
            raw_id=job_id,
            state=state,
            name=values.get("jobname", "")[:MAX_TEXT],
            user=values.get("user", "")[:MAX_TEXT],
            account=values.get("account", "")[:MAX_TEXT],
            partition=values.get("queue", "")[:MAX_TEXT],
            array=parent if parent != job_id else None,
            submit=EPOCH.instant(values.get("ctime") or values.get("qtime", "")),
            start=start,
            end=end,
            elapsed_s=elapsed_s,
            limit_s=limit_s,
            requested_s=self._requests.pop(job_id, None) or limit_s,
            cores=_cores(values),
            gpus=count(values.get("Resource_List.ngpus") or "0"),
        )


def _remember(known: OrderedDict[str, Any], job_id: str, value: object) -> None:
    known[job_id] = value
    if len(known) > _MOST_OPEN:
        known.popitem(last=False)


def _cores(values: dict[str, str]) -> int:
    if "total_execution_slots" in values:
        return count(values["total_execution_slots"])
    ncpus = count(values.get("Resource_List.ncpus") or values.get("resources_used.ncpus") or "1")
    if "exec_vnode" in values:
        return ncpus
    # Torque names no vnodes, and its ncpus is often 1 whatever the job holds.
    held = sum(
        max(int(last or first) - int(first), 0) + 1
        for first, last in _SLOTS.findall(values.get("exec_host", ""))
    )
    asked = count(values.get("Resource_List.procs", "0"))
    for chunk in filter(None, values.get("Resource_List.nodes", "").split("+")):
        nodes, each = _NODES.match(chunk), _PER_NODE.search(chunk)
        asked += int(nodes[1] if nodes else 1) * int(each[1] if each else 1)
    return count(str(max(ncpus, held or asked)))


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
