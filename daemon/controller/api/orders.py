"""Takes an administrator's orders. Those for the hook go into the journal, where it finds them."""

import logging

from msgspec.structs import replace

from lastlap.core.decisions import Order
from lastlap.core.durations import format_duration
from lastlap.core.errors import LastlapError
from lastlap.core.wire.admin import (
    AskStatus,
    Ordered,
    PlaceOrder,
    ResetTrust,
    SetPaused,
    Status,
    TrustRestored,
)
from lastlap.daemon.controller.api.cluster import status
from lastlap.daemon.controller.api.jobs import find_job
from lastlap.daemon.controller.jobs.attempts import Attempt
from lastlap.daemon.controller.state import ControllerState
from lastlap.daemon.controller.store import journal_queries

log = logging.getLogger(__name__)


def set_paused(state: ControllerState, request: SetPaused, now: float) -> Status:
    before = status(state, AskStatus(), now)
    if request.paused != before.paused:
        state.journal.set_paused(request.paused, request.by, now)
    return before


def reset_trust(state: ControllerState, request: ResetTrust) -> TrustRestored:
    restored = state.source_scores.reset(request.user, request.app)
    state.db.commit()
    log.warning(
        "%s reset the trust for user %s running %s; trusted again: %s",
        *(request.by, request.user, request.app or "any program", ", ".join(restored) or "nothing"),
    )
    return TrustRestored(restored)


def place_order(state: ControllerState, request: PlaceOrder, now: float) -> Ordered:
    found = find_job(state, request.id)
    job = found.job
    if not isinstance(found, Attempt) or found in state.queue.leaving:
        raise LastlapError(f"job {job.id} has ended")
    if request.action == "extend" and job.state != "running":
        raise LastlapError(f"job {job.id} is {job.state}; only a running job can be extended")
    waiting = state.journal.orders(job.raw_id)
    order = Order(
        attempt=job.attempt, action=request.action, by=request.by, extra_s=request.extra_s
    )
    for other in waiting:
        if order.action == "extend" and order == replace(other, serial=0, by=order.by):
            raise LastlapError(
                f"an order by {other.by} to give job {job.id} {format_duration(order.extra_s)} "
                "more is still waiting for the hook, so this one was not placed"
            )
    earlier = journal_queries.by_raw_id(state.db, [job])[job.raw_id]
    return Ordered(
        id=job.id,
        after=earlier[-1].serial if earlier else 0,
        status=status(state, AskStatus(), now),
        serial=state.journal.order(order).serial,
        ahead=len(waiting),
    )
