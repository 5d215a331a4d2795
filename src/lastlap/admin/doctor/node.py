"""Checks that this account could watch the jobs on this node."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from lastlap.admin.doctor import units
from lastlap.core.checks import Check
from lastlap.core.config import Config
from lastlap.core.errors import LastlapError
from lastlap.core.machine import short_host_name
from lastlap.core.users import user_name
from lastlap.daemon.node import proc
from lastlap.daemon.node.events import probe
from lastlap.daemon.node.finders.choice import finder_for
from lastlap.daemon.node.finders.pbs import AS_ROOT, PbsFinder

#: By their bits in /proc/PID/status.
CAPABILITIES = {"CAP_DAC_READ_SEARCH": 2, "CAP_SETGID": 6, "CAP_SETUID": 7, "CAP_SYS_PTRACE": 19}
_AGENTS = {"slurm": b"slurmd\n", "pbs": b"pbs_mom\n"}
_UNIT = "run the daemon from deploy/systemd/lastlap-node.service"


def checks(config: Config, name: str) -> Iterator[Check]:
    offer = probe(config.node.events)
    if "perf" in offer.absent:
        fix = f"{_UNIT}, which grants CAP_PERFMON; leave perf_event_paranoid as it is"
        yield Check("perf", "warn", offer.absent["perf"], fix)
    else:
        lacks = f"; not here: {', '.join(offer.absent)}" if offer.absent else ""
        yield Check("perf", "ok", f"{len(offer.events)} events can be counted{lacks}"[:300])
    yield rights(Path("/proc/self/status").read_text())
    if name == short_host_name():
        name = units.node_name(config) or name
    yield _discovery(config, name)


def rights(status: str) -> Check:
    held = re.search(r"^CapEff:\s*([0-9a-f]+)", status, re.MULTILINE)
    bits = int(held[1], 16) if held else 0
    missing = [name for name, bit in CAPABILITIES.items() if not bits >> bit & 1]
    if missing:
        says = f"without {', '.join(missing)}, this account cannot fully watch others' jobs"
        return Check("node rights", "warn", says, _UNIT)
    return Check("node rights", "ok", "this account may look at every user's processes")


def runs_jobs(scheduler: str) -> bool:
    return scheduler in _AGENTS and _is_running(_AGENTS[scheduler])


def _is_running(program: bytes) -> bool:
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
    if not jobs and _is_running(b"slurmstepd\n"):
        says = f"Slurm runs steps here, but as uid {os.geteuid()} none is found for node {name}"
        return Check("discovery", "warn", says, f"give Slurm's name for it with --name; {_UNIT}")
    held = sum(job.cgroup is not None for job in jobs)
    return Check("discovery", "ok", f"jobs on {name} now: {len(jobs)}, of which in cgroups: {held}")
