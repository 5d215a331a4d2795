"""Works out what is left of Slurm's GrpTRESMins, GrpWall and MaxTRESMinsPerJob.

A `Charge` is given for every group limit above a job, even where a QOS overrides an association's:
the job's usage still counts there, and Slurm would end the association's other jobs.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from lastlap.core.errors import LastlapError
from lastlap.core.jobs import Job
from lastlap.plugin.scheduler import Charge
from lastlap.plugin.slurm.accounting_listings import (
    HOLDING_FIELDS,
    QOS_QUERY,
    WALL,
    Holding,
    LimitOwner,
    Limits,
    Qos,
    read_holdings,
    read_limits,
    read_parents,
    read_qos_factors,
)
from lastlap.plugin.slurm.site import Settings
from lastlap.plugin.subprocesses import Subprocesses

log = logging.getLogger(__name__)

#: Usage is printed in whole minutes, and the thread that adds it up may run late.
_MINUTE_S = 60.0
_STATES = "RUNNING,SUSPENDED,CONFIGURING,COMPLETING,SIGNALING,RESIZING,STOPPED"


@dataclass(frozen=True, kw_only=True)
class Hierarchy:
    """The holders that a job's usage counts against."""

    limits: Mapping[LimitOwner, Limits]
    parents: Mapping[str, str]
    partition_qos: Mapping[str, str]

    def associations(self, job: Job | Holding) -> list[LimitOwner]:
        """The job's own first, and the root last."""
        own = LimitOwner(job.account, job.user, job.partition)
        chain = [own if own in self.limits else LimitOwner(job.account, job.user)]
        return chain + [LimitOwner(account) for account in _lineage(job.account, self.parents)]

    def qos(self, job: Job | Holding) -> list[LimitOwner]:
        """The partition's first."""
        names = dict.fromkeys((self.partition_qos.get(job.partition, ""), job.qos))
        return [LimitOwner(qos=name) for name in names if name not in ("", "N/A", "(null)")]

    def holders(self, job: Job | Holding) -> list[LimitOwner]:
        return self.qos(job) + self.associations(job)

    def shows(self, job: Job | Holding) -> bool:
        """PrivateData hides records, and a job outlives an association that is deleted."""
        return all(holder in self.limits for holder in self.holders(job))

    def limited(self, job: Job) -> bool:
        records = (self.limits[holder] for holder in self.holders(job))
        return any(each.group_left or each.per_job for each in records)


def charges(
    raw_ids: Iterable[str],
    holdings: Sequence[Holding],
    hierarchy: Hierarchy,
    by_qos: Mapping[str, Qos],
    overrun_s: Mapping[str, float],
    lag_s: float,
) -> dict[str, list[Charge]]:
    """What more time for each job would draw on. A job whose limits are not all known is left out.

    `overrun_s` is how long a job of each partition may outlive its limit, and `lag_s` is how much
    of its past Slurm may not have added up yet.
    """
    # A QOS that has been deleted is taken for the dearest.
    dearest = Qos(max([1.0, *(each.usage_factor for each in by_qos.values())]), False)
    committed: dict[tuple[LimitOwner, str], float] = defaultdict(float)
    shared: dict[tuple[str, ...], list[tuple[LimitOwner, str]]] = {}
    for job in holdings:
        kind = (job.account, job.user, job.partition, job.qos)
        if kind not in shared:
            known = filter(hierarchy.limits.__contains__, hierarchy.holders(job))
            shared[kind] = [(h, tres) for h in known for tres in hierarchy.limits[h].group_left]
        due_s = max(job.limit_s + overrun_s.get(job.partition, math.inf) - job.elapsed_s, 0.0)
        for holder, tres in shared[kind]:
            if rate := job.tres.get(tres, 0.0) * by_qos.get(job.qos, dearest).usage_factor:
                committed[holder, tres] += rate * (due_s + min(job.elapsed_s, lag_s))

    wanted = set(raw_ids)
    return {
        job.raw_id: [
            *_group_charges(job, hierarchy, by_qos[job.qos], committed),
            *_own_charges(job, hierarchy, by_qos[job.qos]),
        ]
        for job in holdings
        if job.raw_id in wanted and job.qos in by_qos and hierarchy.shows(job)
    }


class Accounting:
    """Asks Slurm only about the jobs that may be extended, as a site's whole listing is large."""

    def __init__(self, programs: Subprocesses) -> None:
        self._programs = programs
        #: The adapter renews these as it reads all associations and partitions.
        self.parents: dict[str, str] = {}
        self.partition_qos: dict[str, str] = {}
        self.overrun_s: dict[str, float] = {}

    def charges(self, jobs: Sequence[Job], settings: Settings) -> dict[str, list[Charge]]:
        accounts = {job.account for job in jobs}
        hierarchy = self._hierarchy(accounts)
        shown = [job for job in jobs if hierarchy.shows(job)]
        limited = {job.raw_id for job in shown if hierarchy.limited(job)}
        found: dict[str, list[Charge]] = {j.raw_id: [] for j in shown if j.raw_id not in limited}
        if limited:
            try:
                found |= self._limited(limited, accounts, settings)
            except LastlapError as error:
                log.warning("no job under an accounting limit will be extended: %s", error)
        return found

    def _limited(
        self, raw_ids: set[str], accounts: set[str], settings: Settings
    ) -> dict[str, list[Charge]]:
        output = self._programs.output
        by_qos = read_qos_factors(output(*QOS_QUERY))
        layout = ",".join(f"{name}:|" for name in HOLDING_FIELDS)
        query = ("--all", "--local", "--noheader", f"--states={_STATES}", "--Format", layout)
        holdings = read_holdings(output("squeue", *query))
        # Usage is read again after the jobs, so that a job that ends meanwhile is in one of them.
        new = {job.account for job in holdings} - self.parents.keys()
        hierarchy = self._hierarchy(accounts | new)
        lag_s = settings.usage_period_s + _MINUTE_S
        # With `safe` no job is ended, and Slurm itself counts a job only as far as its limit.
        overrun_s = dict.fromkeys(self.overrun_s, 0.0) if settings.safe else self.overrun_s
        return charges(raw_ids, holdings, hierarchy, by_qos, overrun_s, lag_s)

    def _hierarchy(self, accounts: set[str]) -> Hierarchy:
        """Reads these accounts, all above them and every QOS; again if the tree has changed."""
        asked: set[str] = set()
        limits: dict[LimitOwner, Limits] = {}
        while more := {up for each in accounts for up in _lineage(each, self.parents)} - asked:
            asked |= more
            query = ("flags=assoc,qos", f"accounts={','.join(sorted(asked))}")
            text = self._programs.output("scontrol", "--oneliner", "show", "assoc_mgr", *query)
            limits = read_limits(text)
            self.parents |= read_parents(text)
        return Hierarchy(limits=limits, parents=self.parents, partition_qos=self.partition_qos)


def _group_charges(
    job: Holding, hierarchy: Hierarchy, qos: Qos, committed: Mapping[tuple[LimitOwner, str], float]
) -> Iterator[Charge]:
    for holder in hierarchy.holders(job):
        for tres, minutes in hierarchy.limits[holder].group_left.items():
            if rate := job.tres.get(tres, 0.0) * qos.usage_factor:
                name = "GrpWall" if tres == WALL else f"GrpTRESMins ({tres})"
                left = 60 * minutes - _MINUTE_S - committed[holder, tres]
                yield Charge(allocation=f"the {name} of {holder}", left=left, rate=rate)


def _own_charges(job: Holding, hierarchy: Hierarchy, qos: Qos) -> Iterator[Charge]:
    """The first QOS with a limit on a TRES overrides the rest. No usage factor applies."""
    both = hierarchy.qos(job)[:: -1 if qos.over_partition else 1]
    for tres, rate in job.tres.items():
        first = [holder for holder in both if tres in hierarchy.limits[holder].per_job][:1]
        for holder in first or hierarchy.associations(job):
            minutes = hierarchy.limits[holder].per_job.get(tres)
            if minutes is not None and rate:
                yield Charge(
                    allocation=f"the MaxTRESMinsPerJob ({tres}) of {holder}",
                    left=60 * minutes - rate * job.limit_s,
                    rate=rate,
                    shared=False,
                )


def _lineage(account: str, parents: Mapping[str, str]) -> list[str]:
    lineage: list[str] = []
    while account and account not in lineage:
        lineage.append(account)
        account = parents.get(account, "")
    return lineage
