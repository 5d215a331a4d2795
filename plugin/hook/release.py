"""Undoes our shields, steering, lifts and estimates from the markers alone, with no controller."""

from collections.abc import Iterator
from dataclasses import dataclass

from lastlap.core.errors import LastlapError
from lastlap.plugin.policy.reconcile import held, lapsed
from lastlap.plugin.scheduler import Scheduler


@dataclass(frozen=True)
class Released:
    job: str
    hold: str
    #: Why it is still held, if it is.
    error: str = ""


def release_holds(scheduler: Scheduler, expired_by: float | None = None) -> Iterator[Released]:
    """Releases all holds, or those that are harmful or had lapsed by an instant. Limits stay."""
    tried, snapshot = False, scheduler.snapshot()
    for job, marker in held(snapshot):
        harmful = marker.hold == "estimate" and snapshot.estimates_cut
        if expired_by is None or harmful or lapsed(marker, expired_by):
            tried = True
            try:
                scheduler.release(job, marker)
                yield Released(job.id, marker.hold or "")
            except LastlapError as error:
                yield Released(job.id, marker.hold or "", str(error))
    if tried:
        scheduler.flush()
