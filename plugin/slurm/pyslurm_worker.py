"""The process that holds pyslurm: one answer for each request, until its input closes."""

import os
import sys
from functools import cache
from typing import Any

from lastlap.core.users import user_name
from lastlap.core.wire.stream import Receiver, send

_REQUEST_BYTES = 1 << 20
_user = cache(user_name)
_NAMES = {
    "TimeLimit": "time_limit",
    "TimeMin": "time_limit_min",
    "Priority": "priority",
    "AdminComment": "admin_comment",
}


def serve() -> None:
    # The library may print, so the answers get a descriptor of their own.
    answers = os.dup(1)
    os.dup2(2, 1)
    for request in Receiver(sys.stdin.fileno(), _REQUEST_BYTES):
        try:
            answer = {"result": _result(*request)}
        except Exception as error:
            answer = {"error": str(error) or repr(error)}
        send(answers, answer)


def _result(verb: str, raw_id: str | None = None, changes: dict[str, Any] | None = None) -> Any:
    import pyslurm

    if verb == "version":
        return [int(part) for part in pyslurm.__version__.split(".")[:2]]
    if raw_id is None:
        return [_row(job) for job in pyslurm.Jobs.load().values()]
    if verb == "rows":
        job = pyslurm.Job.load(int(raw_id))
        # Asked for an array's last task, the library returns whichever task Slurm lists first.
        return [_row(job)] if job.id == int(raw_id) else _result("rows")
    if verb == "requeue":
        return pyslurm.Job(int(raw_id)).requeue()
    settings = {_NAMES[key]: value for key, value in (changes or {}).items()}
    return pyslurm.Job(int(raw_id)).modify(pyslurm.JobSubmitDescription(**settings))


def _row(job: Any) -> list[str]:
    """In the order and form of `jobs.FIELDS`; empty, and so unreadable, if the library fails."""
    try:
        nodes = job.num_nodes or 1
        # The library's own total fails for memory that was asked for by the node.
        memory = (job.memory_per_cpu or 0) * job.cpus or (job.memory_per_node or 0) * nodes
        task = job.array_tasks_waiting or (_task(job) if job.array_id else None)
        limit = job.time_limit if isinstance(job.time_limit, int) else "UNLIMITED"
        values = (
            *(job.id, job.array_id, task, job.heterogeneous_id, job.heterogeneous_offset or 0),
            *(job.submit_time, job.start_time, job.end_time),
            "{}:{:02}".format(*divmod(max(job.run_time or 0, 0), 60)),
            *(job.allocated_nodes, job.scheduled_nodes, job.priority or 0),
            *(job.state, job.state_reason, _user(job.user_id or 0), job.user_id or 0),
            *(job.account, job.partition, job.qos, job.reservation, limit, job.cpus, nodes),
            # A cluster that has generic resources is listed by squeue.
            *(None, f"mem={memory}M", None, None, None, None),
            *(job.resource_sharing, None, "Yes" if job.is_cronjob else "No"),
            *(job.time_limit_min, job.deadline),
            *(job.requeue_count, int(job.is_requeueable), int(job.is_batch_job)),
            *(job.constraints or None, job.required_nodes, job.licenses or None),
            *(job.nice or 0, job.name, job.comment, job.admin_comment),
        )
    except (ValueError, TypeError, OverflowError):
        return []
    return ["" if value is None else str(value) for value in values]


def _task(job: Any) -> int:
    """The library reads task 0 as no task."""
    return int(job.array_task_id or 0)


if __name__ == "__main__":
    serve()
