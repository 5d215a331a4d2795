"""The numbers of one run that might tell its progress, with no text: a profile can hold them."""

from bisect import bisect_right
from typing import Literal

from msgspec import Struct

#: `limit` is a total that is seldom reached, `dt` the length of a step, `interval` the number of
#: steps between two outputs, and `patience` the number without a gain that ends a training.
Role = Literal["", "total", "limit", "dt", "interval", "patience"]
Place = Literal["arguments", "input", "output"]


class StatedNumber(Struct, frozen=True, array_like=True):
    """A number that the job was given, or printed and did not change."""

    #: A keyed hash of the words around it.
    slot: int
    value: float
    place: Place
    role: Role = ""
    unit: str = ""
    since_s: float = 0.0
    #: How many lines of output had been read before it.
    line: int = 0
    #: When another value was printed in its place.
    until_s: float | None = None
    #: No word tells what it is.
    bare: bool = False


class RisingNumber(Struct, frozen=True, array_like=True):
    """A number that kept rising. Where it began again, the earlier passes are added to it."""

    slot: int
    #: Ages and values, from its first rise.
    readings: tuple[tuple[float, float], ...]
    unit: str = ""
    #: It was in the names of files, or was a whole number at the start of a line.
    leading: bool = False
    #: Above zero in a run that carries on from another.
    origin: float = 0.0
    #: Its usual rise, at the end.
    stride: float = 1.0
    rises: int = 2
    line: int = 0
    restarts_s: tuple[float, ...] = ()
    #: When it proved to be no counter.
    until_s: float | None = None

    def at(self, age_s: float) -> float | None:
        index = bisect_right(self.readings, age_s, key=lambda reading: reading[0])
        gone = self.until_s is not None and self.until_s <= age_s
        return None if gone or index == 0 else self.readings[index - 1][1]

    def moved_s(self, age_s: float) -> float:
        """When it last moved, up to that age. It must have been read by then."""
        return self.readings[bisect_right(self.readings, age_s, key=lambda each: each[0]) - 1][0]

    def is_clock(self, age_s: float) -> bool:
        """Until that age, it rose by about one a second."""
        readings = [reading for reading in self.readings if reading[0] <= age_s]
        (began_s, first), (moved_s, last) = readings[0], readings[-1]
        return abs(last - first - (moved_s - began_s)) < 0.1 * (last - first)


class RunNumbers(Struct, frozen=True):
    stated: tuple[StatedNumber, ...] = ()
    counters: tuple[RisingNumber, ...] = ()

    def stated_at(self, age_s: float) -> dict[int, StatedNumber]:
        return {
            each.slot: each
            for each in self.stated
            if each.since_s <= age_s and (each.until_s is None or age_s < each.until_s)
        }
