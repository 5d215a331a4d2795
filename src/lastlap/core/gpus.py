"""What a job does with its GPUs, as a forecast tells it."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from lastlap.core.durations import format_duration

#: `unknown` is for GPUs whose utilisation or power is not measured, such as MIG instances.
GpuState = Literal["working", "hung", "idle", "unknown"]


class GpuUse(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """For the whole job, at its newest reading."""

    state: GpuState
    #: For how long they have been hung or idle.
    for_s: float = 0.0
    #: How many the scheduler gave it, and on how many it has run anything.
    allocated: int = 0
    used: int | None = None
    #: Lately: the mean utilisation of those that it uses, from 0 to 1, and their total power.
    busy: float | None = None
    watts: float | None = None
    memory_bytes: float | None = None

    @property
    def problem(self) -> str | None:
        """A clause that says what is wrong, if anything is."""
        if self.state == "hung":
            return (
                f"its GPUs have been fully busy at low, flat power for "
                f"{format_duration(self.for_s)} with no progress, as in a stuck collective"
            )
        if self.state == "idle":
            return f"its GPUs have been idle for {format_duration(self.for_s)}"
        return None

    @property
    def brief(self) -> str:
        """For a table, as in "4 96%" or "1 idle"."""
        doing = "?" if self.busy is None else f"{self.busy:.0%}"
        return f"{self.allocated or self.used} {self.state if self.problem else doing}"

    @property
    def summary(self) -> str:
        """As in "2 of 4 used, 96% busy, 620 W, 31.0 GB"."""
        if self.used is None:
            return f"{self.allocated}, which are not measured"
        figures = (
            f"{self.used} of {self.allocated} used" if self.allocated else f"{self.used} used",
            "utilisation not measured" if self.busy is None else f"{self.busy:.0%} busy",
            self.watts is not None and f"{self.watts:,.0f} W",
            self.memory_bytes and f"{self.memory_bytes / 1e9:,.1f} GB",
        )
        return ", ".join(figure for figure in figures if isinstance(figure, str))


def inventory(models: Iterable[str]) -> str:
    """As in "8 x NVIDIA A100"."""
    return ", ".join(f"{count} x {model}" for model, count in Counter(models).items())
