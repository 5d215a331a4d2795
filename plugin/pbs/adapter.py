"""PBS behind the scheduler interface."""

import dataclasses
import logging
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from lastlap.core.config import Config
from lastlap.core.errors import LastlapError, UnreachableError
from lastlap.core.jobs import Job
from lastlap.core.schedulers import SCHEDULERS
from lastlap.plugin.markers import with_marker, with_notice
from lastlap.plugin.pbs import checks, markers, targets
from lastlap.plugin.pbs.commands import PbsCommands, pbs_programs
from lastlap.plugin.pbs.formats import Record
from lastlap.plugin.pbs.reader import ListedJob, QueueReader, listed_job
from lastlap.plugin.pbs.site import PbsSite
from lastlap.plugin.scheduler import (
    Ability,
    Marker,
    RejectedError,
    Scheduler,
    Snapshot,
    require_unchanged,
)
from lastlap.plugin.subprocesses import Subprocesses

log = logging.getLogger(__name__)

_NOTICE_S = 5.0
#: How long the file of targets outlives a hook that has died, at the least.
_TARGETS_LIFE_S = 60.0


class _Fresh(NamedTuple):
    """A job as read just before a change."""

    job: Job
    record: Record
    marker: Marker | None


class Pbs(Scheduler):
    """Seven bulk queries a cycle, and for each change one more to check the job first."""

    def __init__(
        self,
        config: Config,
        programs: Subprocesses | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._config = config
        self._clock = clock
        self._programs = programs or pbs_programs(config.hook.timeout, os.environ)
        self._commands = PbsCommands(self._programs)
        self._reader = QueueReader(self._commands, clock)
        self._site = PbsSite()
        self._running: list[Job] = []
        #: For each running job that has a tag, its entry in a list of targets.
        self._tags: dict[str, str] = {}
        #: When each shield lapses.
        self._shields: dict[str, float] = {}
        self._wants_cycle = False

    @property
    def calls(self) -> int:  # type: ignore[override]
        return self._programs.calls

    def snapshot(self) -> Snapshot:
        site = self._commands.site()
        listed, unreadable = self._reader.queue(site)
        if site.gaps and site.gaps != self._site.gaps:
            log.warning("no job will be extended: cannot read %s", " or ".join(site.gaps))
        self._site = site
        if problem := checks.hidden_jobs(site, {each.job.user for each in listed}):
            raise UnreachableError(problem)
        return Snapshot(
            jobs=[each.job for each in listed],
            unreadable=unreadable,
            markers=self._note_jobs(listed),
            reservations=None if site.gaps else site.reservations,
            partitions=site.partitions(),
            nodes=site.nodes,
            unit_s=SCHEDULERS["pbs"].unit_s,
            late_s=site.late_s(),
            notice_s=_NOTICE_S,
            plan_error_s=site.plan_error_s(),
            reading_confirms=False,
            abilities=frozenset(name for name, lack in checks.lacks(site).items() if not lack),
        )

    def features(self) -> Mapping[str, str]:
        site = self._commands.site()
        if not site.server:
            raise UnreachableError(f"cannot read {site.gaps[0]}")
        features = {"version": site.server.get("pbs_version", "unknown")}
        for name, lack in (*checks.problems(site).items(), *checks.lacks(site).items()):
            features[name] = f"no: {lack}" if lack else "yes"
        return features

    def set_limit(self, job: Job, limit_s: float, marker: Marker) -> None:
        if limit_s < 1 or limit_s % 1:
            raise RejectedError(f"PBS counts limits in whole seconds, and {limit_s:g}s is not")
        # It is sent even if the job shows it already: only qalter's exit status proves it in force.
        fresh = self._reread(job, also_s=limit_s)
        resources = {"walltime": f"{limit_s:.0f}"}
        held = fresh.marker or Marker()
        marker = dataclasses.replace(marker, hold=held.hold, until=held.until, value=held.value)
        if _our_estimate(fresh) and (fresh.job.estimate_s or 0) > limit_s:
            # PBS refuses a walltime below the soft one.
            resources["soft_walltime"] = ""
        self._alter(fresh, resources, marker if marker.limit_s or marker.hold else None)

    def estimate(self, job: Job, runtime_s: float, marker: Marker) -> None:
        self._require("estimate")
        fresh = self._reread(job)
        # Zero is accepted by the server, and then kills the scheduler at every start.
        if not 1 <= runtime_s <= (fresh.job.limit_s or 0):
            raise RejectedError("soft_walltime must lie between one second and the walltime")
        if fresh.job.estimate_s is not None and not _our_estimate(fresh):
            raise RejectedError("someone else has set its soft_walltime")
        if fresh.marker and fresh.marker.hold not in (None, "estimate"):
            raise RejectedError(f"it has a {fresh.marker.hold} already")
        marker = dataclasses.replace(marker, hold="estimate", value=math.ceil(runtime_s))
        self._hold(fresh, {"soft_walltime": str(marker.value)}, marker)

    def steer(self, job: Job, victims: Sequence[Job], marker: Marker) -> None:
        self._require("steer")
        if untagged := [victim.id for victim in victims if victim.id not in self._tags]:
            raise RejectedError(f"job {untagged[0]} has no tag to name it by")
        if len(victims) > targets.MOST_TARGETS:
            raise RejectedError(f"a list names at most {targets.MOST_TARGETS} jobs")
        fresh = self._reread(job)
        hold = fresh.marker and fresh.marker.hold
        if fresh.job.state != "pending" or hold not in (None, "steer"):
            raise RejectedError("only a waiting job with no other hold can be steered")
        if markers.is_narrowed(fresh.record, self._site) and hold is None:
            raise RejectedError("someone else has set its preempt_targets")
        entries = ",".join(dict.fromkeys(self._tags[victim.id] for victim in victims)) or "NONE"
        marker = dataclasses.replace(marker, hold="steer", value=markers.fingerprint(entries))
        self._hold(fresh, {"preempt_targets": entries}, marker)

    def shield(self, job: Job, marker: Marker) -> None:
        self._require("shield")
        peers = (e for e in self._running if e.partition == job.partition and e.id != job.id)
        if untagged := [each.id for each in peers if each.id not in self._tags]:
            raise RejectedError(f"job {untagged[0]} has no tag, so it would be spared as well")
        if len(self._targets([*self._shields, job.id])) > targets.MOST_TARGETS:
            raise RejectedError(f"a list names at most {targets.MOST_TARGETS} jobs")
        fresh = self._reread(job)
        if fresh.job.state != "running":
            raise RejectedError("only a running job can be shielded")
        # An estimate of ours stays under the shield, and is released with it.
        value = round(fresh.job.estimate_s or 0) if _our_estimate(fresh) else None
        marker = dataclasses.replace(marker, hold="shield", value=value)
        self._commands.alter(job.id, {}, with_marker(_comment(fresh), marker))
        self._shields[job.id] = marker.until or 0.0

    def release(self, job: Job, marker: Marker) -> None:
        fresh = self._reread(job)
        held = fresh.marker
        if held is None or held.hold is None:
            return
        resources = {"soft_walltime": ""} if _our_estimate(fresh) else {}
        if held.hold == "steer":
            # PBS refuses to unset a list, so it gives way to one that leaves nobody out.
            if not (everyone := targets.whole_queues(self._site.open_queues())):
                raise RejectedError("the queues could not be read")
            resources["preempt_targets"] = ",".join(everyone)
        if fresh.job.state == "pending":
            resources[markers.HOLD] = ""
        rest = Marker(requested_s=held.requested_s, limit_s=held.limit_s)
        self._alter(fresh, resources, rest if held.limit_s else None)
        self._shields.pop(job.id, None)

    def leave_notice(self, job: Job, text: str) -> None:
        self._commands.alter(job.id, {}, with_notice(_comment(self._reread(job)), text))

    def flush(self) -> None:
        try:
            self._publish()
        except LastlapError as error:
            log.warning("shields are not in force: %s", error)
        try:
            if self._wants_cycle:
                self._commands.ask_for_cycle()
            self._wants_cycle = False
        except LastlapError as error:
            log.warning("cannot ask for a scheduling cycle: %s", error)

    def _note_jobs(self, listed: Sequence[ListedJob]) -> dict[str, Marker]:
        """Notes the tags and shields, and returns the markers."""
        running = [each for each in listed if each.job.state == "running"]
        self._running = [each.job for each in running]
        self._tags = {each.job.id: each.target for each in running if each.target}
        self._shields = {
            each.job.id: each.marker.until or 0.0
            for each in running
            if each.marker and each.marker.hold == "shield"
        }
        shielding = any(until > self._clock() for until in self._shields.values())
        found = {}
        for each in listed:
            if marker := each.marker:
                if marker.hold == "steer" and each.spares and not shielding:
                    # Nobody is left to spare, so the list has lapsed early.
                    marker = dataclasses.replace(marker, until=0.0)
                found[each.job.raw_id] = marker
        return found

    def _targets(self, shielded: Sequence[str]) -> list[str]:
        return targets.targets(self._running, self._tags, shielded, self._site.open_queues())

    def _publish(self) -> None:
        if checks.lacks(self._site)["shield"]:
            return
        folder, now = Path(self._site.server[markers.FOLDER]), self._clock()
        shields = {job_id: until for job_id, until in self._shields.items() if until > now}
        entries = self._targets(list(shields)) if shields else []
        if not shields or len(entries) > targets.MOST_TARGETS:
            targets.remove_targets(folder)
            return
        expires = now + max(_TARGETS_LIFE_S, 3 * self._config.hook.cycle)
        targets.write_targets(folder, self._site.express(), entries, expires, max(shields.values()))

    def _require(self, ability: Ability) -> None:
        if not self._site.server:
            self.snapshot()
        if lack := checks.lacks(self._site)[ability]:
            raise RejectedError(f"no {ability} is possible: {lack}")

    def _reread(self, job: Job, also_s: float | None = None) -> _Fresh:
        """The job as it is now, provided that the decision still applies to it."""
        try:
            listing = self._commands.job(job.id)
            record = listing.records[job.id]
            listed = listed_job(job.id, record, listing.timestamp or self._clock(), self._site)
        except (LastlapError, KeyError, ValueError, OverflowError) as error:
            # A limit that is being sent again may be in force from the first try, or may not.
            unsure = also_s is not None and also_s == job.limit_s
            unreached = isinstance(error, UnreachableError)
            kind = UnreachableError if unsure and unreached else RejectedError
            raise kind(f"the job could not be read again: {error}") from None
        require_unchanged(job, listed.job, also_s)
        return _Fresh(listed.job, record, listed.marker)

    def _hold(self, fresh: _Fresh, resources: dict[str, str], marker: Marker) -> None:
        if fresh.job.state != "pending":
            self._alter(fresh, resources, marker)
            return
        self._wants_cycle = True
        # qalter takes all that follows `preempt_targets=` as its value, so each has its own -l.
        self._commands.alter(
            fresh.job.id, {markers.HOLD: markers.hold_value(marker), **resources}, None
        )

    def _alter(self, fresh: _Fresh, resources: Mapping[str, str], marker: Marker | None) -> None:
        before = _comment(fresh)
        comment = with_marker(before, marker)
        # No qalter starts a scheduling cycle, and an idle server waits ten minutes for the next.
        self._wants_cycle = True
        self._commands.alter(fresh.job.id, resources, None if comment == before else comment)


def _comment(fresh: _Fresh) -> str:
    # qalter stores the closing quote as a space.
    return fresh.record.get("comment", "").rstrip(" ")


def _our_estimate(fresh: _Fresh) -> bool:
    marker = fresh.marker
    return (
        marker is not None
        and marker.hold in ("estimate", "shield")
        and marker.value is not None
        and marker.value == fresh.job.estimate_s
    )
