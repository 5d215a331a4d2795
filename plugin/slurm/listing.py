"""Turns the fields that Slurm lists for a job into a `Job`."""

import re
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from lastlap.core.jobs import ENDED, Job, State
from lastlap.plugin.slurm.fields import EMPTY, duration_s, hosts, instant, limit_s, number

#: By their names in `squeue --Format`. pyslurm's answers are put in the same form.
_OWN = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset"),
    *("SubmitTime", "StartTime", "EndTime", "TimeUsed", "NodeList", "SchedNodes", "PriorityLong"),
)
#: Many jobs have all of these in common, so each combination is read once.
_COMMON = (
    *("State", "Reason", "UserName", "UserID", "Account", "Partition", "QOS", "Reservation"),
    *("TimeLimit", "NumCPUs", "NumNodes", "tres-alloc", "OverSubscribe"),
    *("MinTime", "Deadline", "RestartCnt", "Requeue", "BatchFlag"),
    *("Feature", "ReqNodes", "Licenses"),
)
_LAST = ("Nice", "Name", "Comment", "admin_comment")
FIELDS = (*_OWN, *_COMMON, *_LAST)

#: The values of `FIELDS`, but with the common ones left as one string.
Row = Sequence[str]
END, NICE = _OWN.index("EndTime"), -len(_LAST)
#: Parts the common fields. One that holds it makes its own job unreadable, and no other.
_JOINT = "\x1f"

#: In a job's comment, this tells us that its owner wants no more time than was asked for.
FIRM = "lastlap:firm"

_STATES: dict[str, State] = {
    **dict.fromkeys(("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD"), "pending"),
    **dict.fromkeys(("REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT"), "pending"),
    **dict.fromkeys(("RUNNING", "SIGNALING", "RESIZING"), "running"),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), "suspended"),
    **dict.fromkeys(("COMPLETING", "STAGE_OUT"), "completing"),
    **dict.fromkeys(("FAILED", "NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY"), "failed"),
    **dict.fromkeys(("CANCELLED", "DEADLINE", "REVOKED"), "cancelled"),
    "COMPLETED": "completed",
    "TIMEOUT": "timeout",
    "PREEMPTED": "preempted",
}
_ITS_TURN = frozenset({"Resources", "Priority"})
_GPUS = re.compile(r"gres[/:]gpu=([0-9]{1,9})\b")
_MEMORY = re.compile(r"(?:^|,)mem=([0-9]{1,12}(?:\.[0-9]{1,9})?)([MGTP]?)(?:,|$)")
#: These are handed back to Slurm's commands, to which other text could mean other jobs.
_ID = re.compile(r"[0-9]{1,10}(?:[_+][0-9]{1,10}|_\[[0-9,:%.-]{1,64}\])?")


def layout(between: str, after: str) -> str:
    """What has `squeue --Format` print a row's strings with these between and after them."""
    ends = dict.fromkeys(_COMMON[:-1], _JOINT) | {FIELDS[-1]: after}
    return ",".join(f"{name}:{ends.get(name, between)}" for name in FIELDS)


def row_of(values: Sequence[str]) -> Row:
    return [*values[: len(_OWN)], _JOINT.join(values[len(_OWN) : NICE]), *values[NICE:]]


def read_job(row: Row) -> Job:
    """Raises ValueError if a field makes no sense."""
    raw_id, array, task, leader, offset, submit, start, end, used = row[:9]
    node_list, planned, priority, common, _, name, comment, _ = row[9:]
    if not (raw_id.isdecimal() and raw_id.isascii() and len(raw_id) <= 10):
        raise ValueError(f"{raw_id!r} is not a job id")
    kind = _kind(common)
    state = kind.state
    # Slurm prints INVALID when the clocks of controller and client disagree.
    elapsed_s = 0.0 if used in ("0:00", "INVALID") else duration_s(used)
    if state == "completing" and kind.restarts and not elapsed_s:
        # While a requeued job is cleared away, it has the count and times of its next attempt.
        state = "pending"
    nodes = () if state == "pending" else hosts(node_list)
    job = replace(
        kind,
        id=raw_id,
        raw_id=raw_id,
        state=state,
        name=_text(name),
        submit=instant(submit),
        start=instant(start) if state != "pending" and (nodes or elapsed_s) else None,
        end=instant(end) if state in ENDED else None,
        elapsed_s=elapsed_s,
        nodes=nodes,
        firm=kind.firm or FIRM in comment,
        priority=int(priority),
    )
    if planned not in EMPTY and common.startswith("PENDING"):
        job = replace(job, planned_start=instant(start), planned_nodes=hosts(planned))
    if task not in EMPTY:
        job = replace(job, id=f"{array}_{task}", array=array)
        if not task.isdecimal():
            job = replace(
                job, id=f"{array}_[{task[:64]}]", fixed="it stands for several array tasks"
            )
    elif leader not in EMPTY and leader != "0":
        job = replace(job, id=f"{leader}+{offset}", leader=leader)
    if job.id != raw_id and not _ID.fullmatch(job.id):
        raise ValueError(f"{job.id!r} is not a job id")
    return job


@lru_cache(maxsize=1 << 15)
def _kind(text: str) -> Job:
    """A job with only the common fields filled in."""
    common = text.split(_JOINT)
    if len(common) != len(_COMMON):
        raise ValueError("a field holds a separator")
    state, reason, user, uid, account, partition, qos, reservation, limit = common[:9]
    cpus, node_count, tres, sharing, time_min, deadline, restarts, requeue, batch = common[9:18]
    gpus, memory_mb = _resources(tres)
    return Job(
        id="",
        raw_id="",
        state=_STATES.get(state, "unknown"),
        user=_label(user),
        uid=number(uid),
        account=_label(account),
        partition=_label(partition),
        qos=_label(qos),
        limit_s=limit_s(limit),
        cores=_count(cpus),
        gpus=gpus,
        memory_mb=memory_mb,
        restarts=number(restarts),
        reservation=_label(reservation),
        # Slurm would cut the limit of a job with a deadline down to its TimeMin.
        firm=deadline not in EMPTY,
        requeueable=requeue == "1" and batch != "0",
        node_count=_count(node_count),
        exclusive=sharing == "NO",
        particular=not EMPTY.issuperset(common[18:]),
        eligible=state == "PENDING" and reason in _ITS_TURN,
        estimate_s=None if time_min in EMPTY else limit_s(time_min) or None,
    )


def _text(text: str) -> str:
    """Bounded, and valid UTF-8."""
    return text[:256] if text.isascii() else text[:256].encode(errors="replace").decode()


@lru_cache(maxsize=1 << 14)
def _label(text: str) -> str:
    return "" if text == "(null)" else _text(text)


@lru_cache(maxsize=4096)
def _count(text: str) -> int:
    """The least of a range, with Slurm's suffix for multiples of 1,024."""
    least = text.partition("-")[0]
    if least.endswith("K"):
        least = f"{float(least[:-1]) * 1024:.0f}"
    return max(number(least), 1)


@lru_cache(maxsize=4096)
def _resources(tres: str) -> tuple[int, int]:
    """GPUs, and megabytes of memory."""
    gpus, memory = _GPUS.search(tres), _MEMORY.search(tres)
    memory_mb = float(memory[1]) * 1024 ** "MGTP".index(memory[2]) if memory else 0
    return int(gpus[1]) if gpus else 0, min(round(memory_mb), 1 << 60)
