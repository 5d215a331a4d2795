"""Checks that the node's unit, or without one this account, could watch the jobs here."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from lastlap.admin.doctor import units
from lastlap.core.checks import Check
from lastlap.core.config import Config
from lastlap.core.errors import LastlapError
from lastlap.core.machine import short_host_name
from lastlap.core.schedulers import SCHEDULERS
from lastlap.core.users import user_name
from lastlap.daemon.node import syscalls
from lastlap.daemon.node.finders.choice import finder_for
from lastlap.daemon.node.finders.pbs import AS_ROOT, PbsFinder
from lastlap.daemon.node.finders.slurm import SlurmFinder, runs_steps
from lastlap.daemon.node.perf import event_open
from lastlap.daemon.node.perf.events import AvailableEvents, probe
from lastlap.daemon.node.procfs import proc

#: What it takes to look at other users' processes and files.
CAPABILITIES = ("CAP_DAC_READ_SEARCH", "CAP_SETGID", "CAP_SETUID", "CAP_SYS_PTRACE")
_UNIT = "run the daemon from deploy/systemd/lastlap-node.service"
_SYS_ADMIN = (
    "run `deploy/systemd/install.sh node-sys-admin` and restart lastlap-node, or set "
    "kernel.perf_event_paranoid to 2; above 2, Debian's and Ubuntu's kernels ask for CAP_SYS_ADMIN"
)
_ADMIN, _PERFMON = (syscalls.CAPABILITIES[name] for name in ("CAP_SYS_ADMIN", "CAP_PERFMON"))


def checks(config: Config, name: str) -> Iterator[Check]:
    granted = units.node_capabilities(config)
    who, held = "this account", syscalls.capabilities()[0]
    if granted is not None:
        who, held = "lastlap-node", sum(syscalls.CAPABILITIES.get(each, 0) for each in granted)
    yield _perf(config, who, held)
    yield rights(who, held)
    if name == short_host_name():
        name = units.node_name(config) or name
    yield _discovery(config, name)


def _perf(config: Config, who: str, held: int) -> Check:
    """Tries the events with those capabilities, on a thread that can be thrown away."""
    level, usable = event_open.paranoid_level(), held & syscalls.capabilities()[1]
    patched = level is not None and level > 2 and not held & _ADMIN

    def try_events() -> AvailableEvents:
        syscalls.set_capabilities(usable, usable)
        return probe(config.node.events)

    with ThreadPoolExecutor(1) as thread:
        available = thread.submit(try_events).result()
    if "perf" not in available.absent:
        if not held & (_ADMIN | _PERFMON):
            says = f"without CAP_PERFMON, {who} can count only its own processes"
            fix = f"{_UNIT}; where CAP_PERFMON is unknown, add the drop-in node-sys-admin"
            return Check("perf", "warn", says, fix)
        lacks = f"; missing here: {', '.join(available.absent)}" if available.absent else ""
        return Check("perf", "ok", f"{len(available.events)} events can be counted{lacks}"[:300])
    if (held ^ usable) & (_ADMIN | _PERFMON) and not patched:
        says = f"this account cannot try perf with the rights of {who}"
        return Check("perf", "warn", says, "run `lastlap doctor` as root")
    fix = _SYS_ADMIN if patched else f"{_UNIT}, outside any container that filters system calls"
    return Check("perf", "warn", f"for {who}, {available.absent['perf']}", fix)


def rights(who: str, held: int) -> Check:
    missing = [name for name in CAPABILITIES if not held & syscalls.CAPABILITIES[name]]
    if missing:
        says = f"without {', '.join(missing)}, {who} cannot fully watch other users' jobs"
        return Check("node rights", "warn", says, _UNIT)
    return Check("node rights", "ok", f"{who} may look at every user's processes")


def runs_jobs(scheduler: str) -> bool:
    program = f"{SCHEDULERS[scheduler].node_daemon}\n".encode()
    return any(proc.read(f"/proc/{pid}/comm") == program for pid in proc.numbered("/proc"))


def _discovery(config: Config, name: str) -> Check:
    if not runs_jobs(config.scheduler):
        says = f"no {config.scheduler} daemon that starts jobs is seen on this host"
        return Check("discovery", "warn", says, "start it, or run this on a compute node")
    try:
        finder, uid = finder_for(config.scheduler, name), units.service_uid(config, "node")
        if uid and isinstance(finder, PbsFinder) and finder.needs_root():
            says = f"PBS's cgroup hook is not in use here, so {user_name(uid)} cannot list the jobs"
            return Check("discovery", "fail", says, AS_ROOT)
        jobs = finder.find()
    except (LastlapError, OSError) as error:
        return Check("discovery", "fail", f"cannot list the jobs: {error}", _UNIT)
    if not jobs and isinstance(finder, SlurmFinder) and runs_steps():
        who = user_name(os.geteuid())
        says = f"Slurm runs jobs on this host, but {who} finds none under the node name {name}"
        fix = "if Slurm has another name for this node, give it with --name to both "
        fix += f"`lastlap doctor` and `lastlap node`; otherwise {_UNIT}"
        return Check("discovery", "warn", says, fix)
    held = sum(job.cgroup is not None for job in jobs)
    return Check("discovery", "ok", f"jobs on {name} now: {len(jobs)}, of which in cgroups: {held}")
