"""How `history import` hands ended jobs to the controller. It takes the admin key."""

from typing import Annotated

from msgspec import Meta

from lastlap.core.jobs import Job
from lastlap.core.wire.codec import Message

MAX_IMPORTED_JOBS = 2000


class ImportJobs(Message, frozen=True):
    """Attempts that started and ended. Sending one again changes nothing."""

    jobs: Annotated[tuple[Job, ...], Meta(max_length=MAX_IMPORTED_JOBS)]


class Imported(Message, frozen=True):
    """How many of them were new, and how many were not."""

    added: int
    known: int
