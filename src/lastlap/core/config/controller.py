"""The `[controller]` table."""

import re
from pathlib import Path
from typing import Literal

from lastlap.core.config.section import Section
from lastlap.core.durations import Duration


class ControllerConfig(Section, frozen=True, kw_only=True):
    """Where the controller listens, and what it loads and keeps."""

    #: The `HOST:PORT` to listen on. `*` is every IPv4 interface; an IPv6 address goes in brackets.
    listen: str = "127.0.0.1:7811"
    #: The `HOST:PORT` that the other services connect to, if that is not `listen`.
    address: str | None = None
    #: Folders of trained models; with none, the shipped bundle.
    bundles: tuple[Path, ...] = ()
    #: How long ended jobs and decisions are kept. At least an hour.
    retention: Duration = Duration(90 * 86400)
    #: How the last-phase classifier joins a job's nodes: `"aggregate"`, `"vote"` or `"select"`.
    multi_node: Literal["aggregate", "vote", "select"] = "aggregate"
    #: How many profiles of each program are kept for training.
    profiles_per_app: int = 50
    #: The `HOST:PORT` at which Prometheus metrics are served; `""` for none.
    metrics: str = "127.0.0.1:7812"
    #: A program, by its full path or on `PATH`, and its arguments, run on each decision.
    on_decision: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for address in filter(None, (self.address, self.metrics)):
            check_address(address)
        check_address(self.listen)
        if self.metrics.startswith("ipc://"):
            raise ValueError("metrics must be HOST:PORT")
        if self.retention < 3600:
            raise ValueError("retention must be at least 1h")
        if self.profiles_per_app < 0:
            raise ValueError("profiles_per_app must not be negative")
        if any("\0" in word for word in self.on_decision):
            raise ValueError("on_decision cannot hold a null character")


def check_address(address: str) -> None:
    """Accepts `HOST:PORT`, with an IPv6 address in brackets, or a socket as `ipc://PATH`."""
    label = "[A-Za-z0-9_*-]{1,63}"
    host = rf"{label}(?:\.{label})*\.?|\[[0-9A-Fa-f:.]+\]"
    match = re.fullmatch(rf"(?:{host}):([0-9]{{1,5}})", address)
    if not re.fullmatch(r"ipc://[^\0]+", address) and not (match and 0 < int(match[1]) < 65536):
        raise ValueError(f"{address!r} is not HOST:PORT, with a port from 1 to 65535")
