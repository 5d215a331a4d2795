"""Counts for each interval, as other tools write them, and the profile that they add up to."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median_low

from lastlap.core import channels
from lastlap.core.errors import FormatError
from lastlap.core.jobs import State
from lastlap.core.profiles import Profile
from lastlap.core.series import Series

MAX_CHANNELS = 256
#: Intervals times channels.
MAX_VALUES = 5_000_000

_SPELLINGS = {
    "cs": channels.CONTEXT_SWITCHES,
    "faults": channels.PAGE_FAULTS,
    "migrations": channels.CPU_MIGRATIONS,
    "cpu-cycles": "cycles",
    "branch-instructions": "branches",
}
KNOWN_EVENTS = {
    *_SPELLINGS,
    *_SPELLINGS.values(),
    *channels.GAUGES,
    *(channels.TASK_CLOCK, channels.CPU_CLOCK, channels.MINOR_FAULTS, channels.MAJOR_FAULTS),
    *(channels.INSTRUCTIONS, "branch-misses", "cache-misses", "cache-references"),
}


@dataclass(frozen=True, kw_only=True)
class Samples:
    """What was counted in each interval; `None` where it was not measured."""

    #: When each interval ended, strictly rising from above zero.
    ends_s: list[float]
    columns: dict[str, list[float | None]]
    coverage: dict[str, float] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    #: What the person importing should know about how the file was read.
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not self.columns:
            raise FormatError("it holds no event that was counted")
        if any(later <= earlier for earlier, later in pairwise(self._ages_s())):
            raise FormatError("an interval must last at least a microsecond")

    def profile(self, app: str, input: str = "", outcome: State = "completed") -> Profile:
        ages_s = self._ages_s()
        spans_s = [later - earlier for earlier, later in pairwise(ages_s)]
        rows = zip(*(_readings(name, column) for name, column in self.columns.items()), strict=True)
        return Profile(
            app=app,
            input=input,
            outcome=outcome,
            duration_s=ages_s[-1],
            # The last interval is cut short by the exit.
            period_s=float(f"{median_low(spans_s[:-1] or spans_s):.3g}"),
            series=(Series("job", tuple(self.columns), ages_s, tuple(rows)),),
            coverage=self.coverage,
            absent=self.absent,
        )

    def _ages_s(self) -> tuple[float, ...]:
        return (0.0, *(round(end_s, 6) for end_s in self.ends_s))


def channel_name(event: str) -> str:
    """The name that the node daemon would give the same event."""
    plain = event.lower().replace("_", "-").replace(" ", "-")
    return _SPELLINGS.get(plain) or (plain if plain in KNOWN_EVENTS else event)


def check_size(intervals: int, events: int) -> None:
    if events > MAX_CHANNELS:
        raise FormatError(f"it has over {MAX_CHANNELS} events, which is the limit")
    if intervals * events > MAX_VALUES:
        raise FormatError(f"it has over {MAX_VALUES:,} counts, which is the limit")


def _readings(name: str, column: list[float | None]) -> Iterator[float | None]:
    if name in channels.GAUGES:
        yield from (None, *column)
        return
    total = 0.0
    yield total
    for count in column:
        total += count or 0.0
        yield None if count is None else total
