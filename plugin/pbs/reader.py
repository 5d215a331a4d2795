"""Reads the queue into jobs and markers, parsing again only the jobs that have changed."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from lastlap.core.errors import FormatError
from lastlap.core.jobs import Job
from lastlap.plugin.pbs import markers
from lastlap.plugin.pbs.commands import PbsCommands
from lastlap.plugin.pbs.fields import is_true
from lastlap.plugin.pbs.finished import FinishedJobs
from lastlap.plugin.pbs.formats import Record
from lastlap.plugin.pbs.jobs import aged, can_age, read_job
from lastlap.plugin.pbs.site import PbsSite
from lastlap.plugin.scheduler import Marker


class ListedJob(Struct, frozen=True, gc=False):
    """A job, and what we have left on it."""

    job: Job
    marker: Marker | None
    #: Its entry in a list of targets, if it runs and has a tag.
    target: str | None
    #: It was given its list at submission, only for the sake of shields.
    spares: bool


def listed_job(job_id: str, record: Record, now: float, site: PbsSite) -> ListedJob:
    """Raises ValueError or OverflowError if a field makes no sense."""
    job, marker = read_job(job_id, record, now, site), None
    try:
        marker = markers.marker_of(job, record)
    except ValueError as error:
        job = replace(job, fixed=str(error))
    else:
        if markers.is_narrowed(record, site) and (marker is None or marker.hold != "steer"):
            job = replace(job, particular=True)
    target = markers.target(record) if job.state == "running" else None
    # The hook need then not copy each job in each cycle. It still corrects those that it changed.
    job = replace(job, requested_s=job.limit_s)
    return ListedJob(job, marker, target, markers.spares(record))


class QueueReader:
    """Gives the same answer as a new one would, but for the jobs that it has seen end."""

    def __init__(self, commands: PbsCommands, clock: Callable[[], float]) -> None:
        self._commands = commands
        self._clock = clock
        self._finished = FinishedJobs(commands)
        #: The last listing's jobs, their digests, and the site that they were read against.
        self._listed: dict[str, ListedJob] = {}
        self._digests: dict[str, int] = {}
        self._site = PbsSite()

    def queue(self, site: PbsSite) -> tuple[list[ListedJob], int]:
        """The jobs, those that have just ended included, and how many more are unreadable."""
        known = self._still_known(site)
        listing = self._commands.queue(known)
        records, digests, unreadable = listing.records, listing.digests, listing.unreadable
        if is_true(site.server.get("job_history_enable")):
            ended, missed = self._finished.recent(records, self._clock())
            records, unreadable = ended | records, unreadable + missed
        now, before = listing.timestamp or self._clock(), self._listed
        listed, kept = {}, {}
        for job_id, record in records.items():
            digest = digests.get(job_id)
            try:
                if digest is not None and digest == known.get(job_id):
                    each = before[job_id]
                    if (job := aged(each.job, record, now)) is not each.job:
                        each = ListedJob(job, each.marker, each.target, each.spares)
                else:
                    each = listed_job(job_id, record, now, site)
                    if not can_age(each.job, record):
                        digest = None
            except (ValueError, OverflowError):
                continue
            listed[job_id] = each
            if digest is not None:
                kept[job_id] = digest
        self._listed, self._digests, self._site = listed, kept, site
        if not listed and (records or listing.unreadable):
            raise FormatError("none of the jobs that PBS lists can be read")
        return list(listed.values()), unreadable + len(records) - len(listed)

    def _still_known(self, site: PbsSite) -> dict[str, int]:
        """The digests of the jobs on which no change to the site bears."""
        before = self._site
        if site.host_of != before.host_of or site.open_queues() != before.open_queues():
            return {}
        queues = (site.stopped ^ before.stopped) | (site.reserved_queues ^ before.reserved_queues)
        if not queues:
            return self._digests
        return {
            job_id: digest
            for job_id, digest in self._digests.items()
            if self._listed[job_id].job.partition not in queues
        }
