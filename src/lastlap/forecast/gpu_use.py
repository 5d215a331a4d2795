"""Tells whether a job's GPUs work, have hung or are left idle."""

import numpy as np

from lastlap.core import channels as ch
from lastlap.core.gpus import GpuState, GpuUse
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.trace import Trace

#: No shorter pause means anything.
SHORTEST_PAUSE_S = 15.0
#: GPUs have hung, or are idle, after this share of the job's age or this time, whichever is less.
_HUNG_SHARE, _HUNG_S = 0.1, 900.0
_IDLE_SHARE, _IDLE_S = 1 / 3, 3600.0
#: Loading data and writing a checkpoint move more bytes in a second than this. Logging does not.
_BULK_RATE = 1e5
#: Progress and traffic may be seen this long after they happened.
_SEEN_LATE_S = 60.0
#: A node whose newest reading is this much older than the job's has been left.
_LEFT_S = 75.0
#: Utilisation and power are given for this last share of the job's age.
_LATELY = 0.05


def gpu_use(evidence: Evidence, printing: bool = True) -> GpuUse | None:
    """`None` for a job that was given no GPU and uses none. `printing`: its progress is trusted."""
    trace = evidence.whole
    used = _newest(trace, ch.GPUS)
    if not (evidence.gpus or used):
        return None
    state, for_s = _state(evidence, printing)
    since_s = trace.ages_s[-1] - max(_LATELY * trace.ages_s[-1], SHORTEST_PAUSE_S)
    first = max(int(np.searchsorted(trace.ages_s, since_s, side="right")) - 1, 0)
    busy_ms = _rate(trace, ch.GPU_CLOCK, first)
    return GpuUse(
        state=state,
        for_s=for_s,
        allocated=evidence.gpus,
        used=None if used is None else int(min(used, 1 << 20)),
        busy=None if busy_ms is None else min(busy_ms / 1000 / (used or 1), 1.0),
        watts=_rate(trace, ch.GPU_JOULES, first) if used else None,
        memory_bytes=_newest(trace, ch.GPU_MEMORY_BYTES),
    )


def is_at_work(evidence: Evidence) -> bool:
    """One of its GPUs has just done more than wait."""
    pause_s = _pause_s(evidence, ch.GPU_WORKED_S)
    return pause_s is not None and pause_s < _hung_after_s(evidence.whole)


def _state(evidence: Evidence, printing: bool) -> tuple[GpuState, float]:
    trace = evidence.whole
    age_s = float(trace.ages_s[-1])
    unused_s, workless_s = (_pause_s(evidence, name) for name in ch.GPU_AGES)
    idle_after_s = max(SHORTEST_PAUSE_S, min(_IDLE_SHARE * age_s, _IDLE_S))
    if evidence.gpus and unused_s is not None and unused_s >= idle_after_s:
        return "idle", unused_s
    if unused_s is None or workless_s is None:
        return "unknown", 0.0
    hung_after_s = _hung_after_s(trace)
    waits = unused_s == 0 and workless_s >= hung_after_s
    # A job that went on advancing long after its GPUs began to wait simply draws little power.
    lately_s = age_s - hung_after_s
    since_s = {lately_s, min(age_s - workless_s + hung_after_s + _SEEN_LATE_S, lately_s)}
    if waits and not any(_advances(trace, each, printing) for each in since_s):
        return "hung", workless_s
    return "working", 0.0


def _hung_after_s(trace: Trace) -> float:
    return max(SHORTEST_PAUSE_S, min(_HUNG_SHARE * float(trace.ages_s[-1]), _HUNG_S))


def _pause_s(evidence: Evidence, channel: str) -> float | None:
    """The time since the age in that channel, on the node where it is least."""
    newest_s, pauses_s = evidence.whole.ages_s[-1], []
    for part in filter(len, evidence.parts):
        if (then_s := _newest(part, channel)) is None:
            return None
        now_s = part.ages_s[-1] if newest_s - part.ages_s[-1] < _LEFT_S else newest_s
        pauses_s.append(round(max(float(now_s - then_s), 0.0), 2))
    return min(pauses_s, default=None)


def _advances(trace: Trace, since_s: float, printing: bool) -> bool:
    """Its progress has moved since then, or a rank loads or saves while the others wait."""
    moved_s = (_newest(trace, name) or 0.0 for name in (ch.PROGRESS_MOVED_S, ch.EPOCHS_MOVED_S))
    if printing and max(moved_s) > since_s:
        return True
    first = int(np.searchsorted(trace.ages_s, since_s))
    return any((_rate(trace, name, first) or 0.0) > _BULK_RATE for name in ch.TRAFFIC)


def _rate(trace: Trace, channel: str, first: int) -> float | None:
    """From that reading to the newest."""
    column, span_s = trace.column(channel), trace.ages_s[-1] - trace.ages_s[first]
    rise = column[-1] - column[first]
    return max(float(rise / span_s), 0.0) if span_s > 0 and np.isfinite(rise) else None


def _newest(trace: Trace, channel: str) -> float | None:
    value = float(trace.column(channel)[-1])
    return value if np.isfinite(value) else None
