"""Turns the record that qstat lists for a job into a `Job`."""

import pwd
import re
from functools import lru_cache

from msgspec.structs import replace

from lastlap.core.jobs import ENDED, Job, State
from lastlap.plugin.pbs import gpus
from lastlap.plugin.pbs.fields import (
    array_of,
    count,
    duration_s,
    instant,
    is_true,
    label,
    places,
    size_mb,
)
from lastlap.plugin.pbs.formats import FIRM, JOB_ID, QUIET, USED, Record
from lastlap.plugin.pbs.site import POLL_S, PbsSite

_STATES: dict[str, State] = {
    # B is an array whose subjobs have begun. They are listed apart, and the array runs nothing.
    **dict.fromkeys("QHWTB", "pending"),
    **dict.fromkeys("SU", "suspended"),
    "R": "running",
    "E": "completing",
}
_FINISHED = ("F", "X", "C")
_DELETED = "91"
_BY_EXIT_STATUS: dict[int, State] = {0: "completed", -29: "timeout", -11: "requeued"}
_PLAIN_CHUNKS = re.compile(
    rf"[0-9]+(?::(?:ncpus|mem|mpiprocs|ompthreads|ngpus)=\w+|:({gpus.TYPE_RESOURCES})=[\w.-]+)*"
)
_ANY_GPU = re.compile(r":ngpus=0*[1-9]")


def read_job(job_id: str, record: Record, now: float, site: PbsSite) -> Job:
    """Raises ValueError if a field makes no sense."""
    if not JOB_ID.fullmatch(job_id):
        raise ValueError(f"{job_id[:40]!r} is not a job id")
    get = record.get
    # An array and its waiting subjobs show the start and exit status of a subjob that has run.
    ran = "exec_host" in record or "exec_vnode" in record
    state = _state(record, ran)
    started = state != "pending" and (ran or state not in ENDED)
    start = instant(get("stime")) if started else None
    queue, runs = label(get("queue", "")), count(get("run_count"))
    user = label((get("euser") or get("Job_Owner", "")).partition("@")[0])
    eligible = get("job_state") == "Q" and "[]" not in job_id and queue not in site.stopped
    # An estimated start stays on a job that is no longer a top job.
    planned = get("job_state") == "Q" and is_true(get("topjob", "True"))
    where = get("estimated.exec_vnode")
    planned_nodes = site.hosts(where) if planned and where else ()
    select, gpu_count = get("Resource_List.select", "1"), max(count(get("Resource_List.ngpus")), 0)
    plain = _PLAIN_CHUNKS.fullmatch(select)
    return Job(
        id=job_id,
        raw_id=job_id,
        state=state,
        name=label(get("Job_Name", "")),
        user=user,
        uid=_uid(user),
        account=label(
            get("Account_Name") or get("project", "").replace("_pbs_project_default", "")
        ),
        partition=queue,
        array=array_of(job_id) if "[" in job_id else None,
        submit=instant(get("ctime")),
        start=start,
        end=instant(get("obittime") or get("mtime")) if state in ENDED else None,
        elapsed_s=_elapsed_s(record, state, start, now) if started else 0.0,
        limit_s=duration_s(get("Resource_List.walltime")),
        nodes=_nodes(record, site) if started else (),
        cores=max(count(get("Resource_List.ncpus")), 1),
        gpus=gpu_count,
        gpu_type=gpus.type_of_job(select) if gpu_count else "",
        gpus_per_node=gpus.least_on_a_host(get("exec_vnode", ""), site.hosts) if gpu_count else 0,
        memory_mb=size_mb(get("Resource_List.mem", "0")),
        restarts=max(runs - 1, 0) if started else runs,
        reservation=queue if queue in site.reserved_queues else "",
        firm=FIRM in record,
        quiet=QUIET in record,
        fixed=_fixed(job_id, record),
        requeueable=is_true(get("Rerunable")),
        priority=count(get("Priority")),
        node_count=max(count(get("Resource_List.nodect")), 1),
        exclusive="excl" in get("Resource_List.place", ""),
        # A site whose ngpus is not summed over the chunks leaves a job's GPUs uncounted.
        particular=not plain or (not gpu_count and bool(plain[1] or _ANY_GPU.search(select))),
        eligible=eligible,
        planned_start=instant(get("estimated.start_time")) if planned_nodes else None,
        planned_nodes=planned_nodes,
        estimate_s=duration_s(get("Resource_List.soft_walltime")),
    )


def can_age(job: Job, record: Record) -> bool:
    """Whether `aged` holds for it. With no `obittime`, a job's end is its `mtime`."""
    return job.state not in ENDED or bool(job.nodes and record.get("obittime"))


def aged(job: Job, record: Record, now: float) -> Job:
    """The job as of now, given a record in which only the clocks have moved."""
    if job.state == "pending":
        return job
    return replace(job, elapsed_s=_elapsed_s(record, job.state, job.start, now))


def _state(record: Record, ran: bool) -> State:
    letter = record.get("job_state", "").strip()
    if len(letter) != 1:
        raise ValueError("it has no state")
    if letter not in _FINISHED:
        return _STATES.get(letter, "unknown")
    status = record.get("Exit_status", record.get("exit_status"))
    if status is not None and count(status) == -29 and ran:
        return "timeout"
    # A job that catches qdel's signal may exit 0, and has not run to its end.
    if record.get("substate") == _DELETED or not (ran or is_true(record.get("array"))):
        return "cancelled"
    return "unknown" if status is None else _BY_EXIT_STATUS.get(count(status), "failed")


def _elapsed_s(record: Record, state: State, start: float | None, now: float) -> float:
    """The clock counts suspensions and the usage figure is stale, so each bounds the other."""
    used_s = duration_s(record.get(USED))
    if state != "running" or start is None:
        return used_s or 0.0
    by_clock_s = max(now - start, 0.0)
    return by_clock_s if used_s is None else max(used_s, min(by_clock_s, used_s + POLL_S))


def _nodes(record: Record, site: PbsSite) -> tuple[str, ...]:
    if "exec_vnode" in record and (site.vnodes or "exec_host" not in record):
        return site.hosts(record["exec_vnode"])
    return tuple(map(label, places(record.get("exec_host", ""))))


def _fixed(job_id: str, record: Record) -> str:
    if "[]" in job_id:
        return "it stands for a whole array"
    if "[" in job_id:
        return "PBS cannot alter an array subjob"
    if "Resource_List.min_walltime" in record:
        return "it is a shrink-to-fit job, whose walltime PBS chooses"
    return ""


@lru_cache(maxsize=1 << 16)
def _uid(user: str) -> int | None:
    try:
        return pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        return None
