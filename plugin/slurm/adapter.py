"""Slurm behind the scheduler interface."""

import contextlib
import dataclasses
import logging
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence

from lastlap.core.config import Config
from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.jobs import Job
from lastlap.core.schedulers import SCHEDULERS
from lastlap.plugin.markers import read_marker, with_marker, with_notice
from lastlap.plugin.scheduler import (
    Ability,
    Charge,
    Marker,
    Partition,
    RejectedError,
    Scheduler,
    Snapshot,
    require_unchanged,
)
from lastlap.plugin.slurm import gres, site
from lastlap.plugin.slurm.accounting import Accounting
from lastlap.plugin.slurm.accounting_listings import read_parents
from lastlap.plugin.slurm.arrays import FoldedTasks
from lastlap.plugin.slurm.commands import Changes, SlurmCommands
from lastlap.plugin.slurm.fields import instant
from lastlap.plugin.slurm.jobs import END, NICE, Row
from lastlap.plugin.slurm.markers import WATCH_S, has_our_estimate, read_row, read_rows
from lastlap.plugin.slurm.partition_share import share_of
from lastlap.plugin.slurm.pyslurm_client import choose_client
from lastlap.plugin.slurm.versions import Series, read_series, series_name, untested
from lastlap.plugin.subprocesses import Subprocesses

log = logging.getLogger(__name__)

#: Slurm looks for jobs past their limit this often; it is fixed when Slurm is built.
_SWEEP_S = 30.0
_NOTICE_S = 5.0
_SETTINGS_LIFE_S = 60.0
#: A large site has tens of thousands of associations, and they seldom change.
_ASSOCIATIONS_LIFE_S = 600.0
_MOST_PRIORITY = 0xFFFFFFFD
#: With these an administrator's shell would filter or reshape what the commands print.
_PREFERENCES = ("SQUEUE_", "SINFO_", "SCANCEL_", "SCONTROL_", "SLURM_CLUSTERS", "SLURM_JSON")
#: Demands that only `scontrol show job` shows. An owner's text can at most add to them.
_UNLISTED_DEMANDS = re.compile(
    r"\b(ExcNodeList=(?!\(null\))|Contiguous=1|Switches=|NtasksPerTRES=)"
)


class Slurm(Scheduler):
    """A few bulk queries a cycle, and for each change one more to check the job first."""

    def __init__(self, config: Config, environment: Mapping[str, str] = os.environ) -> None:
        self._config = config
        plain = {k: v for k, v in environment.items() if not k.startswith(_PREFERENCES)}
        plain |= {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "64"}
        self._programs = Subprocesses(config.hook.timeout, plain)
        self._chosen: SlurmCommands | None = None
        self._known: tuple[float, site.Settings] | None = None
        self._squeue_series: Series | None = None
        self._folded = FoldedTasks(lambda: self._client().waiting_ids())
        self._estimating = False
        #: Until then no call is spent on a marker, which Slurm has just denied us.
        self._operator_until = 0.0
        self._associations: dict[tuple[str, str, str], float] = {}
        self._associations_due = 0.0
        self._accounting = Accounting(self._programs)

    @property
    def calls(self) -> int:  # type: ignore[override]
        return self._programs.calls

    def snapshot(self) -> Snapshot:
        if self._estimating or self._config.backfill.time_min:
            self._known = None
        # The commands may be upgraded under a running hook, and their fields change meaning.
        self._squeue_series = None
        settings = self._settings()
        partitions, qos_max_s = self._limits(settings)
        try:
            reservations = site.read_reservations(self._show("reservation"))
        except LastlapError as error:
            log.warning("no job will be extended: %s", error)
            reservations = None

        began, lacks = time.monotonic(), site.lacks(settings, self._config.backfill.time_min)
        jobs, markers, unreadable = self._queue()
        if self._config.gpus.counted and any(map(gres.may_want_more, jobs)):
            query = ("--all", "--local", "-h", "--states=PENDING", "--Format", gres.PER_GPU_LAYOUT)
            jobs = gres.with_per_gpu_demands(jobs, self._programs.output("squeue", *query))
        self._estimating = any(marker.hold == "estimate" for marker in markers.values())
        # After the jobs, so that the cores of one that has just ended count as free.
        layout = "NodeList:|,StateComplete:|,CPUsState:|,Memory:|,AllocMem:|"
        layout += ",Gres:|,GresUsed:|" if settings.gres else ""
        nodes = self._programs.output("sinfo", "--all", "--local", "-hN", "--Format", layout)
        whole = Snapshot(
            jobs=jobs,
            unreadable=unreadable,
            markers=markers,
            reservations=reservations,
            partitions=partitions,
            qos_max_s=qos_max_s,
            association_max_s=self._associations,
            nodes=site.read_nodes(nodes, settings),
            has_allocations=settings.enforces_limits,
            unit_s=SCHEDULERS["slurm"].unit_s,
            late_s=_SWEEP_S + settings.kill_wait_s,
            notice_s=_NOTICE_S,
            plan_error_s=settings.plan_error_s + time.monotonic() - began,
            abilities=frozenset(name for name, lack in lacks.items() if not lack),
            estimates_overrun=True,
            estimates_cut=not settings.soft_time_min,
            untested=self._untested(),
        )
        return share_of(whole, self._config.slurm.partitions)

    def charges(self, jobs: Sequence[Job]) -> Mapping[str, Sequence[Charge]]:
        try:
            return self._accounting.charges(jobs, self._settings())
        except LastlapError as error:
            log.warning("no job will be extended: %s", error)
            return {}

    def features(self) -> Mapping[str, str]:
        settings = self._settings()
        features = {"version": series_name(settings.version), "client": self._client().name}
        features["tested"] = f"no: {why}" if (why := self._untested()) else "yes"
        for name, lack in site.lacks(settings, self._config.backfill.time_min).items():
            features[name] = f"no: {lack}" if lack else "yes"
        return features

    def set_limit(self, job: Job, limit_s: float, marker: Marker) -> None:
        # To scontrol a limit of zero is no limit at all.
        if limit_s < 60 or limit_s % 60:
            raise RejectedError(f"Slurm counts limits in whole minutes, and {limit_s:g}s is not")
        if limit_s < (job.requested_s or 0):
            raise RejectedError("that is less than its owner asked for")
        fresh, row = self._reread(job, also_s=limit_s)
        if fresh.state != "pending" and limit_s < (fresh.limit_s or 0):
            if limit_s > job.elapsed_s:
                self._require_no_older(job, fresh, row)
            else:
                self._require_overdue(job, fresh, row)
        changes = {"TimeLimit": int(limit_s // 60)}
        if time.monotonic() < self._operator_until:
            self._client().update(fresh, changes)
            return
        try:
            self._update(fresh, row, changes, marker)
        except RejectedError as error:
            if "denied" not in str(error):
                raise
            # An operator may raise a limit but not write AdminComment, and both fail together.
            self._client().update(fresh, changes)
            self._operator_until = time.monotonic() + _SETTINGS_LIFE_S

    def confirm(self, job: Job) -> None:
        try:
            fresh, _ = self._reread(job, fixed_too=True)
            shown = self._show("job", job.raw_id)
            particular = fresh.particular or _UNLISTED_DEMANDS.search(shown)
            # pyslurm gives no figure for a job that wants all of a node's memory.
            known = fresh.memory_mb and not gres.memory_is_unknown(shown)
            sized = known or not self._settings().counts_memory
        except LastlapError as error:
            raise RejectedError(f"no room is made for job {job.id}: {error}") from None
        if particular or not (fresh.eligible and sized):
            raise RejectedError(f"no room is made for job {job.id}: it might not start there")

    def cancel(self, job: Job, marker: Marker) -> None:
        fresh, row = self._reread(job)
        self._require_overdue(job, fresh, row)
        self._client().cancel(self._explained(fresh, row, marker))

    def requeue(self, job: Job, marker: Marker) -> None:
        self._client().requeue(self._explained(*self._reread(job), marker))

    def shield(self, job: Job, marker: Marker) -> None:
        self._require("shield")
        self._prioritise(job, (self._settings().exempt_priority or 0) + 1, marker)

    def lift(self, job: Job, priority: int, marker: Marker) -> None:
        if priority > (self._settings().exempt_priority or _MOST_PRIORITY):
            raise RejectedError("a lift that high would exempt it from preemption")
        self._prioritise(job, priority, marker)

    def estimate(self, job: Job, runtime_s: float, marker: Marker) -> None:
        # Without the option this very change would cut the job's limit, so nothing cached will do.
        self._known = None
        self._require("estimate")
        fresh, row = self._reread(job)
        minutes = int(-(-runtime_s // 60))
        if fresh.state != "pending" or not 0 < minutes * 60 < (fresh.limit_s or 0):
            raise RejectedError("TimeMin is for a waiting job, and must lie below its limit")
        if fresh.estimate_s and not has_our_estimate(fresh, read_marker(row[-1])):
            raise RejectedError("its owner has set a TimeMin")
        self._update(fresh, row, {"TimeMin": minutes}, dataclasses.replace(marker, value=minutes))

    def release(self, job: Job, marker: Marker) -> None:
        fresh, row = self._reread(job)
        held = read_row(row)[1]
        if held is None or held.hold is None:
            return
        changes: dict[str, int] = {}
        rest = Marker(requested_s=held.requested_s, limit_s=held.limit_s)
        if held.hold == "estimate":
            if has_our_estimate(fresh, held):
                changes["TimeMin"] = 0
        # Backfill may have put the old priority back, which then still counts as set by hand.
        elif held.was and fresh.priority in (held.value, held.was):
            # A priority that was set by hand stops ageing, unless Slurm is told to work it out.
            if self._settings().priorities == "basic":
                changes["Priority"] = held.was
            else:
                self._client().recalculate_priority(fresh)
            if fresh.state == "pending" and self._settings().backfill_continues:
                until = time.time() + WATCH_S
                rest = dataclasses.replace(rest, was=held.was, value=held.value, until=until)
        self._update(fresh, row, changes, None if rest == Marker() else rest)

    def leave_notice(self, job: Job, text: str) -> None:
        fresh, row = self._reread(job)
        self._client().update(fresh, {"AdminComment": with_notice(_admin_comment(row), text)})

    def close(self) -> None:
        if self._chosen is not None:
            self._chosen.close()

    def _queue(self) -> tuple[list[Job], dict[str, Marker], int]:
        """The jobs, their markers, and how many more could not be read."""
        jobs: list[Job] = []
        markers: dict[str, Marker] = {}
        unreadable = read_rows(jobs, markers, self._rows())
        if unreadable and not jobs:
            raise FormatError(f"none of the {unreadable} jobs that Slurm lists can be read")
        now = time.monotonic()
        folded = self._folded.missing_from(jobs, now)
        unreadable += read_rows(jobs, markers, self._client().rows_of(self._field_series(), folded))
        self._folded.remember(jobs, now)
        return jobs, markers, unreadable

    def _rows(self, raw_id: str | None = None) -> Iterable[Row]:
        # pyslurm hides most ways of asking for a generic resource.
        client = SlurmCommands(self._programs) if self._settings().gres else self._client()
        return client.rows(self._field_series(), raw_id)

    def _field_series(self) -> Series:
        """The series whose fields squeue knows: slurmctld's, unless squeue says it is older."""
        return min(self._settings().version, self._series())

    def _series(self) -> Series:
        if self._squeue_series is None:
            self._squeue_series = read_series(self._programs.output("squeue", "--version"))
        return self._squeue_series

    def _untested(self) -> str:
        newest = max(self._settings().version, self._series())
        return untested(newest, self._config.slurm.confirmed_version)

    def _show(self, *what: str) -> str:
        return self._programs.output("scontrol", "--all", "--oneliner", "show", *what)

    def _settings(self) -> site.Settings:
        if self._known is None or time.monotonic() - self._known[0] > _SETTINGS_LIFE_S:
            text = self._programs.output("scontrol", "show", "config")
            self._known = (time.monotonic(), site.read_settings(text))
        return self._known[1]

    def _limits(self, settings: site.Settings) -> tuple[dict[str, Partition], dict[str, float]]:
        """Partitions, and the maxima of QOS. Those of associations are brought up to date."""
        listing = self._show("partition")
        partitions = site.read_partitions(listing, settings)
        qos_max_s = {}
        if settings.accounting:
            qos_max_s = site.read_qos(self._show("assoc_mgr", "flags=qos"))
            accounting = self._accounting
            accounting.partition_qos = site.partition_qos(listing)
            late_s = _SWEEP_S + settings.kill_wait_s
            accounting.overrun_s = {name: p.grace_s + late_s for name, p in partitions.items()}
            for name, qos in accounting.partition_qos.items():
                if qos in qos_max_s:
                    max_s = min(qos_max_s[qos], partitions[name].max_s or qos_max_s[qos])
                    partitions[name] = dataclasses.replace(partitions[name], max_s=max_s)
            if time.monotonic() >= self._associations_due:
                text = self._show("assoc_mgr", "flags=assoc")
                self._associations = site.read_associations(text)
                accounting.parents = read_parents(text)
                self._associations_due = time.monotonic() + _ASSOCIATIONS_LIFE_S
        return partitions, qos_max_s

    def _client(self) -> SlurmCommands:
        if self._chosen is None:
            wanted, version = self._config.slurm.client, self._settings().version
            self._chosen = choose_client(self._programs, wanted, version)
        return self._chosen

    def _require(self, ability: Ability) -> None:
        if lack := site.lacks(self._settings(), self._config.backfill.time_min)[ability]:
            raise RejectedError(f"no {ability} is possible: {lack}")

    def _reread(
        self, job: Job, also_s: float | None = None, fixed_too: bool = False
    ) -> tuple[Job, Row]:
        """The job as it is now, provided that the decision still applies to it."""
        try:
            row = next(row for row in self._rows(job.raw_id) if row[:1] == [job.raw_id])
            fresh, _ = read_row(row)
        except (LastlapError, StopIteration, ValueError) as error:
            raise RejectedError(f"the job could not be read again: {error}") from None
        require_unchanged(job, fresh, also_s, fixed_too)
        return fresh, row

    def _update(self, job: Job, row: Row, changes: Changes, marker: Marker | None) -> None:
        """The marker goes with the change, so that a crash cannot part them."""
        comment = with_marker(_admin_comment(row), marker)
        self._client().update(job, {**changes, "AdminComment": comment})

    def _require_overdue(self, job: Job, fresh: Job, row: Row) -> None:
        if job.requested_s and min(self._elapsed_s(fresh, row)) <= job.requested_s:
            raise RejectedError("by slurmctld's clock it is not past its walltime")

    def _require_no_older(self, job: Job, fresh: Job, row: Row) -> None:
        """Time is given back with a margin for a late change, and none for a wrong clock."""
        if max(self._elapsed_s(fresh, row)) > job.elapsed_s + self._config.hook.stale:
            raise RejectedError("by slurmctld's clock it is too late to give time back")

    def _elapsed_s(self, fresh: Job, row: Row) -> tuple[float, float]:
        """By this host's clock, which squeue uses, and by slurmctld's."""
        self._known = None
        try:
            now, end = self._settings().answered_at, instant(row[END])
        except (LastlapError, ValueError) as error:
            raise RejectedError(f"slurmctld's clock could not be read: {error}") from None
        if now is None or end is None or fresh.limit_s is None:
            raise RejectedError("slurmctld's clock could not be read")
        return fresh.elapsed_s, fresh.limit_s + now - end

    def _explained(self, job: Job, row: Row, marker: Marker) -> Job:
        """Leaves the reason on a job that is to be stopped, and checks it for the last time."""
        with contextlib.suppress(RejectedError):
            self._update(job, row, {}, marker)
        return self._reread(job)[0]

    def _prioritise(self, job: Job, priority: int, marker: Marker) -> None:
        fresh, row = self._reread(job)
        if priority == fresh.priority and (held := read_marker(row[-1])) and held.value == priority:
            return
        if not 0 < fresh.priority < priority <= _MOST_PRIORITY:
            raise RejectedError("it is held, or its priority is that high already")
        # Slurm would forget the nice value.
        if row[NICE] != "0":
            raise RejectedError("it has a nice value")
        marker = dataclasses.replace(marker, was=fresh.priority, value=priority)
        self._update(fresh, row, {"Priority": priority}, marker)


def _admin_comment(row: Row) -> str:
    return "" if row[-1] == "(null)" else row[-1]
