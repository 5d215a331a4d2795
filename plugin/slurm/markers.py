"""Reads jobs together with the markers that we keep in their AdminComment."""

import dataclasses
import time
from collections.abc import Iterable

from msgspec.structs import replace

from lastlap.core.jobs import Job
from lastlap.plugin.markers import read_marker
from lastlap.plugin.scheduler import Marker
from lastlap.plugin.slurm.jobs import Row, read_job

#: How long a waiting job is watched for a priority that backfill has put back.
WATCH_S = 600.0


def read_rows(jobs: list[Job], markers: dict[str, Marker], rows: Iterable[Row]) -> int:
    """Returns how many rows could not be read."""
    unreadable = 0
    for row in rows:
        try:
            job, marker = read_row(row)
        except ValueError:
            unreadable += 1
            continue
        jobs.append(job)
        if marker is not None:
            markers[job.raw_id] = marker
    return unreadable


def read_row(row: Row) -> tuple[Job, Marker | None]:
    job = read_job(row)
    try:
        marker = read_marker(row[-1])
    except ValueError as error:
        return replace(job, fixed=str(error)), None
    if marker is not None and _put_back(job, marker):
        marker = dataclasses.replace(marker, hold="lift", until=None)
    return job, marker


def _put_back(job: Job, marker: Marker) -> bool:
    """Whether a priority that we released is back, as backfill before 26.05.3 can have it."""
    return (
        marker.hold is None
        and 0 < (marker.was or 0) < job.priority == marker.value
        and 0 < (marker.until or 0) - time.time() <= WATCH_S + 1
    )


def has_our_estimate(job: Job, marker: Marker | None) -> bool:
    """Whether the job's TimeMin is the one that we wrote."""
    return bool(marker and marker.hold == "estimate" and job.estimate_s == 60 * (marker.value or 0))
