"""Checks the services as systemd has them, where they were installed from deploy/systemd."""

import os
import pwd
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from lastlap.core.checks import Check
from lastlap.core.config import Config
from lastlap.core.errors import LastlapError
from lastlap.plugin.subprocesses import Subprocesses

_KEYS = Path("/etc/lastlap/keys")
_TIMEOUT_S = 2.0
_SERVICES = ("controller", "hook", "node", "login")
_WANTED = (
    "--property=LoadState,SubState,UnitFileState,User,Group,ExecStart,"
    "ProtectSystem,StateDirectory,ReadWritePaths,AmbientCapabilities,CapabilityBoundingSet,"
    "PrivateDevices"
)


def checks(config: Config, parts: Collection[str]) -> Iterator[Check]:
    for part, unit in installed(config, parts).items():
        yield service(f"lastlap-{part}", unit)
        if part == "hook" and _lacks_release_timer(config):
            says = "if the hook dies, nothing undoes its shields, lifts and estimates"
            yield Check("service", "warn", says, "systemctl enable --now lastlap-release.timer")


def _lacks_release_timer(config: Config) -> bool:
    return (
        config.scheduler == "slurm"
        and (config.acts_on("preempt") or config.acts_on("backfill"))
        and _properties(config, "release.timer").get("SubState") not in ("waiting", "running")
    )


def installed(config: Config, parts: Collection[str]) -> dict[str, dict[str, str]]:
    """The properties of each of these parts' units that is meant to run on this host."""
    found = {p: _properties(config, f"{p}.service") for p in _SERVICES if p in parts}
    # The controller's host holds the hook's and the login key even where those run elsewhere.
    return {
        part: unit
        for part, unit in found.items()
        if unit and (part not in ("hook", "login") or unit.get("UnitFileState") == "enabled")
    }


def service(name: str, unit: Mapping[str, str]) -> Check:
    if unit["SubState"] == "running":
        return Check("service", "ok", f"{name} runs as {unit['User']}")
    if unit["SubState"] == "dead":
        return Check("service", "warn", f"{name} is not started", f"systemctl enable --now {name}")
    says = f"{name} is not running ({unit['SubState']})"
    return Check("service", "fail", says, f"`journalctl -u {name}` says why")


def service_uid(config: Config, part: str) -> int:
    """Root may do anything, which says nothing of the account that the unit runs under."""
    return uid_of(_properties(config, f"{part}.service")) if os.geteuid() == 0 else os.geteuid()


def uid_of(unit: Mapping[str, str]) -> int:
    """The unit's account, or this one if it names none that is known."""
    user = unit.get("User", "")
    try:
        return int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
    except KeyError:
        return os.geteuid()


def node_capabilities(config: Config) -> list[str] | None:
    """Those that the node's unit gives the daemon; None if there is no such unit."""
    unit = _properties(config, "node.service")
    if not unit:
        return None
    bounds = unit.get("CapabilityBoundingSet", "").upper().split()
    if unit.get("User", "") in ("", "root", "0"):
        return bounds
    return [name for name in unit.get("AmbientCapabilities", "").upper().split() if name in bounds]


def hides_devices(config: Config) -> bool:
    """Whether the node's unit keeps the daemon from every real device."""
    return _properties(config, "node.service").get("PrivateDevices") == "yes"


def node_name(config: Config) -> str | None:
    """The `--name` that the node's unit gives the daemon, if it gives one."""
    command = _properties(config, "node.service").get("ExecStart", "")
    found = re.search(r" --name[ =]([^ ;]+)", command)
    return found and found[1]


def _properties(config: Config, name: str) -> dict[str, str]:
    """Empty if there is no such unit, or it serves another configuration."""
    if config.keys != _KEYS:
        return {}
    try:
        shown = Subprocesses(_TIMEOUT_S, os.environ).output(
            "systemctl", "show", _WANTED, f"lastlap-{name}"
        )
    except LastlapError:
        return {}
    unit = dict(line.partition("=")[::2] for line in shown.splitlines())
    return unit if unit.get("LoadState") == "loaded" else {}
