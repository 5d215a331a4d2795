"""Checks the services as systemd has them, where they were installed from deploy/systemd."""

import os
import pwd
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from lastlap.core.checks import Check
from lastlap.core.config import Config
from lastlap.core.errors import LastlapError
from lastlap.plugin.programs import Programs

_KEYS = Path("/etc/lastlap/keys")
_TIMEOUT_S = 2.0


def checks(config: Config, parts: Collection[str]) -> Iterator[Check]:
    for part in ("controller", "hook", "node"):
        unit = _properties(config, part) if part in parts else {}
        # The controller's host holds the hook's key even where the hook runs elsewhere.
        elsewhere = part == "hook" and unit.get("UnitFileState") != "enabled"
        if unit and not elsewhere:
            yield service(f"lastlap-{part}", unit)


def service(name: str, unit: Mapping[str, str]) -> Check:
    if unit["SubState"] == "running":
        return Check("service", "ok", f"{name} runs as {unit['User']}")
    if unit["SubState"] == "dead":
        return Check("service", "warn", f"{name} is not started", f"systemctl enable --now {name}")
    says = f"{name} is not running ({unit['SubState']})"
    return Check("service", "fail", says, f"`journalctl -u {name}` says why")


def hook_uid(config: Config) -> int:
    """Root may do anything, which says nothing of the account that the unit runs under."""
    user = _properties(config, "hook").get("User", "") if os.geteuid() == 0 else ""
    try:
        return int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
    except KeyError:
        return os.geteuid()


def _properties(config: Config, part: str) -> dict[str, str]:
    """Empty if there is no such unit, or it serves another configuration."""
    if config.keys != _KEYS:
        return {}
    wanted = "--property=LoadState,SubState,UnitFileState,User"
    try:
        shown = Programs(_TIMEOUT_S, os.environ).output(
            "systemctl", "show", wanted, f"lastlap-{part}.service"
        )
    except LastlapError:
        return {}
    unit = dict(line.partition("=")[::2] for line in shown.splitlines())
    return unit if unit.get("LoadState") == "loaded" else {}
