"""How a job and the decisions on it read to its owner."""

import time

from lastlap.cli.common.formatting import span
from lastlap.core.decisions import NOTES
from lastlap.core.wire.owner import OwnDecision, OwnJob

#: What was done, and what would have been in `observe` mode.
_DONE = {
    "extend": ("limit raised to {}", "limit would have been raised to {}"),
    "return": ("limit set back to {}", "limit would have been set back to {}"),
    "end": ("extra time taken back", "extra time would have been taken back"),
    "restore": ("limit reset to {}", "limit would have been reset to {}"),
    "cancel": ("ended", "would have been ended"),
    "refuse": ("no extra time", "no extra time"),
    "leave": ("no need for more", "no need for more"),
    "exempt": ("left alone", "left alone"),
}


def time_of_day(in_s: float) -> str:
    """With the weekday unless it is today, and the date if it is a week away."""
    now, then = time.localtime(), time.localtime(time.time() + in_s)
    form = "%H:%M" if then[:3] == now[:3] else "%a %H:%M" if in_s < 6 * 86400 else "%b %d %H:%M"
    return time.strftime(form, then)


def plan_for(job: OwnJob) -> str | None:
    """What lastlap will do, in a few words."""
    if job.state != "running":
        return None
    if job.open_request_s:
        return f"seek {span(job.open_request_s)} more"
    if job.next_action is None:
        return "do nothing" if job.remaining_s is not None or job.doubt else None
    if job.observed:
        return "only watch"
    return {"extend": "add time", "refuse": "add no time"}.get(job.next_action, "do nothing")


def outcome_of(decision: OwnDecision) -> str:
    if decision.waiting:
        return "no extra time yet"
    done, would = _DONE.get(decision.action, (decision.action, f"would {decision.action}"))
    words = (would if decision.observed else done).format(span(decision.after_s))
    if decision.applied or decision.observed or decision.action in NOTES:
        return words
    return f"{'not confirmed yet' if decision.pending else 'failed'}: {words}"
