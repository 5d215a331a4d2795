"""Undoes our shields, steering, lifts and estimates from the markers alone, with no controller."""

from collections.abc import Iterator
from dataclasses import dataclass

from lastlap.core.errors import LastlapError
from lastlap.plugin.policy.upkeep import held, lapsed
from lastlap.plugin.scheduler import Scheduler


@dataclass(frozen=True)
class Released:
    job: str
    hold: str
    #: Why it is still held, if it is.
    error: str = ""


def release_holds(scheduler: Scheduler, expired_by: float | None = None) -> Iterator[Released]:
    """Releases all holds, or those that had lapsed by an instant. Limits stay as they are."""
    tried = False
    for job, marker in held(scheduler.snapshot()):
        if expired_by is None or lapsed(marker, expired_by):
            tried = True
            try:
                scheduler.release(job, marker)
                yield Released(job.id, marker.hold or "")
            except LastlapError as error:
                yield Released(job.id, marker.hold or "", str(error))
    if tried:
        scheduler.flush()
