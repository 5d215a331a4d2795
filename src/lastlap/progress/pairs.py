"""Pairs a counter with the stated numbers that give its end, and tells the share from a pair."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from lastlap.progress.belief import Belief, Layer, share_of
from lastlap.progress.record import Counter, Stated

#: The counter ends at the first number, or at the product, quotient or sum of two.
Form = Literal["", "*", "/", "+"]

_PLACES = {"arguments": "the arguments", "input": "an input file", "output": "the output"}


class Pair(Struct, frozen=True, array_like=True):
    """Slots only: no number of the job's."""

    counter: int
    stated: int
    form: Form = ""
    second: int = 0

    def total(self, stated: Mapping[int, Stated]) -> float | None:
        first, second = stated.get(self.stated), stated.get(self.second)
        if first is None or not self.form:
            return first.value if first else None
        return combined(first.value, self.form, second.value) if second else None


def combined(first: float, form: Form, second: float) -> float:
    return first * second if form == "*" else first / second if form == "/" else first + second


def believe(
    layer: Layer,
    pair: Pair,
    counter: Counter,
    stated: Mapping[int, Stated],
    age_s: float,
    shift: float = 0,
    relative: bool = False,
) -> Belief | None:
    """A `relative` total is counted from where a restart began."""
    value, total = counter.at(age_s), pair.total(stated)
    if value is None or total is None:
        return None
    if not relative and total > counter.origin:
        total -= counter.origin
    done = value + shift - counter.origin
    if (share := share_of(done, total)) is None:
        return None
    what = "two numbers" if pair.form else "a number"
    source = f"{what} in {_PLACES[stated[pair.stated].place]}"
    return Belief(share, done, total, layer, source, counter.unit or "step")
