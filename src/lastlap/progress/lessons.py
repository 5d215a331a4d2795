"""Learns from ended runs which counter ends at which stated number, and applies that."""

import math
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import permutations

from msgspec import Struct
from msgspec.structs import replace

from lastlap.progress.belief import Belief
from lastlap.progress.named import best_named
from lastlap.progress.pairs import Form, Pair, believe, combined
from lastlap.progress.record import Counter, Record, Stated

MAX_PAIRS = 24
_MAX_MARKS = 4
#: Two numbers can be combined to give almost anything, so only this many are tried.
_MAX_OPERANDS = 32
_FORMS: tuple[Form, ...] = ("*", "/", "+")
#: A pair that has been overshot is dropped, until it has held this many times as often.
_HELD_PER_MISLED = 4


class Taught(Struct, frozen=True, array_like=True):
    """What runs have shown of one pair."""

    pair: Pair
    #: Runs whose counter ended at the total, short of it, and beyond it.
    held: int = 0
    early: int = 0
    misled: int = 0
    #: How unlike a coincidence it looked, by its names, its precision and its form.
    merit: float = 0.0
    #: One-byte digests of the totals at which it held, to tell whether they differed.
    marks: tuple[int, ...] = ()
    #: 1 for a counter from 0; -1 for one that is printed as its step begins.
    shift: int = 0
    relative: bool = False
    after_s: float | None = None
    #: Chance could well have given it, so it is not used until it holds at a second total.
    doubtful: bool = False

    @property
    def rank(self) -> tuple[bool, float]:
        """Holding over different totals outweighs any one run's merit."""
        kept = self.held >= _HELD_PER_MISLED * self.misled
        reached = self.held / max(1, self.held + self.early)
        return kept, self.merit + 6 * len(self.marks) * reached


class Lesson(Struct, frozen=True):
    """What is known of one program. It holds no text and no stated number."""

    pairs: tuple[Taught, ...] = ()


def teach(
    record: Record, duration_s: float, known: Lesson | None = None, completed: bool = True
) -> Lesson:
    """What this one run shows, to be merged with `known`, whose pairs it also puts to the test.

    A run that did not complete can only show that a pair misleads.
    """
    stated = record.stated_at(duration_s)
    found: dict[Pair, Taught] = {}
    counters = [each for each in record.counters if completed and _spans_the_run(each, duration_s)]
    ends = len({counter.readings[-1][1] for counter in counters})
    for counter in counters:
        for taught in _matches(counter, stated, duration_s, ends):
            if taught.pair not in found or taught.merit > found[taught.pair].merit:
                found[taught.pair] = taught
    tested = {taught.pair: taught.relative for taught in (known.pairs if known else ())}
    if (named := best_named(record, duration_s)) and all(t.doubtful for t in found.values()):
        tested.setdefault(named[0], False)
    verdicts = [
        found.pop(pair, None) or _failure(pair, relative, record, stated, completed)
        for pair, relative in tested.items()
    ]
    return Lesson((*filter(None, verdicts), *_best(found.values())))


def merge(lessons: Iterable[Lesson]) -> Lesson:
    """Oldest first."""
    merged: dict[Pair, Taught] = {}
    for lesson in lessons:
        for new in lesson.pairs:
            old = merged.get(new.pair)
            merged[new.pair] = new if old is None else _joined(old, new)
    return Lesson(_best(merged.values()))


def learned(record: Record, lesson: Lesson, age_s: float) -> Belief | None:
    """The share at that age, from what the record held by then."""
    stated = record.stated_at(age_s) if lesson.pairs else {}
    answers: list[tuple[float, Belief]] = []
    for taught in lesson.pairs:
        kept, rank = taught.rank
        if not kept or (taught.doubtful and len(taught.marks) < 2):
            continue
        pair, shift, relative = taught.pair, taught.shift, taught.relative
        beliefs = [
            belief
            for counter in record.counters
            if counter.slot == pair.counter
            if (belief := believe("learned", pair, counter, stated, age_s, shift, relative))
        ]
        if beliefs:
            # A banner's number is the same in every run, so a total that is new is likelier true.
            rank += 1.0 * (_mark(pair, pair.total(stated) or 0) not in taught.marks)
            belief = max(beliefs, key=lambda belief: belief.share)
            source = f"{belief.source}, as in earlier runs"
            cap = _HELD_PER_MISLED * taught.early > taught.held
            answers.append((rank, replace(belief, source=source, cap=cap, after_s=taught.after_s)))
    if not answers:
        return None
    top = max(rank for rank, _ in answers)
    best = sorted((belief for rank, belief in answers if rank > top - 0.5), key=lambda b: b.share)
    return best[(len(best) - 1) // 2]


def _best(pairs: Iterable[Taught]) -> tuple[Taught, ...]:
    """Some room goes to pairs that misled, or the next coincidence would teach them again."""
    ranked = sorted(pairs, key=lambda taught: taught.rank, reverse=True)
    dropped = [taught for taught in ranked if not taught.rank[0]][: MAX_PAIRS // 4]
    return (*[taught for taught in ranked if taught.rank[0]][: MAX_PAIRS - len(dropped)], *dropped)


def _joined(old: Taught, new: Taught) -> Taught:
    return replace(
        new if new.held else old,
        held=old.held + new.held,
        early=old.early + new.early,
        misled=old.misled + new.misled,
        marks=tuple(dict.fromkeys(old.marks + new.marks))[-_MAX_MARKS:],
        relative=old.relative or new.relative,
        doubtful=all(each.doubtful for each in (old, new) if each.held)
        and (old.doubtful or new.doubtful),
    )


def _mark(pair: Pair, total: float) -> int:
    return zlib.crc32(f"{pair.stated} {total:.9g}".encode()) & 0xFF


def _tolerance(counter: Counter) -> float:
    """One stride for each pass, and a half more where steps vary in length."""
    whole = float(counter.stride).is_integer()
    return counter.stride * (len(counter.restarts_s) + (1.001 if whole else 1.5))


def _spans_the_run(counter: Counter, duration_s: float) -> bool:
    """It rose into the run's second half, about evenly. A named counter may start slowly."""
    (began_s, first), (ended_s, last) = counter.readings[0], counter.readings[-1]
    if ended_s < duration_s / 2:
        return False
    if len(counter.readings) < 6 or last <= first:
        return True
    halfway = next(value for age_s, value in counter.readings if 2 * age_s >= began_s + ended_s)
    return (0 if counter.unit else 0.15) < (halfway - first) / (last - first) < 0.85


def _totals(
    counter: Counter, stated: Mapping[int, Stated], duration_s: float
) -> Iterator[tuple[float, Pair]]:
    # A closing summary repeats the count, but comes too late to be of use.
    early = [s for s in stated.values() if s.line <= counter.line or s.since_s < duration_s / 2]
    if not counter.unit and not counter.leading and counter.is_clock(duration_s):
        # Elapsed seconds pass many of the small numbers in a banner.
        early = [each for each in early if each.place != "output" or each.role]
    for each in early:
        yield each.value, Pair(counter.slot, each.slot)
    operands = [each for each in early if each.role or each.place != "output"]
    operands.sort(key=lambda each: (not each.role, each.place != "arguments"))
    for first, second in permutations(operands[:_MAX_OPERANDS], 2):
        if first.role or second.role or first.place == second.place == "arguments":
            for form in _FORMS if first.slot < second.slot else ("/",):
                total = combined(first.value, form, second.value)
                # Adding next to nothing, or multiplying by 1, explains no more than one number.
                idle = min(abs(total - first.value), abs(total - second.value)) <= counter.stride
                if not idle or (form != "+" and {first.role, second.role} & {"dt", "interval"}):
                    yield total, Pair(counter.slot, first.slot, form, second.slot)


def _matches(
    counter: Counter, stated: Mapping[int, Stated], duration_s: float, ends: int
) -> Iterator[Taught]:
    """`ends` is how many different counters had their chance to match."""
    (began_s, first), (ended_s, last) = counter.readings[0], counter.readings[-1]
    totals = sorted(_totals(counter, stated, duration_s), key=lambda each: each[0])
    tolerance, after_s = _tolerance(counter), max(0.0, duration_s - ended_s)
    step_s = (ended_s - began_s) / (last - first) if last > first else 0.0
    for end in dict.fromkeys((last, last - counter.origin)):
        start = bisect_left(totals, end - tolerance, key=lambda each: each[0])
        near = [(total, bool(pair.form)) for total, pair in totals if end / 2 <= total <= 2 * end]
        rivals = [len({t for t, compound in near if compound <= form}) - 1 for form in (0, 1)]
        for total, pair in totals[start : start + 8 * MAX_PAIRS]:
            if total > end + tolerance:
                break
            shift = 0
            if counter.stride == 1 and float(total).is_integer() and not counter.restarts_s:
                last_step_to_come = 0.6 * step_s < after_s < 1.5 * step_s and total <= 200
                shift = max(-1, round(total - end) - last_step_to_come)
            merit = _merit(pair, counter, stated, abs(total - end))
            # Half a point for each tenth of the run that the counter did not cover.
            merit -= 5 * after_s / max(duration_s, 1e-9) + 2 * (ended_s == began_s)
            left_s = max(0.0, after_s - step_s * max(0.0, total - end - shift))
            marks = (_mark(pair, total),)
            window = counter.stride / 2 if total == end else 2 * tolerance
            by_chance = ends * rivals[bool(pair.form)] * window / (1.5 * max(end, tolerance))
            doubtful = _is_doubtful(pair, counter, stated, by_chance)
            yield Taught(
                pair,
                1,
                0,
                0,
                round(merit, 2),
                marks,
                shift,
                end != last,
                round(left_s, 2),
                doubtful,
            )


def _is_doubtful(
    pair: Pair, counter: Counter, stated: Mapping[int, Stated], by_chance: float
) -> bool:
    """`by_chance` is how many such matches numbers of this size would give at random."""
    # A table that is printed at once often has as many rows as some number before it.
    if len(counter.readings) < 3 and stated[pair.stated].place == "output" and not counter.unit:
        return True
    roles = {stated[slot].role for slot in (pair.stated, pair.second) if slot in stated}
    telling = roles - {"dt"} in ({"total"}, {"limit"}) and (not pair.form or len(roles) == 2)
    return by_chance > 0.3 and not (telling and (counter.unit or counter.leading))


def _merit(pair: Pair, counter: Counter, stated: Mapping[int, Stated], miss: float) -> float:
    operands = [stated[slot] for slot in (pair.stated, pair.second) if slot in stated]
    totals = [each for each in operands if each.role in ("total", "limit")]
    merit = 3.0 * bool(totals) + any(each.unit == counter.unit for each in totals)
    merit += bool(counter.unit or counter.leading) + (operands[0].place != "output")
    merit += 2.0 * (miss <= 1e-6 * counter.stride) + (miss == counter.stride)
    merit += min(math.log10(counter.rises), 2.0)
    if pair.form:
        roles = {each.role for each in operands}
        usual = "dt" in roles if pair.form == "*" else pair.form == "/" and operands[1].role
        return merit - (2.5 if totals and (usual or len(totals) == 2) else 4.5)
    return merit - 2.0 * (operands[0].role in ("interval", "dt"))


def _failure(
    pair: Pair, relative: bool, record: Record, stated: Mapping[int, Stated], completed: bool
) -> Taught | None:
    total = pair.total(stated)
    counters = [counter for counter in record.counters if counter.slot == pair.counter]
    if total is None or not counters:
        return None
    counter = max(counters, key=lambda counter: counter.readings[-1][1])
    end = counter.readings[-1][1] - counter.origin * (relative or total <= counter.origin)
    if end > total + _tolerance(counter):
        return Taught(pair, misled=1)
    return Taught(pair, early=1) if completed and end < total - _tolerance(counter) else None
