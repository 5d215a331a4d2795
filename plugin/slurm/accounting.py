"""Works out what is left of Slurm's GrpTRESMins, GrpWall and MaxTRESMinsPerJob.

A `Charge` is given for every group limit above a job, even where a QOS overrides an association's:
the job's usage still counts there, and Slurm would end the association's other jobs.
"""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.jobs import Job
from lastlap.plugin.scheduler import Charge
from lastlap.plugin.slurm.fields import duration_s, limit_s
from lastlap.plugin.slurm.site import Settings
from lastlap.plugin.subprocesses import Subprocesses

log = logging.getLogger(__name__)

#: slurmctld does not print a QOS's usage factor and flags, so they come from slurmdbd.
QOS_TERMS = (
    "sacctmgr",
    "--noheader",
    "--parsable2",
    "show",
    "qos",
    "format=name,usagefactor,flags",
)

#: GrpWall is treated as one more TRES, of which each job holds one.
_WALL = "wall"
#: Usage is printed in whole minutes, and the thread that adds it up may run late.
_MINUTE_S = 60.0
_STATES = "RUNNING,SUSPENDED,CONFIGURING,COMPLETING,SIGNALING,RESIZING,STOPPED"
_FIELDS = (
    "JobID",
    "Account",
    "UserName",
    "Partition",
    "QOS",
    "TimeLimit",
    "TimeUsed",
    "tres-alloc",
)

_ASSOCIATION = re.compile(
    r"ClusterName=\S+ Account=([^=]+) UserName=(?:([^=]+)\([0-9]+\))? Partition=(\S*) "
    r".*? ParentAccount=(?:([^=]+)\([0-9]+\))? "
)
_QOS = re.compile(r"QOS=([^=]+)\([0-9]+\) ")
_LIMITS = re.compile(r" GrpWall=(\S+) .*?GrpTRESMins=(\S*) .*?MaxTRESMinsPJ=(\S*)")
_HEADING = re.compile(r"Current Association Manager state|\w+ Records|No .* cached in Slurm\.|")
_LIMIT_AND_USE = re.compile(r"(.+)=(N|[0-9]{1,20})\(([0-9]{1,20}(?:\.[0-9]+)?)\)")
_AMOUNT = re.compile(r"(.+)=([0-9]{1,20}(?:\.[0-9]+)?)([MGTP]?)")


class LimitOwner(NamedTuple):
    """An association or a QOS."""

    account: str = ""
    user: str = ""
    partition: str = ""
    qos: str = ""

    def __str__(self) -> str:
        if self.qos:
            return f"QOS {self.qos}"
        user = f"{self.user} in " if self.user else ""
        where = f" on partition {self.partition}" if self.partition else ""
        return f"{user}account {self.account}{where}"


@dataclass(frozen=True, kw_only=True)
class Limits:
    """One holder's limits, in minutes by TRES."""

    #: The group's limit, less the usage that Slurm has added up so far.
    group_left: Mapping[str, float]
    per_job: Mapping[str, float]


class Qos(NamedTuple):
    usage_factor: float
    over_partition: bool


class Holding(NamedTuple):
    """A job that holds resources."""

    raw_id: str
    account: str
    user: str
    partition: str
    qos: str
    limit_s: float
    elapsed_s: float
    tres: Mapping[str, float]


def read_limits(text: str) -> dict[LimitOwner, Limits]:
    """Reads `scontrol --oneliner show assoc_mgr flags=assoc,qos`."""
    records = {}
    for line in text.splitlines():
        try:
            if found := _ASSOCIATION.match(line):
                records[LimitOwner(*found.groups("")[:3])] = _limits(line)
            elif found := _QOS.match(line):
                records[LimitOwner(qos=found[1])] = _limits(line)
            elif not _HEADING.fullmatch(line.strip()):
                raise ValueError(line[:100])
        except ValueError as error:
            raise FormatError(f"cannot read Slurm's accounting limits: {error}") from None
    return records


def read_parents(text: str) -> dict[str, str]:
    """The account above each account, from the same listing."""
    found = (_ASSOCIATION.match(line) for line in text.splitlines() if " UserName= " in line)
    return {each[1]: each[4] or "" for each in found if each}


def read_qos_terms(text: str) -> dict[str, Qos]:
    """Reads sacctmgr's lines of `name|usage factor|flags`."""
    terms = {}
    for line in text.splitlines():
        try:
            name, factor, flags = line.split("|")
            # Slurm ignores a negative factor.
            usage_factor = float(factor) if float(factor or -1) >= 0 else 1.0
        except ValueError:
            raise FormatError(f"cannot read Slurm's QOS: {line[:100]!r}") from None
        terms[name] = Qos(usage_factor, "OverPartQOS" in flags)
    return terms


def read_holdings(text: str) -> list[Holding]:
    """Reads squeue's lines of `_FIELDS`."""
    holdings = []
    for line in text.splitlines():
        try:
            raw_id, account, user, partition, qos, limit, used, tres, _ = line.split("|")
            # Slurm prints INVALID when the clocks of controller and client disagree.
            times = (limit_s(limit) or math.inf, 0.0 if used == "INVALID" else duration_s(used))
            holdings.append(Holding(raw_id, account, user, partition, qos, *times, _held(tres)))
        except ValueError:
            raise FormatError(f"cannot read what a job holds: {line[:100]!r}") from None
    return holdings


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
    terms: Mapping[str, Qos],
    overrun_s: Mapping[str, float],
    lag_s: float,
) -> dict[str, list[Charge]]:
    """What more time for each job would draw on. A job whose limits are not all known is left out.

    `overrun_s` is how long a job of each partition may outlive its limit, and `lag_s` is how much
    of its past Slurm may not have added up yet.
    """
    # A QOS that has been deleted is taken for the dearest.
    dearest = Qos(max([1.0, *(each.usage_factor for each in terms.values())]), False)
    committed: dict[tuple[LimitOwner, str], float] = defaultdict(float)
    shared: dict[tuple[str, ...], list[tuple[LimitOwner, str]]] = {}
    for job in holdings:
        kind = (job.account, job.user, job.partition, job.qos)
        if kind not in shared:
            known = filter(hierarchy.limits.__contains__, hierarchy.holders(job))
            shared[kind] = [(h, tres) for h in known for tres in hierarchy.limits[h].group_left]
        due_s = max(job.limit_s + overrun_s.get(job.partition, math.inf) - job.elapsed_s, 0.0)
        for holder, tres in shared[kind]:
            if rate := job.tres.get(tres, 0.0) * terms.get(job.qos, dearest).usage_factor:
                committed[holder, tres] += rate * (due_s + min(job.elapsed_s, lag_s))

    wanted = set(raw_ids)
    return {
        job.raw_id: [
            *_group_charges(job, hierarchy, terms[job.qos], committed),
            *_own_charges(job, hierarchy, terms[job.qos]),
        ]
        for job in holdings
        if job.raw_id in wanted and job.qos in terms and hierarchy.shows(job)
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
        terms = read_qos_terms(output(*QOS_TERMS))
        layout = ",".join(f"{name}:|" for name in _FIELDS)
        query = ("--all", "--local", "--noheader", f"--states={_STATES}", "--Format", layout)
        holdings = read_holdings(output("squeue", *query))
        # Usage is read again after the jobs, so that a job that ends meanwhile is in one of them.
        new = {job.account for job in holdings} - self.parents.keys()
        hierarchy = self._hierarchy(accounts | new)
        lag_s = settings.usage_period_s + _MINUTE_S
        # With `safe` no job is ended, and Slurm itself counts a job only as far as its limit.
        overrun_s = dict.fromkeys(self.overrun_s, 0.0) if settings.safe else self.overrun_s
        return charges(raw_ids, holdings, hierarchy, terms, overrun_s, lag_s)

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
                name = "GrpWall" if tres == _WALL else f"GrpTRESMins ({tres})"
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


def _limits(line: str) -> Limits:
    found = _LIMITS.search(line)
    if found is None:
        raise ValueError(line[:100])
    group_left = {}
    for each in (f"{_WALL}={found[1]}", *filter(None, found[2].split(","))):
        if (parts := _LIMIT_AND_USE.fullmatch(each)) is None:
            raise ValueError(each[:100])
        if parts[2] != "N":
            group_left[parts[1]] = int(parts[2]) - float(parts[3])
    return Limits(group_left=group_left, per_job=_amounts(found[3]))


@lru_cache(maxsize=4096)
def _held(text: str) -> Mapping[str, float]:
    amounts = _amounts(text)
    if "cpu" not in amounts:
        raise ValueError(text)
    return amounts | {_WALL: 1.0}


def _amounts(text: str) -> dict[str, float]:
    """Reads `cpu=2,mem=1.50G`, with memory in megabytes."""
    amounts = {}
    for each in filter(None, text.split(",")):
        if (parts := _AMOUNT.fullmatch(each)) is None:
            raise ValueError(each[:100])
        amounts[parts[1]] = float(parts[2]) * 1024 ** "MGTP".index(parts[3])
    return amounts
