"""Checks that this account could read the scheduler's queue and, in `act` mode, change jobs."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from pkgutil import resolve_name

from lastlap.admin.doctor.units import service_uid
from lastlap.core.checks import Check
from lastlap.core.config import Config
from lastlap.core.config.hook import HookConfig
from lastlap.core.errors import LastlapError
from lastlap.core.schedulers import SCHEDULERS
from lastlap.core.users import user_name
from lastlap.plugin.backends import open_scheduler
from lastlap.plugin.scheduler import Snapshot
from lastlap.plugin.slurm.accounting_listings import (
    QOS_QUERY,
    LimitOwner,
    read_limits,
    read_qos_factors,
)
from lastlap.plugin.slurm.site import read_settings
from lastlap.plugin.subprocesses import Subprocesses

#: With whether no job can be extended without it.
_PBS_SETTINGS = {
    "manager": True,
    "dedicated time": True,
    "job history": False,
    "strict_ordering": False,
}
_SLURM_USER = re.compile(r"^SlurmUser *= (\S+)\(([0-9]+)\)", re.MULTILINE)
#: Requests to slurmctld, with accounting limits. squeue and sinfo each make two.
_CYCLE_REQUESTS, _CHANGE_REQUESTS = 11, 3


def checks(config: Config) -> Iterator[Check]:
    try:
        with closing(open_scheduler(config)) as scheduler:
            features, snapshot = dict(scheduler.features()), scheduler.snapshot()
    except LastlapError as error:
        fix = "check that the scheduler is up, and that its commands are on this account's PATH"
        yield Check("scheduler", "fail", str(error), fix)
        return
    version = features.pop("version", "of an unknown version")
    allowed = ", ".join(sorted(snapshot.abilities))
    says = f"{config.scheduler} {version}; jobs listed: {len(snapshot.jobs)}"
    yield Check("scheduler", "ok", says + (f"; it also allows {allowed}" if allowed else ""))
    if snapshot.reservations is None:
        says = "reservations cannot be read, so no job will be extended"
        yield Check("scheduler", "fail", says, "let this account list the reservations")
    if snapshot.untested:
        says, _, fix = snapshot.untested.partition("; ")
        yield Check("scheduler version", "warn", says, fix)
    if config.scheduler == "slurm" and config.slurm.partitions:
        yield partition_share(config.slurm.partitions, snapshot)
    if own_checks := SCHEDULERS[config.scheduler].checks:
        yield from resolve_name(own_checks)(config, features)


def partition_share(names: Collection[str], snapshot: Snapshot) -> Check:
    """A node reports to one controller, so another cannot forecast the jobs that run there."""
    if unknown := sorted(set(names) - snapshot.partitions.keys()):
        says = f"Slurm has no partition {', '.join(unknown)}"
        return Check("partitions", "fail", says, "correct slurm.partitions, and restart the hook")
    nodes = {
        name: set(snapshot.nodes) if each.nodes is None else each.nodes
        for name, each in snapshot.partitions.items()
    }
    own = {node for name in names for node in nodes[name]}
    if sharing := sorted(name for name in nodes.keys() - names if own & nodes[name]):
        says = f"jobs of {', '.join(sharing)} may run on these nodes, and get no forecast there"
        return Check("partitions", "warn", says, "give partitions that share nodes one controller")
    return Check("partitions", "ok", f"{', '.join(names)}; no other partition has their nodes")


def pbs_checks(config: Config, features: Mapping[str, str]) -> Iterator[Check]:
    """The adapter words a missing feature as `no: WHAT; FIX`."""
    for name, needed in _PBS_SETTINGS.items():
        state = features.get(name, "yes")
        says, _, fix = state.removeprefix("no: ").partition("; ")
        if state == "yes":
            yield Check(name, "ok", "as lastlap needs it")
        else:
            fix = fix or "see docs/pbs.md"
            yield Check(name, "fail" if config.acts and needed else "warn", says, fix)


def slurm_checks(config: Config, _features: Mapping[str, str]) -> Iterator[Check]:
    programs, uid = Subprocesses(config.hook.timeout, os.environ), service_uid(config, "hook")
    user = user_name(uid)
    settings = programs.output("scontrol", "show", "config")
    users = programs.run("scontrol", "-o", "show", "assoc_mgr", "flags=users", f"users={user}").out
    yield slurm_rights(config.acts, user, uid, settings, users)
    site = read_settings(settings)
    if site.enforces_limits:
        yield allocations(programs, site.safe, config.acts)
    if site.request_rate is not None and not _is_slurm_user(uid, settings):
        yield rate_limit(user, site.request_rate, config.hook)


def rate_limit(user: str, request_rate: float, hook: HookConfig) -> Check:
    """How many changes a cycle are left to an account that Slurm holds to so many requests."""
    changes = max(int((request_rate * hook.cycle - _CYCLE_REQUESTS) / _CHANGE_REQUESTS), 0)
    says = f"rl_enable lets {user} make about {changes:,} changes a cycle"
    if changes >= hook.max_writes:
        return Check("rate limit", "ok", says)
    says += f", not {hook.max_writes:,}, so jobs that fall due together may miss their extension"
    fix = "run the hook as SlurmUser (`install.sh hook-as-slurm`), or raise rl_refill_rate"
    return Check("rate limit", "warn", says, fix)


def allocations(programs: Subprocesses, safe: bool, acts: bool) -> Check:
    """Whether the accounting limits that bound extensions can be read, and who has any."""
    try:
        listing = programs.output("scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos")
        limits = read_limits(listing)
        if LimitOwner("root") not in limits:
            raise LastlapError("Slurm does not show this account every association")
        limited = [holder for holder, each in limits.items() if each.group_left or each.per_job]
        if limited:
            read_qos_factors(programs.output(*QOS_QUERY))
    except LastlapError as error:
        says = f"a job whose accounting limits cannot be read is not extended: {error}"
        fix = "check that slurmdbd is up and that a Slurm administrator can run `sacctmgr show qos`"
        return Check("allocations", "fail" if acts else "warn", says, fix)
    names = sorted(str(holder) for holder in limited if limits[holder].group_left)
    if safe or not names:
        says = (
            f"associations and QOS with time limits that extensions must fit in: {len(limited):,}"
        )
        return Check("allocations", "ok", says)
    whose = ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")
    says = (
        f"extensions may use up the GrpTRESMins or GrpWall of {whose} sooner, "
        "and Slurm then ends all the running jobs under that limit"
    )
    return Check("allocations", "warn", says, "add `safe` to AccountingStorageEnforce")


def _is_slurm_user(uid: int, settings: str) -> bool:
    """Slurm treats root and SlurmUser alike."""
    owner = _SLURM_USER.search(settings)
    return uid == 0 or (owner is not None and int(owner[2]) == uid)


def slurm_rights(acts: bool, user: str, uid: int, settings: str, users: str) -> Check:
    """From the output of `scontrol show config` and of `scontrol show assoc_mgr`."""
    owner = _SLURM_USER.search(settings)
    found = re.search(rf"UserName=\S*\({uid}\) .*?AdminLevel=(\w+)", users)
    level = found[1] if found else "None"
    if _is_slurm_user(uid, settings) or level == "Administrator":
        return Check("hook rights", "ok", f"{user} is a Slurm administrator")
    fix = (
        f"run `sacctmgr add user {user} Account=root AdminLevel=Administrator`, "
        f"or run the hook as {owner[1] if owner else 'SlurmUser'}"
    )
    if level == "Operator":
        says = f"{user} is an operator, who can raise limits but cannot mark the jobs"
        return Check("hook rights", "warn", says, fix)
    if re.search(r"^PrivateData *=.*\b(jobs|reservations)\b", settings, re.MULTILINE):
        return Check("hook rights", "fail", f"PrivateData hides part of Slurm from {user}", fix)
    if acts:
        return Check("hook rights", "fail", f"a mode is act, but {user} may not change jobs", fix)
    return Check("hook rights", "ok", f"{user} may read the queue, which is all that observe needs")
