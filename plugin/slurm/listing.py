"""Turns the fields that Slurm lists for a job into a `Job`."""

import re
from collections.abc import Sequence
from functools import lru_cache

from lastlap.core.jobs import ENDED, Job, State
from lastlap.plugin.slurm.fields import EMPTY, duration_s, hosts, instant, limit_s

#: By their names in `squeue --Format`. pyslurm's answers are put in the same form.
FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset", "State", "Reason"),
    *("UserName", "UserID", "Account", "Partition", "QOS", "Reservation"),
    *("SubmitTime", "StartTime", "EndTime", "TimeUsed", "TimeLimit"),
    *("NodeList", "SchedNodes", "NumCPUs", "NumNodes", "tres-alloc", "OverSubscribe"),
    *("Feature", "ReqNodes", "Licenses", "MinTime", "RestartCnt", "Requeue", "PriorityLong"),
    *("Nice", "Name", "Comment", "admin_comment"),
)
NICE = FIELDS.index("Nice")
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


def read_job(row: Row) -> Job:
    """Raises ValueError if a field makes no sense."""
    raw_id, array, task, leader, offset, state_name, reason = row[:7]
    user, uid, account, partition, qos, reservation = row[7:13]
    submit, start, end, used, limit, node_list, planned, cpus, node_count, tres, sharing = row[
        13:24
    ]
    time_min, restarts, requeue, priority, _, name, comment, _ = row[27:]
    if not raw_id.isdecimal():
        raise ValueError(f"{raw_id!r} is not a job id")
    state = _STATES.get(state_name, "unknown")
    # Slurm prints this when the clocks of controller and client disagree.
    elapsed_s = 0.0 if used == "INVALID" else duration_s(used)
    if state == "completing" and restarts != "0" and not elapsed_s:
        # While a requeued job is cleared away, it has the count and times of its next attempt.
        state = "pending"
    nodes = () if state == "pending" else hosts(node_list)
    started = state != "pending" and bool(nodes or elapsed_s)
    planned_nodes = hosts(planned) if state_name == "PENDING" else ()
    is_task, is_part = task not in EMPTY, leader not in EMPTY and leader != "0"
    is_range = is_task and not task.isdecimal()
    shown = f"{array}_[{task[:64]}]" if is_range else f"{array}_{task}" if is_task else raw_id
    return Job(
        id=f"{leader}+{offset}" if is_part else shown,
        raw_id=raw_id,
        state=state,
        name=_text(name),
        user=_label(user),
        uid=int(uid),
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
        gpus=_gpus(tres),
        restarts=int(restarts),
        reservation=_label(reservation),
        firm=FIRM in comment,
        fixed="it stands for several array tasks" if is_range else "",
        requeueable=requeue == "1",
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
    return max(round(float(least[:-1]) * 1024) if least.endswith("K") else int(least), 1)


@lru_cache(maxsize=4096)
def _gpus(tres: str) -> int:
    match = _GPUS.search(tres)
    return int(match[1]) if match else 0
