"""Turns the fields that Slurm lists for a job into a `Job`."""

import re
from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from lastlap.core.jobs import ENDED, Job, State
from lastlap.core.workflow_steps import SUBMITIT, step_in_comment
from lastlap.plugin.slurm import gres
from lastlap.plugin.slurm.fields import EMPTY, duration_s, hosts, instant, limit_s, number
from lastlap.plugin.slurm.versions import Series

#: By their names in `squeue --Format`. pyslurm's answers are put in the same form.
_OWN = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "HetJobID", "HetJobOffset"),
    *("SubmitTime", "StartTime", "EndTime", "TimeUsed", "NodeList", "SchedNodes", "PriorityLong"),
)
#: Many jobs have all of these in common, so each combination is read once.
_COMMON = (
    *("State", "Reason", "UserName", "UserID", "Account", "Partition", "QOS", "Reservation"),
    *("TimeLimit", "NumCPUs", "NumNodes", "NumTasks", "tres-alloc"),
    *("tres-per-node", "tres-per-socket", "tres-per-task", "tres-per-job"),
    *("OverSubscribe", "Exclusive", "CronJob"),
    *("MinTime", "Deadline", "RestartCnt", "Requeue", "BatchFlag"),
    *("Feature", "ReqNodes", "Licenses"),
)
_LAST = ("Nice", "Name", "Comment", "admin_comment")
FIELDS = (*_OWN, *_COMMON, *_LAST)
#: An older squeue refuses these names, and the fields are then empty.
_SINCE: dict[str, Series] = {"CronJob": (25, 5), "Exclusive": (26, 5)}

#: The values of `FIELDS`, but with the common ones left as one string.
Row = Sequence[str]
END, NICE = _OWN.index("EndTime"), -len(_LAST)
#: Parts the common fields. One that holds it makes its own job unreadable, and no other.
_JOINT = "\x1f"

#: In a job's comment, this tells us that its owner wants no more time than was asked for.
FIRM = "lastlap:firm"
#: Likewise, that its owner wants no notices.
QUIET = "lastlap:quiet"
#: Likewise, the time of its `--signal`, which Slurm does not show.
_SIGNAL = re.compile(r"lastlap:signal=([0-9]{1,5})(?![\w.:])")
#: submitit's default name for a job, and its default time for the signal.
_SIGNALS_S = {SUBMITIT: 90.0}

_STATES: dict[str, State] = {
    **dict.fromkeys(("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD"), "pending"),
    **dict.fromkeys(("REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT", "EXPEDITING"), "pending"),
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
#: How the reasons begin for which a job also waits its turn, but may not start on free cores.
#: Any change to a job clears its reason until Slurm looks at it again. The last are for topology.
_ITS_TURN_PERHAPS = (
    *("None", "Nodes required for job are DOWN", "ReqNodeNotAvail, May be reserved"),
    *("Required nodes ", "No suitable topology", "Insufficient resources in topology"),
    *("Weight-based selection", "Exceeded maximum node limit", "No available nodes in topology"),
)
#: Free cores on a node are not enough for a job that shares only with its like, or wants a block.
_CHOOSY = frozenset({"USER", "MCS", "TOPO"})
_BILLING = re.compile(r"(?:^|,)billing=([0-9]{1,12})(?:,|$)")
_MEMORY = re.compile(r"(?:^|,)mem=([0-9]{1,12}(?:\.[0-9]{1,9})?)([MGTP]?)(?:,|$)")
#: These are handed back to Slurm's commands, to which other text could mean other jobs.
_ID = re.compile(r"[0-9]{1,10}(?:[_+][0-9]{1,10}|_\[[0-9,:%.-]{1,64}\])?")


def layout(between: str, after: str, series: Series) -> str:
    """What has `squeue --Format` print a row's strings with these between and after them."""
    ends = dict.fromkeys(_COMMON[:-1], _JOINT) | {FIELDS[-1]: after}
    text = ""
    for name in FIELDS:
        text += f",{name}:" if _SINCE.get(name, series) <= series else ""
        text += ends.get(name, between)
    return text[1:]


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
        quiet=QUIET in comment,
        signal_s=float(said[1]) if (said := _SIGNAL.search(comment)) else _SIGNALS_S.get(name, 0.0),
        step=step_in_comment(comment),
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
    values = text.split(_JOINT)
    if len(values) != len(_COMMON):
        raise ValueError("a field holds a separator")
    fields = dict(zip(_COMMON, values, strict=True))
    node_count, tasks = _count(fields["NumNodes"]), fields["NumTasks"]
    gpus = gres.of_job(fields, node_count, 1 if tasks in EMPTY else _count(tasks))
    # From 26.05, OverSubscribe is NO for an ordinary job too.
    sharing = fields["Exclusive"] or fields["OverSubscribe"].replace("NO", "NODE")
    waits = fields["State"] == "PENDING"
    doubtful = waits and fields["Reason"].startswith(_ITS_TURN_PERHAPS)
    return Job(
        id="",
        raw_id="",
        state=_STATES.get(fields["State"], "unknown"),
        user=_label(fields["UserName"]),
        uid=number(fields["UserID"]),
        account=_label(fields["Account"]),
        partition=_label(fields["Partition"]),
        qos=_label(fields["QOS"]),
        limit_s=limit_s(fields["TimeLimit"]),
        cores=_count(fields["NumCPUs"]),
        gpus=gpus.total,
        gpu_type=_label(gpus.type),
        gpus_per_node=gpus.per_node,
        billing=int(billed[1]) if (billed := _BILLING.search(fields["tres-alloc"])) else 0,
        memory_mb=_memory_mb(fields["tres-alloc"]),
        restarts=number(fields["RestartCnt"]),
        reservation=_label(fields["Reservation"]),
        # Slurm would cut the limit of a job with a deadline down to its TimeMin.
        firm=fields["Deadline"] not in EMPTY,
        fixed="Slurm lets nobody change a scrontab job" if fields["CronJob"] == "Yes" else "",
        requeueable=fields["Requeue"] == "1" and fields["BatchFlag"] != "0",
        node_count=node_count,
        exclusive=sharing in ("NODE", "TOPO"),
        particular=gpus.particular
        or doubtful
        or sharing in _CHOOSY
        or any(fields[name] not in EMPTY for name in ("Feature", "ReqNodes", "Licenses")),
        # An array's range has the reasons of the tasks folded into it after its own.
        eligible=doubtful or (waits and fields["Reason"].partition(",")[0] in _ITS_TURN),
        estimate_s=None if fields["MinTime"] in EMPTY else limit_s(fields["MinTime"]) or None,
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
def _memory_mb(tres: str) -> int:
    memory = _MEMORY.search(tres)
    memory_mb = float(memory[1]) * 1024 ** "MGTP".index(memory[2]) if memory else 0
    return min(round(memory_mb), 1 << 60)
