"""Reads what Slurm prints of its accounting limits, and of what jobs hold against them."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from lastlap.core.errors import FormatError
from lastlap.plugin.slurm.fields import duration_s, limit_s

#: slurmctld does not print a QOS's usage factor and flags, so they come from slurmdbd.
QOS_QUERY = (
    "sacctmgr",
    "--noheader",
    "--parsable2",
    "show",
    "qos",
    "format=name,usagefactor,flags",
)

#: GrpWall is treated as one more TRES, of which each job holds one.
WALL = "wall"
HOLDING_FIELDS = (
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


def read_qos_factors(text: str) -> dict[str, Qos]:
    """Reads sacctmgr's lines of `name|usage factor|flags`."""
    by_qos = {}
    for line in text.splitlines():
        try:
            name, factor, flags = line.split("|")
            # Slurm ignores a negative factor.
            usage_factor = float(factor) if float(factor or -1) >= 0 else 1.0
        except ValueError:
            raise FormatError(f"cannot read Slurm's QOS: {line[:100]!r}") from None
        by_qos[name] = Qos(usage_factor, "OverPartQOS" in flags)
    return by_qos


def read_holdings(text: str) -> list[Holding]:
    """Reads squeue's lines of `HOLDING_FIELDS`."""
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


def _limits(line: str) -> Limits:
    found = _LIMITS.search(line)
    if found is None:
        raise ValueError(line[:100])
    group_left = {}
    for each in (f"{WALL}={found[1]}", *filter(None, found[2].split(","))):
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
    return amounts | {WALL: 1.0}


def _amounts(text: str) -> dict[str, float]:
    """Reads `cpu=2,mem=1.50G`, with memory in megabytes."""
    amounts = {}
    for each in filter(None, text.split(",")):
        if (parts := _AMOUNT.fullmatch(each)) is None:
            raise ValueError(each[:100])
        amounts[parts[1]] = float(parts[2]) * 1024 ** "MGTP".index(parts[3])
    return amounts
