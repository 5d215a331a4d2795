"""Describes the hardware that a profile was recorded on or a node runs on, and names this host."""

import os

from msgspec import Struct


class Machine(Struct, frozen=True, kw_only=True):
    """What decides whether counts from one node mean the same on another."""

    arch: str = ""
    cpu: str = ""
    cores: int = 0
    memory_bytes: int = 0
    kernel: str = ""

    @property
    def kind(self) -> str:
        """The machine type: models and equations are fitted for one of these."""
        return f"{self.arch} {self.cpu}".strip() or "unknown"


def short_name(node: str) -> str:
    """Schedulers and hosts disagree on whether a name includes the domain."""
    return node if node[:1].isdigit() else node.partition(".")[0]


def short_host_name() -> str:
    return os.uname().nodename.partition(".")[0]
