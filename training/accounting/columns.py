"""Turns a row of sacct's output or of a CSV file into a job, whatever its columns."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from lastlap.core.errors import FormatError
from lastlap.core.jobs import ENDED, Job, State
from lastlap.plugin.markers import read_marker
from lastlap.training.accounting.values import BLANKS, EPOCH, Calendar, count, duration_s, shown

MAX_TEXT = 256

# The names that each field goes by, best first, without case or punctuation.
_NAMES = {
    "id": "jobid id job jobnumber idjob jobidraw",
    "raw_id": "jobidraw rawid",
    "state": "state outcome status jobstate",
    "user": "user username owner userid uid iduser",
    "name": "jobname name",
    "account": "account project",
    "partition": "partition queue",
    "qos": "qos",
    "submit": "submit submittime submitted timesubmit",
    "start": "start starttime started timestart",
    "end": "end endtime ended timeend",
    "elapsed": "elapsedraw elapsed runtimes runtime elapseds walltimeused",
    "suspended": "suspended",
    "limit": "timelimit timelimitraw timelimitr limits "
    "requesteds wallclockreq walltimereq requested",
    "requested": "requesteds",
    "cores": "alloccpus ncpus cores cpus reqcpus processorsreq processors procs "
    "proccnt numcoresalloc numcores ncores numcpus nprocs numprocs numprocessors cpusalloc "
    "coresalloc allocatedcpus allocatedcores alloccores cpucount corecount slots "
    "numcoresreq cpusreq coresreq reqcores requestedcpus requestedcores",
    "gpus": "gpus ngpus numgpus allocgpus gpusalloc gpucount gpusreq reqgpus",
    "tres": "alloctres reqtres",
    "nodes": "nodelist",
    "note": "admincomment",
}
_KNOWN = frozenset(" ".join(_NAMES.values()).split())
#: Columns that may hold anything, the delimiter and line breaks too, since sacct quotes nothing.
_MANY_LINES = {"comment", "admincomment", "systemcomment", "submitline", "extra"}
_ONE_LINE = {"jobname", "name", "workdir", "constraints", "wckey", "stdout", "stderr"}
_FREE_TEXT = _MANY_LINES | _ONE_LINE

_WORDS: dict[State, str] = {
    "completed": "COMPLETED CD",
    "failed": "FAILED F NODE_FAIL NF OUT_OF_MEMORY OOM OUT_OF_ME+ BOOT_FAIL BF SPECIAL_EXIT",
    "timeout": "TIMEOUT TO",
    "cancelled": "CANCELLED CANCELED CANCELLED+ CA DEADLINE DL REVOKED",
    "requeued": "REQUEUED RQ RESIZING RS",
    "preempted": "PREEMPTED PR",
    "running": "RUNNING R SUSPENDED S COMPLETING CG CONFIGURING STOPPED STAGE_OUT SIGNALING",
    "pending": "PENDING PD REQUEUE_HOLD REQUEUE_FED RESV_DEL_HOLD",
    "unknown": "UNKNOWN",
}
_STATES = {word: state for state, words in _WORDS.items() for word in words.split()}
_STEP = re.compile(r"[0-9]+(?:[_+][0-9]+)?\.(?:[0-9+]+|batch|extern|interactive|TBD)")
_FLOAT = re.compile(r"[0-9]+\.0")
_SIZE = re.compile(
    "cpus|cores|procs|processors|ntasks|n(?:um)?nodes|^n?(?:um)?(?:cpu|core)(?!time|eff)"
)
_SLURM_ID = re.compile(r"[0-9]+(?:[_+][0-9]+|_\[.*)?")
_ANY_ID = re.compile(r"[^\s,;|]{1,128}")
_CORES = re.compile(r"(?:^|,)cpu=([0-9.]+K?)")
_GPUS = re.compile(r"(?:^|,)gres/gpu(:[^=,]+)?=([0-9]{1,9})(?=,|$)")
_CLOCK_CHANGE_S = 1700


def key(name: str) -> str:
    """A column's name without case, punctuation or the width that sacct allows (`JobName%30`)."""
    return re.sub(r"%.*|[^a-z]", "", name.lower())


def is_header(names: Sequence[str]) -> bool:
    return len(_KNOWN.intersection(map(key, names))) >= 2


class JobColumns:
    """Where each field is, in the rows under one header."""

    def __init__(self, names: Sequence[str], calendar: Calendar = EPOCH, *, sacct: bool) -> None:
        keys = [key(name) for name in names]
        self.width = len(keys)
        self.free_text = [i for i, name in enumerate(keys) if name in _FREE_TEXT]
        self.ends_in_lines = keys[-1] in _MANY_LINES
        self._calendar = calendar
        self._id = _SLURM_ID if sacct else _ANY_ID
        self._last_id = ""
        self._places: dict[str, int] = {}
        for field, choices in _NAMES.items():
            if found := next((name for name in choices.split() if name in keys), None):
                self._places[field] = keys.index(found)
        has = self._places.keys()
        if "id" not in has:
            raise FormatError("it has no JobID column")
        if "elapsed" not in has and not {"start", "end"} <= has:
            raise FormatError("it needs an Elapsed column, or both Start and End")
        # Slurm alone counts a limit in minutes.
        in_minutes = "limit" in has and keys[self._places["limit"]].startswith("timelimit")
        self._limit_unit_s = 60.0 if in_minutes else 1.0
        sizes = [name for name, plain in zip(names, keys, strict=True) if _SIZE.search(plain)]
        #: What the reader of the results should know, if anything.
        self.caution = ""
        if sizes and not has & {"cores", "tres"}:
            self.caution = (
                f"each job counts as one core; if {shown(sizes[0])} holds the cores, call it cores"
            )

    def cells(self, row: Sequence[str]) -> dict[str, str]:
        return {field: row[place].strip() for field, place in self._places.items()}

    def read(self, row: Sequence[str]) -> Job | str:
        """The ended attempt in the row, or else a phrase for what the row is."""
        cells = self.cells(row)
        get = cells.get
        job_id = cells["id"]
        if "." in job_id:
            # A data frame writes ids as floats. Step 0 has no user, and follows its job.
            has_user = get("user", "not listed")
            if _FLOAT.fullmatch(job_id) and has_user and job_id[:-2] != self._last_id:
                job_id = job_id[:-2]
            elif _STEP.fullmatch(job_id):
                return "job steps"
        else:
            self._last_id = job_id
        if not self._id.fullmatch(job_id):
            raise FormatError(f"{shown(job_id)} is not a job id")
        state = _state(cells["state"]) if "state" in cells else "unknown"
        if state not in ENDED and state != "unknown":
            return "jobs that have not ended"
        start, end, elapsed_s = self._times(cells)
        if start is None and "start" in cells:
            return "jobs that never started"
        if elapsed_s is None or (end is None and "end" in cells and state == "unknown"):
            if state != "unknown":
                raise FormatError("the job has ended, but has no runtime")
            return "jobs that have not ended"
        cores = self._cores(cells)
        if state == "cancelled" and not elapsed_s and get("nodes", "None")[:4] == "None":
            return "jobs that never started"
        limit_s = _limit_s(get("limit", ""), self._limit_unit_s)
        requested_s = _limit_s(get("requested", ""), 1.0) or _marked_request_s(get("note", ""))
        return Job(
            id=job_id,
            raw_id=get("raw_id", "").removesuffix(".0")[:MAX_TEXT] or job_id,
            state=state,
            name=get("name", "")[:MAX_TEXT],
            user=get("user", "")[:MAX_TEXT],
            account=get("account", "")[:MAX_TEXT],
            partition=get("partition", "")[:MAX_TEXT],
            qos=get("qos", "")[:MAX_TEXT],
            array=job_id.partition("_")[0] if "_" in job_id else None,
            submit=self._calendar.instant(get("submit", "")),
            start=start,
            end=end,
            elapsed_s=elapsed_s,
            limit_s=limit_s,
            requested_s=requested_s or limit_s,
            cores=cores,
            gpus=_gpus(cells),
        )

    def _times(self, cells: dict[str, str]) -> tuple[float | None, float | None, float | None]:
        instant = self._calendar.instant
        began, ended = cells.get("start", ""), cells.get("end", "")
        start, end = instant(began), instant(ended)
        elapsed_s = duration_s(cells.get("elapsed", ""), 1.0)
        if start is None or end is None:
            if "start" not in cells and end is not None and elapsed_s is not None:
                start = end - elapsed_s - _suspended_s(cells)
            return start, end, elapsed_s
        if elapsed_s is not None and abs(end - start - elapsed_s) < _CLOCK_CHANGE_S:
            return start, end, elapsed_s
        # One of the two may lie in the hour that is repeated when summer time ends.
        readings = [
            (start, end),
            (start, instant(ended, 1) or end),
            (instant(began, 1) or start, end),
        ]
        suspended_s = _suspended_s(cells)
        if elapsed_s is not None:
            span_s = elapsed_s + suspended_s
            start, end = min(readings, key=lambda pair: abs(pair[1] - pair[0] - span_s))
            return start, end, elapsed_s
        if len(set(readings)) > 1:
            raise FormatError(
                f"the clocks changed around {began} to {ended}, so the runtime is in doubt: "
                "add the Elapsed column, or set SLURM_TIME_FORMAT=%s"
            )
        if end - start < suspended_s:
            raise FormatError("the job ends before it starts")
        return start, end, end - start - suspended_s

    def _cores(self, cells: dict[str, str]) -> int:
        text = cells.get("cores", "")
        if text.lower() in BLANKS:
            match = _CORES.search(cells.get("tres", ""))
            text = match[1] if match else "1"
        return count(text)


def _gpus(cells: dict[str, str]) -> int:
    """Accounting may track the total, each type, or both. No job is dropped for an odd value."""
    if (text := cells.get("gpus", "")).lower() not in BLANKS:
        with suppress(FormatError):
            return count(text)
    by_type = {kind: int(number) for kind, number in _GPUS.findall(cells.get("tres", ""))}
    return by_type.get("") or sum(by_type.values())


def _suspended_s(cells: dict[str, str]) -> float:
    return duration_s(cells.get("suspended", ""), 1.0) or 0.0


@lru_cache(maxsize=1024)
def _limit_s(text: str, unit_s: float) -> float | None:
    # Slurm's database writes "unlimited" and "not set" as the two largest 32-bit numbers.
    return None if text in ("4294967295", "4294967294") else duration_s(text, unit_s) or None


@lru_cache(maxsize=256)
def _state(text: str) -> State:
    words = text.upper().split() or ["UNKNOWN"]
    state = _STATES.get(words[0]) or _STATES.get("_".join(words))
    if state is None:
        raise FormatError(f"{shown(text)} is not a job state")
    return state


def _marked_request_s(note: str) -> float | None:
    """The owner's walltime, where we raised the limit and said so in `AdminComment`."""
    try:
        marker = read_marker(note)
    except ValueError as error:
        raise FormatError(str(error)) from None
    return marker.requested_s if marker else None
