"""Narrows the queue to one hook's partitions, where a site divides them among several."""

import dataclasses
from collections.abc import Collection

from msgspec.structs import replace

from lastlap.core.jobs import Job
from lastlap.plugin.scheduler import Snapshot

_DIVIDED = "some of its parts are in partitions that this hook does not serve"


def share_of(snapshot: Snapshot, partitions: Collection[str]) -> Snapshot:
    """With no partitions named, the whole queue.

    A job that waits in several goes by the first, so that it has only one hook at a time.
    """
    if not partitions:
        return snapshot
    own: list[Job] = []
    others: list[Job] = []
    for job in snapshot.jobs:
        (own if job.partition.partition(",")[0] in partitions else others).append(job)
    divided = {job.leader for job in others if job.leader}
    return dataclasses.replace(
        snapshot,
        jobs=[replace(job, fixed=_DIVIDED) if job.leader in divided else job for job in own],
        markers={j.raw_id: snapshot.markers[j.raw_id] for j in own if j.raw_id in snapshot.markers},
        waiting_elsewhere=[job for job in others if job.state == "pending"],
    )
