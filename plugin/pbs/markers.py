"""Keeps our markers on PBS jobs, and knows the resources that `deploy/pbs/install.sh` defines.

The scheduler rewrites the comment of a waiting job, and no resource of ours can be changed on a
running one. So a hold on a waiting job is kept in a resource, and all else in the comment:

    Resource_List.lastlap_hold = v1:HOLD:UNTIL:VALUE
"""

import dataclasses
import re
import zlib

from lastlap.core.decisions import Action
from lastlap.core.jobs import Job
from lastlap.plugin.markers import read_marker
from lastlap.plugin.pbs.formats import Record
from lastlap.plugin.pbs.site import PbsSite
from lastlap.plugin.pbs.targets import whole_queues
from lastlap.plugin.scheduler import Marker

HOLD = "lastlap_hold"
#: Names a job in `preempt_targets`. PBS's submission hook sets it.
TAG = "lastlap_tag"
#: Where the server's hooks look for our files.
FOLDER = "resources_available.lastlap_folder"
TARGETS = "Resource_List.preempt_targets"

_HOLD = re.compile(r"v1:(estimate|steer|spare):([0-9]{1,11}):([0-9]{1,11})")
_UNMARKED = Marker()
_TAG = re.compile(r"\w{1,40}")


def hold_value(marker: Marker) -> str:
    return f"v1:{marker.hold}:{marker.until or 0:.0f}:{marker.value}"


def fingerprint(targets: str) -> int:
    """Tells a list of ours from one that someone has put in its place."""
    return zlib.crc32(targets.encode(errors="replace"))


def target(record: Record) -> str | None:
    """The entry that names this job in `preempt_targets`."""
    tag = record.get(f"Resource_List.{TAG}", "")
    return f"Resource_List.{TAG}={tag}" if _TAG.fullmatch(tag) else None


def spares(record: Record) -> bool:
    """Whether its list was given at submission, and is there only for the sake of shields."""
    return record.get(f"Resource_List.{HOLD}", "").startswith("v1:spare:")


def is_narrowed(record: Record, site: PbsSite) -> bool:
    """Whether the job has a list of targets that leaves anybody out."""
    if TARGETS not in record:
        return False
    everyone = set(whole_queues(site.open_queues()))
    return not everyone or not everyone.issubset(record[TARGETS].split(","))


def marker_of(job: Job, record: Record) -> Marker | None:
    """A hold counts only while the value that we set is in place. Raises ValueError on damage."""
    marker = read_marker(record.get("comment", "")) or _UNMARKED
    if job.state != "pending" and (
        marker.hold == "shield" or (marker.hold == "estimate" and marker.value == job.estimate_s)
    ):
        return marker
    hold, until, value = _waiting_hold(job, record) or (None, None, None)
    if hold is None and marker.limit_s is None:
        return None
    return dataclasses.replace(marker, hold=hold, until=until, value=value)


def _waiting_hold(job: Job, record: Record) -> tuple[Action, float, int] | None:
    text = record.get(f"Resource_List.{HOLD}")
    if not text:
        return None
    match = _HOLD.fullmatch(text)
    if match is None:
        raise ValueError("its marker is damaged, or from another release of lastlap")
    until, value = float(match[2]), int(match[3])
    if match[1] == "estimate":
        return ("estimate", until, value) if value == job.estimate_s else None
    # A running job's list cannot be unset, and does nothing unless the job waits again.
    if job.state == "pending" and fingerprint(record.get(TARGETS, "")) == value:
        return "steer", until, value
    return None
