"""Puts together what a job's nodes have said, and tells which of them have fallen silent."""

import numpy as np

from lastlap.core import channels as ch
from lastlap.core.machine import Machine
from lastlap.daemon.controller.ingest.readings import NodeReadings
from lastlap.daemon.controller.jobs.attempts import Attempt
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.trace import Trace, summed

#: A node whose newest reading is this much older than the job's newest is silent.
_SILENT_S = 75.0
#: With more of a job's nodes silent than this, its totals are too far short to go by.
_SILENT_SHARE = 0.1
_SPANS = 32
_SHOWN = (ch.TASK_CLOCK, ch.INSTRUCTIONS, ch.READ_BYTES, ch.WRITE_BYTES, ch.RSS_BYTES, ch.PROGRESS)


def evidence_of(attempt: Attempt) -> Evidence | Abstention | None:
    """`None` until there is a reading after age zero."""
    silent = silent_nodes(attempt)
    heard = [part for part in attempt.node_readings.values() if part.age_s > 0]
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


def silent_nodes(attempt: Attempt) -> set[NodeReadings]:
    """The nodes that the job has not left, and that have stopped reporting while others go on."""
    since = heard_at(attempt) - _SILENT_S
    return {
        p
        for p in attempt.node_readings.values()
        if p.age_s > 0 and not p.final and p.heard_at <= since
    }


def heard_at(attempt: Attempt) -> float:
    """When its newest reading was taken."""
    return max((part.heard_at for part in attempt.node_readings.values()), default=0.0)


def whole_trace(attempt: Attempt) -> Trace | None:
    parts = [part.trace() for part in attempt.node_readings.values() if part.age_s > 0]
    return summed(parts) if parts else None


def rates_of(trace: Trace | None) -> dict[str, tuple[float | None, ...]]:
    """The main channels over equal spans of a job's life, for sparklines."""
    if trace is None:
        return {}
    edges_s = np.linspace(trace.ages_s[0], trace.ages_s[-1], _SPANS + 1)
    rates: dict[str, tuple[float | None, ...]] = {}
    for name in _SHOWN:
        column = trace.column(name)
        known = ~np.isnan(column)
        if known.sum() >= 2:
            values = np.interp(edges_s, trace.ages_s[known], column[known])
            shown = values[1:] if name in ch.GAUGES else np.diff(values) / np.diff(edges_s)
            rates[name] = tuple(float(f"{value:.4g}") for value in shown)
    return rates
