"""Turns the fields that Slurm lists for a job into a `Job`."""

import re
from collections.abc import Sequence
from functools import lru_cache

from lastlap.core.jobs import ENDED, Job, State
from lastlap.plugin.slurm.fields import EMPTY, duration_s, hosts, instant, limit_s, number

#: By their names in `squeue --Format`. pyslurm's answers are put in the same form.
FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset", "State", "Reason"),
    *("UserName", "UserID", "Account", "Partition", "QOS", "Reservation"),
    *("SubmitTime", "StartTime", "EndTime", "TimeUsed", "TimeLimit"),
    *("NodeList", "SchedNodes", "NumCPUs", "NumNodes", "tres-alloc", "OverSubscribe"),
    *("Feature", "ReqNodes", "Licenses"),
    *("MinTime", "Deadline", "RestartCnt", "Requeue", "BatchFlag", "PriorityLong"),
    *("Nice", "Name", "Comment", "admin_comment"),
)
END, NICE = FIELDS.index("EndTime"), FIELDS.index("Nice")
Row = Sequence[str]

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


def read_job(row: Row) -> Job:
    """Raises ValueError if a field makes no sense."""
    raw_id, array, task, leader, offset, state_name, reason = row[:7]
    user, uid, account, partition, qos, reservation, submit, start, end, used, limit = row[7:18]
    node_list, planned, cpus, node_count, tres, sharing = row[18:24]
    time_min, deadline, restarts, requeue, batch, priority, _, name, comment, _ = row[27:]
    if not (raw_id.isdecimal() and raw_id.isascii() and len(raw_id) <= 10):
        raise ValueError(f"{raw_id!r} is not a job id")
    state = _STATES.get(state_name, "unknown")
    # Slurm prints this when the clocks of controller and client disagree.
    elapsed_s = 0.0 if used in ("0:00", "INVALID") else duration_s(used)
    if state == "completing" and restarts != "0" and not elapsed_s:
        # While a requeued job is cleared away, it has the count and times of its next attempt.
        state = "pending"
    nodes = () if state == "pending" else hosts(node_list)
    started = state != "pending" and bool(nodes or elapsed_s)
    planned_nodes = hosts(planned) if state_name == "PENDING" else ()
    is_task, is_part = task not in EMPTY, leader not in EMPTY and leader != "0"
    is_range = is_task and not task.isdecimal()
    shown = raw_id
    if is_task or is_part:
        shown = f"{array}_[{task[:64]}]" if is_range else f"{array}_{task}"
        shown = f"{leader}+{offset}" if is_part else shown
        if not _ID.fullmatch(shown) or (is_task and is_part):
            raise ValueError(f"{shown!r} is not a job id")
    gpus, memory_mb = _resources(tres)
    return Job(
        id=shown,
        raw_id=raw_id,
        state=state,
        name=_text(name),
        user=_label(user),
        uid=number(uid),
        account=_label(account),
        partition=_label(partition),
        qos=_label(qos),
        array=array if is_task else None,
        submit=instant(submit),
        start=instant(start) if started else None,
        end=instant(end) if state in ENDED else None,
        elapsed_s=elapsed_s,
        limit_s=limit_s(limit),
        nodes=nodes,
        cores=_count(cpus),
        gpus=gpus,
        memory_mb=memory_mb,
        restarts=number(restarts),
        reservation=_label(reservation),
        # Slurm would cut the limit of a job with a deadline down to its TimeMin.
        firm=FIRM in comment or deadline not in EMPTY,
        fixed="it stands for several array tasks" if is_range else "",
        requeueable=requeue == "1" and batch != "0",
        priority=int(priority),
        node_count=_count(node_count),
        exclusive=sharing == "NO",
        particular=not EMPTY.issuperset(row[24:27]),
        leader=leader if is_part else None,
        eligible=state_name == "PENDING" and reason in _ITS_TURN,
        planned_start=instant(start) if planned_nodes else None,
        planned_nodes=planned_nodes,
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
