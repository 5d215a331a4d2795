"""Checks that this account could read the scheduler's queue and, in `act` mode, change jobs."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import closing

from lastlap.admin.doctor.units import service_uid
from lastlap.core.checks import Check
from lastlap.core.config import Config
from lastlap.core.errors import LastlapError
from lastlap.core.users import user_name
from lastlap.plugin.programs import Programs
from lastlap.plugin.schedulers import open_scheduler

#: With whether no job can be extended without it.
_PBS_SETTINGS = {
    "manager": True,
    "dedicated time": True,
    "job history": False,
    "strict_ordering": False,
}


def checks(config: Config) -> Iterator[Check]:
    try:
        with closing(open_scheduler(config)) as scheduler:
            features, snapshot = dict(scheduler.features()), scheduler.snapshot()
    except LastlapError as error:
        fix = "see that the scheduler is up, and that its commands are on this account's PATH"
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
    if config.scheduler == "slurm":
        yield from _slurm(config)
    else:
        yield from pbs_settings(config.acts, features)


def pbs_settings(acts: bool, features: Mapping[str, str]) -> Iterator[Check]:
    """The adapter words a missing feature as `no: WHAT; FIX`."""
    for name, needed in _PBS_SETTINGS.items():
        state = features.get(name, "yes")
        says, _, fix = state.removeprefix("no: ").partition("; ")
        if state == "yes":
            yield Check(name, "ok", "as lastlap needs it")
        else:
            yield Check(name, "fail" if acts and needed else "warn", says, fix or "see docs/pbs.md")


def _slurm(config: Config) -> Iterator[Check]:
    programs, uid = Programs(config.hook.timeout, os.environ), service_uid(config, "hook")
    user = user_name(uid)
    settings = programs.output("scontrol", "show", "config")
    users = programs.run("scontrol", "-o", "show", "assoc_mgr", "flags=users", f"users={user}").out
    yield slurm_rights(config.acts, user, uid, settings, users)
    if ends_jobs_over_allocation(settings):
        records = programs.run("scontrol", "-o", "show", "assoc_mgr", "flags=assoc,qos").out
        yield from allocations(records)


def ends_jobs_over_allocation(settings: str) -> bool:
    found = re.search(r"^AccountingStorageEnforce *= (\S+)", settings, re.MULTILINE)
    enforced = found[1].split(",") if found else []
    return "limits" in enforced and "safe" not in enforced


def allocations(records: str) -> Iterator[Check]:
    """Warns of the accounts and QOS whose running jobs share an allocation of time."""
    owner = r"^(?:ClusterName=\S+ Account=([^ ]+)|QOS=([^ (]+))"
    found = re.findall(owner + r".* Grp(?:Wall=|TRESMins=\S*=)[0-9]", records, re.MULTILINE)
    names = sorted({f"account {account}" if account else f"QOS {qos}" for account, qos in found})
    if names:
        whose = ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")
        says = (
            f"extra time counts against the GrpTRESMins or GrpWall of {whose}, and Slurm ends "
            "all the running jobs that share one when it is used up"
        )
        fix = "add `safe` to AccountingStorageEnforce, or give their jobs a rule with never = true"
        yield Check("allocations", "warn", says, fix)


def slurm_rights(acts: bool, user: str, uid: int, settings: str, users: str) -> Check:
    """From the output of `scontrol show config` and of `scontrol show assoc_mgr`."""
    owner = re.search(r"^SlurmUser *= (\S+)\(([0-9]+)\)", settings, re.MULTILINE)
    found = re.search(rf"UserName=\S*\({uid}\) .*?AdminLevel=(\w+)", users)
    level = found[1] if found else "None"
    if uid == 0 or (owner and int(owner[2]) == uid) or level == "Administrator":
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
