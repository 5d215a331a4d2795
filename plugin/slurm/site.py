"""Reads what surrounds the jobs: Slurm's settings, partitions, nodes, reservations and maxima."""

import math
import re
from dataclasses import dataclass

from lastlap.core.errors import FormatError
from lastlap.plugin.scheduler import Ability, Node, Partition, Reservation
from lastlap.plugin.slurm import gres
from lastlap.plugin.slurm.fields import EMPTY, duration_s, hosts, instant, limit_s, number
from lastlap.plugin.slurm.versions import Series, read_series


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What matters to us of `scontrol show config`."""

    #: The time by slurmctld's clock when it answered.
    answered_at: float | None
    version: Series
    kill_wait_s: float
    grace_s: float
    #: The plugins' names, such as `backfill`; `preemption` is empty when that is off.
    scheduling: str
    preemption: str
    priorities: str
    accounting: bool
    #: Whether accounting limits are enforced, and whether only on jobs that have not started.
    enforces_limits: bool
    safe: bool
    #: How often the usage of running jobs is added up.
    usage_period_s: float
    #: Whether jobs wait for memory as they do for cores.
    counts_memory: bool
    #: Whether jobs can ask for generic resources, such as GPUs.
    gres: bool
    #: Whether backfill carries on with what it knew, after it has let others change jobs.
    backfill_continues: bool
    #: The requests a second that Slurm allows to each user but root and SlurmUser.
    request_rate: float | None
    plan_error_s: float
    soft_time_min: bool
    #: Slurm preempts no job whose priority is above this.
    exempt_priority: int | None


def read_settings(text: str) -> Settings:
    values = dict(re.findall(r"^(\w+) *= (.*)$", text, re.MULTILINE))
    as_of = re.match(r"Configuration data as of ([0-9]{1,11})$", text, re.MULTILINE)
    try:
        major, minor = read_series(values.get("SLURM_VERSION", ""))
        scheduler = _options(values["SchedulerParameters"])
        exempt = _options(values.get("PreemptParameters", "")).get("min_exempt_priority")
        enforced = values.get("AccountingStorageEnforce", "").split(",")
        return Settings(
            answered_at=float(as_of[1]) if as_of else None,
            version=(major, minor),
            kill_wait_s=number(values["KillWait"].split()[0]),
            grace_s=_grace_s(values["OverTimeLimit"].split()[0]),
            scheduling=_plugin(values["SchedulerType"]),
            preemption=_plugin(values["PreemptType"]),
            priorities=_plugin(values["PriorityType"]),
            accounting=bool(_plugin(values["AccountingStorageType"])),
            enforces_limits="limits" in enforced,
            safe="safe" in enforced,
            usage_period_s=duration_s(values.get("PriorityCalcPeriod", "5")),
            counts_memory="MEMORY" in values.get("SelectTypeParameters", "").upper(),
            gres=values.get("GresTypes", "") not in EMPTY,
            backfill_continues="bf_continue" in scheduler,
            request_rate=_request_rate(values) if (major, minor) >= (23, 2) else None,
            plan_error_s=max(number(scheduler.get("bf_resolution", "60")), 60),
            # An older Slurm accepts the word and ignores it.
            soft_time_min=(major, minor) >= (23, 11) and "time_min_as_soft_limit" in scheduler,
            exempt_priority=int(exempt) if exempt and (major, minor) >= (23, 2) else None,
        )
    except (KeyError, ValueError, IndexError) as error:
        raise FormatError(f"cannot read Slurm's configuration: {error!r}") from None


def lacks(settings: Settings, time_min: bool) -> dict[Ability, str]:
    """Why each ability is missing; empty where it is there."""
    needs: dict[Ability, list[tuple[object, str]]] = {
        "cancel": [],
        "requeue": [(not settings.preemption, "Slurm's own preemption is on")],
        "shield": [
            (settings.version >= (23, 2), "it needs Slurm 23.02"),
            (settings.preemption, "Slurm's own preemption is off"),
            (settings.exempt_priority, "PreemptParameters lacks min_exempt_priority"),
        ],
        "lift": [(settings.scheduling == "backfill", "it needs sched/backfill")],
        "estimate": [
            (settings.version >= (23, 11), "it needs Slurm 23.11"),
            (settings.soft_time_min, "SchedulerParameters lacks time_min_as_soft_limit"),
            (time_min, "backfill.time_min is off"),
        ],
    }
    return {name: next((why for met, why in each if not met), "") for name, each in needs.items()}


def read_partitions(text: str, settings: Settings) -> dict[str, Partition]:
    try:
        records = _records(text, "PartitionName")
        top = max((int(each["PriorityTier"]) for each in records.values()), default=0)
        return {name: _partition(each, settings, top) for name, each in records.items()}
    except (KeyError, ValueError) as error:
        raise FormatError(f"cannot read Slurm's partitions: {error!r}") from None


def read_reservations(text: str) -> list[Reservation]:
    if text.strip() == "No reservations in the system":
        return []
    try:
        reservations = [
            Reservation(
                name=name,
                start=instant(each["StartTime"]) or 0.0,
                end=instant(each["EndTime"]) or math.inf,
                nodes=_nodes(each["Nodes"]),
            )
            for name, each in _records(text, "ReservationName").items()
        ]
    except (KeyError, ValueError) as error:
        raise FormatError(f"cannot read Slurm's reservations: {error!r}") from None
    if not reservations:
        raise FormatError("cannot read Slurm's reservations: scontrol printed nothing")
    return reservations


def read_nodes(text: str, settings: Settings) -> dict[str, Node]:
    """Reads lines of `name|state|allocated/idle/other/total|memory|allocated memory|`.

    Where there are generic resources, `configured|used|` follows.
    """
    nodes = {}
    for line in text.splitlines():
        try:
            name, state, cpus, memory, taken, *generic, _ = line.split("|")
            configured, used = generic or ("", "")
            _, idle, _, total = map(number, cpus.split("/"))
            free_mb = number(memory) - number(taken) if settings.counts_memory else math.inf
        except ValueError:
            raise FormatError(f"cannot read Slurm's nodes: {line[:100]!r}") from None
        draining = any(word in state for word in ("drain", "reboot", "fail"))
        gpus, free_gpus = gres.of_node(configured, used)
        nodes[name] = Node(
            cores=total,
            free=idle,
            draining=draining,
            free_mb=free_mb,
            gpus=gpus,
            free_gpus=free_gpus,
        )
    return nodes


def read_qos(text: str) -> dict[str, float]:
    """The longest walltime of each QOS that has one, from `scontrol -o show assoc_mgr`."""
    found = re.findall(r"^QOS=(\S+)\([0-9]+\) .*? MaxWallPJ=([0-9]{1,10})", text, re.MULTILINE)
    return {name: 60.0 * int(minutes) for name, minutes in found}


def read_associations(text: str) -> dict[tuple[str, str, str], float]:
    """The same for each account, user and partition that has one."""
    who = r"^ClusterName=\S+ Account=(\S+) UserName=(\S+)\([0-9]+\) Partition=(\S*) "
    found = re.findall(who + r".*? MaxWallPJ=([0-9]{1,10})", text, re.MULTILINE)
    return {(account, user, where): 60.0 * int(minutes) for account, user, where, minutes in found}


def partition_qos(text: str) -> dict[str, str]:
    return {name: each.get("QoS", "") for name, each in _records(text, "PartitionName").items()}


def _partition(values: dict[str, str], settings: Settings, top_tier: int) -> Partition:
    tier, grace = int(values["PriorityTier"]), values["OverTimeLimit"]
    outranked = tier < top_tier or settings.preemption == "qos"
    return Partition(
        max_s=limit_s(values["MaxTime"]),
        grace_s=settings.grace_s if grace == "NONE" else _grace_s(grace),
        tier=tier,
        # With Slurm's preemption off, the tiers alone say whom we may requeue.
        preemptible=outranked and (not settings.preemption or values["PreemptMode"] != "OFF"),
        nodes=_nodes(values["Nodes"]),
    )


def _records(text: str, first_key: str) -> dict[str, dict[str, str]]:
    """Reads lines of `Key=value`, of which the first value alone may hold spaces."""
    records = {}
    for line in filter(str.strip, text.split("\n")):
        match = re.match(first_key + r"=(.*?) (?=StartTime=|AllowGroups=)", line)
        if match is None:
            raise ValueError(line[:100])
        pairs = re.findall(r"(?:^| )(\w+)=(\S*)", line[match.end() :])
        records[match[1]] = dict(reversed(pairs))
    return records


def _nodes(text: str) -> frozenset[str] | None:
    return None if text == "ALL" else frozenset(hosts(text))


def _request_rate(values: dict[str, str]) -> float | None:
    options = _options(values.get("SlurmctldParameters", ""))
    if "rl_enable" not in options:
        return None
    period_s = max(number(options.get("rl_refill_period", "1")), 1)
    return number(options.get("rl_refill_rate", "2")) / period_s


def _grace_s(minutes: str) -> float:
    return math.inf if minutes in ("UNLIMITED", "65535") else 60.0 * number(minutes)


def _options(text: str) -> dict[str, str]:
    return {key.lower(): value for key, _, value in (o.partition("=") for o in text.split(","))}


def _plugin(text: str) -> str:
    name = text.rpartition("/")[2]
    return "" if name in EMPTY or name == "none" else name
