"""Guesses, on a first run, which stated number a counter is heading for, mostly by names."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from lastlap.core.beliefs import Belief
from lastlap.core.learned_pairs import SlotPair
from lastlap.core.run_numbers import RisingNumber, RunNumbers, StatedNumber
from lastlap.progress.names import TIME
from lastlap.progress.pairs import believe
from lastlap.progress.shares import has_stalled

_MAX_TOTALS = 16
_LEAST_BLOCK = 0.05
#: A bare argument that is further off than this may as well be a seed or a size.
_LEAST_BARE = 0.15
_PLACES = ("output", "input", "arguments")
#: Programs use these for each other.
_STEPS = ("step", "iteration", "cycle", "sweep", "update", "round", "tree")


def named_total(numbers: RunNumbers, unit: str, age_s: float) -> StatedNumber | None:
    totals = [each for each in _totals(numbers.stated_at(age_s)) if each.unit == unit]
    return totals[0] if totals else None


def with_early_stop(belief: Belief | None, numbers: RunNumbers, age_s: float) -> Belief | None:
    """A total is only a cap for a job whose patience can run out before it."""
    stated = numbers.stated_at(age_s).values()
    if belief and any(each.role == "patience" and each.value < belief.total for each in stated):
        return replace(belief, cap=True)
    return belief


def guess(numbers: RunNumbers, age_s: float) -> Belief | None:
    found = best_named(numbers, age_s)
    return found[1] if found else _by_elimination(numbers, age_s)


def _by_elimination(numbers: RunNumbers, age_s: float) -> Belief | None:
    """As in `heat 512 20000`: the one bare argument that a named counter can be heading for."""
    stated = numbers.stated_at(age_s)
    bare = {s.value: s for s in stated.values() if s.bare and s.place == "arguments"}
    counters = (c for c in numbers.counters if bare and c.unit and _is_plausible(c, age_s))
    beliefs = [
        belief
        for counter in counters
        for total in bare.values()
        if total.value > counter.origin
        if (
            belief := believe("guessed", SlotPair(counter.slot, total.slot), counter, stated, age_s)
        )
        if belief.share >= _LEAST_BARE and not _was_start_up(counter, belief.share, age_s)
    ]
    if len({belief.total for belief in beliefs}) != 1:
        return None
    belief = max(beliefs, key=lambda each: each.share)
    return replace(belief, source=f"{belief.source}, going by its size", cap=True)


def best_named(numbers: RunNumbers, age_s: float) -> tuple[SlotPair, Belief] | None:
    stated = numbers.stated_at(age_s)
    totals = _totals(stated)
    dt = next((each for each in stated.values() if each.role == "dt"), None)
    best: dict[str, tuple[tuple[float, ...], SlotPair, Belief]] = {}
    for counter in numbers.counters if totals else ():
        if not _is_plausible(counter, age_s):
            continue
        for fit, pair, total in _pairs(counter, totals, dt):
            belief = believe("guessed", pair, counter, stated, age_s)
            # A total that the counter began beyond is some other number.
            if belief is None or (pair.total(stated) or 0) <= counter.origin:
                continue
            if _was_start_up(counter, belief.share, age_s):
                continue
            # A count with no name is more often of steps than of time.
            cap = total.role == "limit" or (total.unit == TIME and not counter.unit)
            rank = (fit, not cap, _PLACES.index(total.place), belief.total, belief.share)
            if total.unit not in best or rank > best[total.unit][0]:
                source = f"{belief.source}, going by the name"
                best[total.unit] = rank, pair, replace(belief, source=source, cap=cap)
    if not best:
        return None
    # Given both a last step and an end time, a run stops at whichever comes first.
    _, pair, belief = max(best.values(), key=lambda each: (*each[0][:2], each[2].share))
    return pair, belief


def _totals(stated: Mapping[int, StatedNumber]) -> list[StatedNumber]:
    totals = [
        each
        for each in stated.values()
        if each.role in ("total", "limit")
        and (each.unit == TIME or (each.value > 1 and float(each.value).is_integer()))
    ]
    return sorted(totals, key=lambda each: -_PLACES.index(each.place))[:_MAX_TOTALS]


def _is_plausible(counter: RisingNumber, age_s: float) -> bool:
    """It has a name or a telling place, and is neither an inner loop nor the wall clock."""
    if counter.at(age_s) is None or any(restart_s <= age_s for restart_s in counter.restarts_s):
        return False
    readings = [reading for reading in counter.readings if reading[0] <= age_s]
    if counter.unit == TIME and counter.is_clock(age_s):
        return False
    # Any table has a rising first column, so one with no name must rise at two moments.
    return bool(counter.unit) or (counter.leading and len(readings) >= 2)


def _was_start_up(counter: RisingNumber, share: float, age_s: float) -> bool:
    """A count that came in one block, as from a buffer, is given the time that its rate asks."""
    ages_s = [seen_s for seen_s, _ in counter.readings if seen_s <= age_s]
    awaited = len(ages_s) == 1 and share >= _LEAST_BLOCK and share * age_s < ages_s[0]
    return has_stalled(ages_s[0], ages_s[-1], age_s) and not awaited


def _pairs(
    counter: RisingNumber, totals: list[StatedNumber], dt: StatedNumber | None
) -> Iterator[tuple[int, SlotPair, StatedNumber]]:
    """With how well the names fit, from 0 to 3."""
    for total in totals:
        # A closing summary repeats the count.
        if total.line > counter.line:
            continue
        plain = SlotPair(counter.slot, total.slot)
        if counter.unit == total.unit:
            yield 3, plain, total
        elif counter.unit in _STEPS and total.unit in _STEPS:
            yield 2, plain, total
        elif dt and counter.unit == TIME and total.unit == "step":
            yield 1, SlotPair(counter.slot, total.slot, "*", dt.slot), total
        elif dt and counter.unit == "step" and total.unit == TIME:
            yield 1, SlotPair(counter.slot, total.slot, "/", dt.slot), total
        elif not counter.unit and total.role == "total":
            yield 0, plain, total
