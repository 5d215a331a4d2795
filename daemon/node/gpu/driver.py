"""What a vendor's driver must tell of its GPUs, and which driver this node has."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field

from lastlap.core.errors import LastlapError


class GpuDriverError(LastlapError):
    """No GPU could be read."""


@dataclass(frozen=True, kw_only=True, slots=True)
class GpuSample:
    """One GPU, or one MIG instance, at one moment. What the driver does not tell is `None`."""

    #: Its number on the node, such as `3`, or `3.1` for an instance of that GPU.
    id: str
    model: str = ""
    #: Why it could not be read.
    trouble: str | None = None
    #: The share of the last moments in which a kernel ran.
    busy: float | None = None
    watts: float | None = None
    limit_watts: float | None = None
    #: Since the driver was loaded.
    joules: float | None = None
    #: The memory of each process that uses it, by pid.
    memory_bytes: dict[int, int | None] = field(default_factory=dict)
    #: The processes that only draw, as a display server does on every GPU.
    drawing: frozenset[int] = frozenset()
    #: Each process's part of `busy`, where there are several.
    busy_by_pid: dict[int, float] | None = None


#: Reads every GPU, and leaves none open. It may raise `GpuDriverError`, or never return.
ReadGpus = Callable[[], list[GpuSample]]


def installed_driver() -> ReadGpus | None:
    """Another vendor needs a module like `nvml`, and a test for its library here."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    from lastlap.daemon.node.gpu.nvml import Nvml

    return Nvml().read
