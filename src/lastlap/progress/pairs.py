"""Pairs a counter with the stated numbers that give its end, and tells the share from a pair."""

from collections.abc import Mapping

from lastlap.core.beliefs import Belief, Layer
from lastlap.core.learned_pairs import SlotPair
from lastlap.core.run_numbers import RisingNumber, StatedNumber
from lastlap.progress.shares import share_of

_PLACES = {"arguments": "the arguments", "input": "an input file", "output": "the output"}


def believe(
    layer: Layer,
    pair: SlotPair,
    counter: RisingNumber,
    stated: Mapping[int, StatedNumber],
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
    unit = "" if pair.form else stated[pair.stated].unit
    unnamed = "step" if float(counter.stride).is_integer() else "position"
    unit = counter.unit or unit or unnamed
    return Belief(share, done, total, layer, source, unit, moved_s=counter.moved_s(age_s))
