"""All that the policy may know in one cycle, and the form in which it answers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from lastlap.core.config import Config
from lastlap.core.config.hook import Feature, Mode
from lastlap.core.decisions import ACTIONS, NOTES, Action, Decision
from lastlap.core.durations import format_duration
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.core.rules import JobRules, Rules
from lastlap.plugin.policy.budgets import BudgetUse, gpu_cost_s
from lastlap.plugin.policy.extend.bounds import Bound, ClusterBounds
from lastlap.plugin.policy.extend.grant import cap_bound
from lastlap.plugin.policy.job_record import JobRecord
from lastlap.plugin.scheduler import Charge, Snapshot

_UNHEARD = Forecast(doubt="the controller knows nothing of it")
_SIGNAL_EARLY_S = 30.0


@dataclass(frozen=True)
class Intent:
    """A decision, with what the scheduler needs to carry it out."""

    decision: Decision
    job: Job
    #: What the `Scheduler` method takes between the job and the marker.
    arguments: tuple[object, ...] = ()
    #: The waiting job that a requeue makes room for.
    urgent: Job | None = None


#: Intents that are journalled together, and of no use apart.
IntentGroup = list[Intent]


@dataclass(kw_only=True)
class CycleContext:
    """The hook fills in `forecasts`, `budget_uses` and `charges` for the jobs that matter."""

    now: float
    config: Config
    rules: Rules
    snapshot: Snapshot
    #: By raw id, for the jobs that we have had anything to do with.
    records: dict[str, JobRecord] = field(default_factory=dict)
    paused: bool = False
    #: By attempt.
    forecasts: dict[str, Forecast] = field(default_factory=dict)
    #: By raw id, for the jobs that may be extended.
    charges: dict[str, Sequence[Charge]] = field(default_factory=dict)

    @cached_property
    def budget_uses(self) -> dict[bool, BudgetUse]:
        """By whether the decision is only observed: those are counted apart from the real ones."""
        return {each: BudgetUse(self.config, self.charges) for each in (False, True)}

    @cached_property
    def cluster_bounds(self) -> ClusterBounds:
        return ClusterBounds(self.snapshot, self.config.extend, self.now)

    @cached_property
    def running(self) -> list[Job]:
        return [job for job in self.snapshot.jobs if job.state == "running"]

    @cached_property
    def waiting(self) -> list[Job]:
        """The eligible jobs, in the order in which the scheduler takes them."""
        jobs = [job for job in self.snapshot.jobs if job.eligible and job.state == "pending"]
        samples = {job.partition: job for job in jobs}
        tiers = {name: self.snapshot.partition(job).tier for name, job in samples.items()}
        # Two stable sorts by plain numbers are far cheaper than one by pairs.
        jobs.sort(key=attrgetter("priority"), reverse=True)
        jobs.sort(key=lambda job: tiers[job.partition], reverse=True)
        return jobs

    @cached_property
    def occupants(self) -> dict[str, list[Job]]:
        """The running jobs on each node."""
        occupants: dict[str, list[Job]] = {}
        for job in self.running:
            for node in job.nodes:
                occupants.setdefault(node, []).append(job)
        return occupants

    @cached_property
    def by_raw_id(self) -> dict[str, Job]:
        return {job.raw_id: job for job in self.snapshot.jobs}

    @cached_property
    def array_sizes(self) -> Counter[str]:
        """How many tasks of each array are running."""
        return Counter(job.array for job in self.running if job.array)

    @cached_property
    def _parts_by_leader(self) -> dict[str, list[Job]]:
        parts: dict[str, list[Job]] = {}
        for job in self.running:
            if job.leader is not None:
                parts.setdefault(job.leader, []).append(job)
        return parts

    def parts(self, job: Job) -> list[Job]:
        """The running parts of the heterogeneous job that it leads; otherwise itself alone."""
        return self._parts_by_leader.get(job.raw_id, [job]) if job.leader else [job]

    def rate(self, job: Job) -> int:
        return self.config.rate(job)

    def warning_s(self, job: Job) -> float:
        """How long before its limit a signal may stop it. Slurm sends one up to a sweep early."""
        signal_s = min(job.signal_s, self.config.extend.longest_signal)
        return signal_s + _SIGNAL_EARLY_S if signal_s else 0.0

    def grace_s(self, job: Job) -> float:
        """How long it can work past its limit: below zero if it stops at a warning."""
        return -self.warning_s(job) or self.snapshot.partition(job).grace_s

    def work_s(self, job: Job) -> float:
        """What it has run so far, in core-seconds, with its GPUs at their weight."""
        return job.size(self.config.gpu_weight) * job.elapsed_s

    def is_countable(self, job: Job) -> bool:
        """Whether free cores, memory and GPUs are all that a waiting job needs to start."""
        return not (job.particular or job.reservation or job.gpus > self.config.gpu_rate(job))

    def usable_nodes(self, job: Job) -> list[str]:
        """The nodes of a waiting job's partition that are neither draining nor reserved."""
        snapshot = self.snapshot
        if snapshot.reservations is None:
            return []
        names = snapshot.partition(job).nodes
        usable = {name for name, node in snapshot.nodes.items() if not node.draining}
        for each in snapshot.reservations:
            if each.end > self.now and each.start < self.now + (job.limit_s or float("inf")):
                usable -= usable if each.nodes is None else each.nodes
        return sorted(usable if names is None else usable & names)

    def cores_wanted(self, job: Job, node: str) -> int:
        """What a waiting job would take of that node."""
        share = -(-job.cores // max(job.node_count, 1))
        return max(share, self.snapshot.nodes[node].cores) if job.exclusive else share

    def record(self, job: Job) -> JobRecord:
        if known := self.records.get(job.raw_id):
            return known
        requested_s = job.requested_s or job.limit_s
        used_s = (job.limit_s or 0.0) - (requested_s or 0.0)
        return JobRecord(requested_s=requested_s, base_s=requested_s or 0.0, used_s=used_s)

    def app(self, job: Job) -> str:
        return self.forecasts.get(job.attempt, _UNHEARD).app

    def rules_for(self, job: Job) -> JobRules:
        return self.rules.for_job(job, self.app(job) if self.config.rules else "")

    def mode(self, job: Job, feature: Feature) -> Mode:
        mode: Mode = getattr(self.rules_for(job), feature)
        barred = self.paused or (self.snapshot.untested and feature in ("preempt", "backfill"))
        return "observe" if barred and mode == "act" else mode

    def may(self, job: Job, action: Action) -> bool:
        """Whether this change to the job is worth considering now."""
        record, feature = self.record(job), ACTIONS[action].feature
        return not (
            (feature and self.mode(job, feature) == "off")
            or job.fixed
            or record.exempt
            or record.backing_off(action, self.now, self.config.hook.cycle)
        )

    def observed(self, job: Job, feature: Feature) -> bool:
        return self.mode(job, feature) != "act"

    def cap(self, job: Job) -> Bound:
        record = self.record(job)
        cap_s = self.rules_for(job).cap_s(record.base_s, self.forecast(job).well_founded)
        return cap_bound(cap_s, record.used_s, self.snapshot.unit_s)

    def affords(self, job: Job, feature: Feature, for_s: float) -> bool:
        use = self.budget_uses[self.observed(job, feature)]
        return use.affords(job, self.rules_for(job), for_s)

    def forecast(self, job: Job) -> Forecast:
        """The job's forecast, which for a running job must rest on fresh readings."""
        forecast = self.forecasts.get(job.attempt, _UNHEARD)
        if forecast.checkpoints and not self.config.extend.checkpoints:
            forecast = replace(forecast, checkpoints=None)
        age_s = forecast.data_age_s
        if job.state == "pending" or (age_s is not None and age_s <= self.config.hook.stale):
            return forecast
        if age_s is None:
            return Forecast(doubt="no node has reported on it")
        return Forecast(doubt=f"its newest readings are {format_duration(age_s)} old")

    def decide(
        self,
        job: Job,
        action: Action,
        reason: str,
        *arguments: object,
        observed: bool = False,
        urgent: Job | None = None,
        **details: Any,
    ) -> Intent:
        """Proposes a decision. It spends nothing: `core_s` says what it would cost."""
        decision = Decision(
            time=self.now,
            job=job.id,
            attempt=job.attempt,
            action=action,
            reason=reason,
            pending=not observed and action not in NOTES,
            observed=observed,
            requested_s=job.requested_s,
            before_s=job.limit_s,
            cores=job.cores,
            rate=self.rate(job),
            gpus=job.gpus,
            gpu_s=gpu_cost_s(self.config, job, details.get("core_s", 0.0)),
            user=job.user,
            account=job.account,
            array=job.array or "",
            app=self.app(job),
            submit=job.submit,
            restarts=job.restarts,
        )
        return Intent(replace(decision, **details), job, arguments, urgent)
