"""Gathers the readings of a job's nodes, and tells which nodes have stopped reporting."""

from lastlap.core import channels as ch
from lastlap.core.checkpoints import Checkpoints, of_whole_job
from lastlap.core.machine import Machine
from lastlap.daemon.controller.ingest.readings import NodeReadings
from lastlap.daemon.controller.jobs.attempts import Attempt
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.gpu_use import SHORTEST_PAUSE_S
from lastlap.forecast.trace import Trace, summed

#: A node whose newest reading is this much older than the job's newest is silent.
_SILENT_S = 75.0
#: With more of a job's nodes silent than this, its totals are too far short to go by.
_SILENT_SHARE = 0.1


def evidence_of(attempt: Attempt) -> Evidence | Abstention | None:
    """`None` until there is a reading after age zero."""
    silent = silent_nodes(attempt)
    heard = [readings for readings in attempt.node_readings.values() if readings.age_s > 0]
    if not heard:
        return None
    if len(silent) > _SILENT_SHARE * len(heard):
        return Abstention(f"{len(silent)} of its {len(heard)} nodes have stopped reporting")
    heard = [readings for readings in heard if readings not in silent]
    return Evidence(
        app=attempt.app,
        user=attempt.job.user,
        parts=tuple(readings.trace() for readings in heard),
        silent_nodes=len(silent),
        machine=heard[0].machine or Machine(),
        mica=attempt.mica,
        gpus=attempt.job.gpus,
        belief=attempt.belief,
        unread_by=attempt.unread_by,
    )


def silent_nodes(attempt: Attempt) -> set[NodeReadings]:
    """The nodes that the job has not left, and that have stopped reporting while others go on."""
    since = heard_at(attempt) - _SILENT_S
    present = (r for r in attempt.node_readings.values() if r.age_s > 0 and not r.final)
    return {readings for readings in present if readings.heard_at <= since}


def checkpoints_of(attempt: Attempt) -> Checkpoints | None:
    """A step that has ended says nothing of the next, and a silent node may be writing."""
    nodes = attempt.node_readings.values()
    found = [each.checkpoints for each in nodes if each.checkpoints and not each.final]
    return of_whole_job(found) if found and not silent_nodes(attempt) else None


def gpus_pause(attempt: Attempt) -> bool:
    """A cheap sign that a forecast may find its GPUs hung or idle."""
    present = [readings for readings in attempt.node_readings.values() if not readings.final]
    if not (attempt.job.gpus or any(each.newest_value(ch.GPUS) > 0 for each in present)):
        return False
    return bool(present) and all(
        any(each.age_s - each.newest_value(name) >= SHORTEST_PAUSE_S for name in ch.GPU_AGES)
        for each in present
    )


def heard_at(attempt: Attempt) -> float:
    """When its newest reading was taken."""
    return max((readings.heard_at for readings in attempt.node_readings.values()), default=0.0)


def whole_trace(attempt: Attempt) -> Trace | None:
    traces = [readings.trace() for readings in attempt.node_readings.values() if readings.age_s > 0]
    return summed(traces) if traces else None
