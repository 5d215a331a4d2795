"""Turns what a job's nodes have said into evidence, leaving out those that have fallen silent."""

from lastlap.core.machine import Machine
from lastlap.daemon.controller.attempts import Attempt
from lastlap.daemon.controller.readings import Readings
from lastlap.forecast.evidence import Abstention, Evidence

#: A node whose newest reading is this much older than the job's newest is silent.
_SILENT_S = 75.0
#: With more of a job's nodes silent than this, its totals are too far short to go by.
_SILENT_SHARE = 0.1


def evidence_of(attempt: Attempt) -> Evidence | Abstention | None:
    """`None` until there is a reading after age zero."""
    silent = silent_parts(attempt)
    heard = [part for part in attempt.parts.values() if part.age_s > 0]
    if not heard:
        return None
    if len(silent) > _SILENT_SHARE * len(heard):
        return Abstention(f"{len(silent)} of its {len(heard)} nodes have stopped reporting")
    heard = [part for part in heard if part not in silent]
    return Evidence(
        app=attempt.app,
        user=attempt.job.user,
        parts=tuple(part.trace() for part in heard),
        silent_nodes=len(silent),
        machine=heard[0].machine or Machine(),
        mica=attempt.mica,
        gpus=attempt.job.gpus,
    )


def silent_parts(attempt: Attempt) -> set[Readings]:
    """The nodes that the job has not left, and that have stopped reporting while others go on."""
    since = heard_at(attempt) - _SILENT_S
    return {
        p for p in attempt.parts.values() if p.age_s > 0 and not p.final and p.heard_at <= since
    }


def heard_at(attempt: Attempt) -> float:
    """When its newest reading was taken."""
    return max((part.heard_at for part in attempt.parts.values()), default=0.0)
