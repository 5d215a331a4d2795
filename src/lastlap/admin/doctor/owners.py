"""Checks that jobs' owners can reach lastlap from this host."""

import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from lastlap.core.checks import Check
from lastlap.core.config import Config
from lastlap.core.errors import LastlapError
from lastlap.core.keys import authorized
from lastlap.core.wire import owner
from lastlap.core.wire.owner_client import ask_daemon


def socket_of(part: str) -> Path:
    usual = owner.LOGIN_SOCKET if part == "login" else owner.NODE_SOCKET
    return Path(os.environ.get("LASTLAP_SOCKET") or usual)


def checks(config: Config, parts: Collection[str]) -> Iterator[Check]:
    if "controller" in parts and "login" not in dict(authorized(config.keys)):
        says = "no login key is accepted, so users cannot see their jobs from a login host"
        fix = f"lastlap keys add login any -o {config.keys}"
        yield Check("owners", "warn" if config.takes_requests else "ok", says, fix)
    if "login" in parts:
        yield _served(socket_of("login"), "systemctl enable --now lastlap-login")
    elif "node" in parts and socket_of("node").exists():
        yield _served(socket_of("node"), "systemctl restart lastlap-node")


def _served(path: Path, start: str) -> Check:
    """Asks as a user would, so that the answer has come all the way from the controller."""
    try:
        answer = ask_daemon(owner.AskOwnJobs(most=1), owner.OwnJobs, path)
    except LastlapError as error:
        return Check("owners", "fail", str(error), f"{start}; if it runs, read its log")
    real = path.resolve()
    rights = [(real, stat.S_IWOTH, "w"), *((each, stat.S_IXOTH, "x") for each in real.parents)]
    for place, bit, letter in rights:
        if not place.stat().st_mode & bit:
            says = f"not every user may reach {path}"
            return Check("owners", "warn", says, f"chmod o+{letter} {place}")
    jobs = f"their jobs on {answer.node}" if answer.node else "all their jobs"
    return Check("owners", "ok", f"{path} answers users about {jobs}")
