"""Keeps what a reader's named groups have captured."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime

from lastlap.progress.formulas import UNKNOWN

_MAX_PARTS = 256
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def number_in(text: str) -> float:
    """An empty group is a flag, and counts as 1. A date counts as seconds."""
    try:
        if _DATE.match(text):
            return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
        return float(text.replace(",", "").lower().replace("d", "e") or 1)
    except ValueError:
        return UNKNOWN


@dataclass
class CapturedValues:
    """The values of one name, as far as formulas can ask about them."""

    first: float
    last: float
    highest: float
    sum: float = 0.0
    count: int = 0
    #: How far it has risen in all, across resets.
    advance: float = 0.0
    line: int = 0
    #: False after a skipped stretch, when the next value is a new starting point.
    joined: bool = True
    parts: dict[str, float] = field(default_factory=dict)

    @property
    def each(self) -> float:
        return sum(self.parts.values())


class Captures:
    """The histories from one log, or from one deck."""

    def __init__(self) -> None:
        self.histories: dict[str, CapturedValues] = {}

    def add(self, name: str, value: float, line: int, part: str = "", times: float = 1) -> None:
        history = self.histories.get(name)
        if history is None:
            history = self.histories[name] = CapturedValues(value, value, value)
        if history.joined:
            # After a fall, the count is taken to have begun again at zero.
            history.advance += value - history.last if value >= history.last else value
        history.last, history.highest = value, max(value, history.highest)
        history.sum += value * times
        history.count += 1
        history.line, history.joined = line, True
        if part in history.parts or len(history.parts) < _MAX_PARTS:
            history.parts[part] = value

    def disjoin(self) -> None:
        for history in self.histories.values():
            history.joined = False


def look_up(word: str, name: str, *places: Captures) -> float:
    """The answer from the first of these places that has the name."""
    for place in places:
        if history := place.histories.get(name):
            return float(getattr(history, word))
    return 0.0 if word in ("count", "line") else UNKNOWN
