"""Learns from ended runs which counter ends at which stated number, and applies that."""

import math
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from itertools import permutations
from typing import NamedTuple

from msgspec.structs import replace

from lastlap.core.beliefs import Belief
from lastlap.core.learned_pairs import (
    HELD_PER_MISLED,
    MAX_DIGESTS,
    MAX_PAIRS,
    Form,
    LearnedPairs,
    PairEvidence,
    SlotPair,
    combined,
)
from lastlap.core.run_numbers import RisingNumber, RunNumbers, StatedNumber
from lastlap.progress.continued import continued
from lastlap.progress.named import best_named
from lastlap.progress.pairs import believe

#: Two numbers can be combined to give almost anything, so only this many are tried.
_MAX_OPERANDS = 32
_FORMS: tuple[Form, ...] = ("*", "/", "+")
#: A log may count in another unit than the input: by a metric prefix, or of the calendar.
_SCALES = (1e-9, 1e-6, 1e-3, 1e3, 1e6, 1e9, 24.0, 60.0, 3600.0, 86400.0)


class _PairAnswer(NamedTuple):
    belief: Belief
    rank: float
    #: How many different totals the pair has held at, if it has never failed.
    totals: int
    #: How often its counter has been seen to move in this run.
    moves: int


def learn_from_run(
    numbers: RunNumbers,
    duration_s: float,
    known: LearnedPairs | None = None,
    completed: bool = True,
    capped: bool = False,
) -> LearnedPairs:
    """What this one run shows, to be merged with `known`, whose pairs it also puts to the test.

    A run that did not complete can only show that a pair misleads. A `capped` run is one
    whose total a reader took for a cap.
    """
    numbers, stated = continued(numbers), numbers.stated_at(duration_s)
    found: dict[SlotPair, PairEvidence] = {}
    # Buffered output may repeat at the very end what another file showed long before.
    early = {(c.slot, c.readings[-1][1]) for c in numbers.counters if _ended_early(c, duration_s)}
    counters = [
        each
        for each in numbers.counters
        if completed and (each.slot, each.readings[-1][1]) not in early and _rose_evenly(each)
    ]
    ends = len({counter.readings[-1][1] for counter in counters})
    for counter in counters:
        for evidence in _matches(counter, stated, duration_s, ends):
            if evidence.pair not in found or evidence.score > found[evidence.pair].score:
                found[evidence.pair] = evidence
    tested = {evidence.pair: evidence.relative for evidence in (known.pairs if known else ())}
    if (named := best_named(numbers, duration_s)) and all(t.doubtful for t in found.values()):
        tested.setdefault(named[0], False)
    verdicts = [
        found.pop(pair, None) or _failure(pair, relative, numbers, stated, completed)
        for pair, relative in tested.items()
    ]
    shown = (*filter(None, verdicts), *_best(found.values()))
    if capped:
        shown = tuple(replace(e, capped_held=e.held, capped_early=e.early) for e in shown)
    return LearnedPairs(shown)


def merge(runs: Iterable[LearnedPairs]) -> LearnedPairs:
    """Oldest first."""
    merged: dict[SlotPair, PairEvidence] = {}
    for learned_pairs in runs:
        for new in learned_pairs.pairs:
            old = merged.get(new.pair)
            merged[new.pair] = new if old is None else _joined(old, new)
    return LearnedPairs(_best(merged.values()))


def learned(
    numbers: RunNumbers, learned_pairs: LearnedPairs, age_s: float, reader: Belief | None = None
) -> Belief | None:
    """The share at that age, from what the record held by then."""
    capped = reader is not None and reader.cap
    stated = numbers.stated_at(age_s) if learned_pairs.pairs else {}
    answers: list[_PairAnswer] = []
    for evidence in learned_pairs.pairs:
        kept, rank = evidence.rank
        if not kept or (evidence.doubtful and len(evidence.digests) < 2):
            continue
        pair, shift, relative = evidence.pair, evidence.shift, evidence.relative
        beliefs = [
            (belief, counter)
            for counter in numbers.counters
            if counter.slot == pair.counter
            if (belief := believe("learned", pair, counter, stated, age_s, shift, relative))
        ]
        if beliefs:
            # A banner's number is the same in every run, so a total that is new is likelier true.
            rank += 1.0 * (_digest(pair, pair.total(stated) or 0) not in evidence.digests)
            belief, counter = max(beliefs, key=lambda each: each[0].share)
            source = f"{belief.source}, as in earlier runs"
            belief = replace(belief, source=source, after_s=evidence.after_s)
            totals = 0 if evidence.early or evidence.misled else len(evidence.digests)
            moves = bisect_right(counter.readings, (age_s, math.inf))
            answers.append(_PairAnswer(_with_cap(belief, evidence, capped), rank, totals, moves))
    return _chosen(answers) if answers else None


def _chosen(answers: list[_PairAnswer]) -> Belief:
    best = max(answers, key=lambda each: each.rank)
    if best.totals >= 2:
        # Of pairs that are equally proven, one may be held up in a buffer while another moves.
        proven = [each for each in answers if each.totals >= best.totals]
        most = max(each.moves for each in proven)
        answers = [each for each in proven if 2 * each.moves > most]
    top = max(each.rank for each in answers)
    tied = sorted((each.belief for each in answers if each.rank > top - 0.5), key=lambda b: b.share)
    return tied[(len(tied) - 1) // 2]


def _with_cap(belief: Belief, evidence: PairEvidence, capped: bool) -> Belief:
    """One number may bound a relaxation and end a simulation, so only runs of its kind count."""
    held, early = evidence.capped_held, evidence.capped_early
    if not capped:
        held, early = evidence.held - held, evidence.early - early
    if not held + early:
        return replace(belief, cap=True)
    if HELD_PER_MISLED * early <= held:
        return belief
    return replace(belief, cap=True, reached=(held + 0.25) / (held + early + 0.5))


def _best(pairs: Iterable[PairEvidence]) -> tuple[PairEvidence, ...]:
    """Some room goes to pairs that misled, or the next coincidence would teach them again."""
    ranked = sorted(pairs, key=lambda evidence: evidence.rank, reverse=True)
    dropped = [evidence for evidence in ranked if not evidence.rank[0]][: MAX_PAIRS // 4]
    return (
        *[evidence for evidence in ranked if evidence.rank[0]][: MAX_PAIRS - len(dropped)],
        *dropped,
    )


def _joined(old: PairEvidence, new: PairEvidence) -> PairEvidence:
    return replace(
        new if new.held else old,
        held=old.held + new.held,
        early=old.early + new.early,
        misled=old.misled + new.misled,
        capped_held=old.capped_held + new.capped_held,
        capped_early=old.capped_early + new.capped_early,
        digests=tuple(dict.fromkeys(old.digests + new.digests))[-MAX_DIGESTS:],
        relative=old.relative or new.relative,
        doubtful=all(each.doubtful for each in (old, new) if each.held)
        and (old.doubtful or new.doubtful),
    )


def _digest(pair: SlotPair, total: float) -> int:
    return zlib.crc32(f"{pair.stated} {total:.9g}".encode()) & 0xFF


def _tolerance(counter: RisingNumber) -> float:
    """One stride for each pass, and a half more where steps vary in length."""
    whole = float(counter.stride).is_integer()
    return counter.stride * (len(counter.restarts_s) + (1.001 if whole else 1.5))


def _unseen(counter: RisingNumber, duration_s: float) -> float:
    """How far it may have risen in a look whose lines a long closing summary crowded out."""
    if len(counter.readings) < 6:
        return 0.0
    (_, before), (_, previous), (ended_s, last) = counter.readings[-3:]
    rise = max(last - previous, previous - before)
    return min(1.5 * rise, 0.08 * (last - counter.origin)) if ended_s < duration_s else 0.0


def _ended_early(counter: RisingNumber, duration_s: float) -> bool:
    return counter.readings[-1][0] < duration_s / 2


def _rose_evenly(counter: RisingNumber) -> bool:
    """A named counter may start slowly."""
    (began_s, first), (ended_s, last) = counter.readings[0], counter.readings[-1]
    if len(counter.readings) < 6 or last <= first:
        return True
    halfway = next(value for age_s, value in counter.readings if 2 * age_s >= began_s + ended_s)
    return (0 if counter.unit else 0.15) < (halfway - first) / (last - first) < 0.85


def _totals(
    counter: RisingNumber, stated: Mapping[int, StatedNumber], duration_s: float
) -> Iterator[tuple[float, SlotPair]]:
    # A closing summary repeats the count, but comes too late to be of use.
    early = [s for s in stated.values() if s.line <= counter.line or s.since_s < duration_s / 2]
    # Elapsed seconds pass many of the small numbers in a banner, and a table that is printed at
    # once often has as many rows as some number before it.
    clock = not counter.leading and counter.is_clock(duration_s)
    if not counter.unit and (clock or len(counter.readings) < 3):
        early = [each for each in early if each.place != "output" or each.role]
    for each in early:
        yield each.value, SlotPair(counter.slot, each.slot)
        if each.role == "total" or (each.place != "output" and not each.role):
            for scale in _SCALES:
                yield scale * each.value, SlotPair(counter.slot, each.slot, scale=scale)
    operands = [each for each in early if each.role or each.place != "output"]
    operands.sort(key=lambda each: (not each.role, each.place != "arguments"))
    for first, second in permutations(operands[:_MAX_OPERANDS], 2):
        if first.role or second.role or first.place == second.place == "arguments":
            for form in _FORMS if first.slot < second.slot else ("/",):
                total = combined(first.value, form, second.value)
                # Adding next to nothing, or multiplying by 1, explains no more than one number.
                idle = min(abs(total - first.value), abs(total - second.value)) <= counter.stride
                if not idle or (form != "+" and {first.role, second.role} & {"dt", "interval"}):
                    yield total, SlotPair(counter.slot, first.slot, form, second.slot)
                if form == "/" and second.role in ("dt", "interval"):
                    for scale in (1e3, 1e6):
                        yield (
                            scale * total,
                            SlotPair(counter.slot, first.slot, form, second.slot, scale),
                        )


def _matches(
    counter: RisingNumber, stated: Mapping[int, StatedNumber], duration_s: float, ends: int
) -> Iterator[PairEvidence]:
    """`ends` is how many different counters had their chance to match."""
    (began_s, first), (ended_s, last) = counter.readings[0], counter.readings[-1]
    totals = sorted(_totals(counter, stated, duration_s), key=lambda each: each[0])
    tolerance, after_s = _tolerance(counter), max(0.0, duration_s - ended_s)
    step_s = (ended_s - began_s) / (last - first) if last > first else 0.0
    for end in dict.fromkeys((last, last - counter.origin)):
        start = bisect_left(totals, end - tolerance, key=lambda each: each[0])
        near = [(total, _freedom(pair)) for total, pair in totals if end / 2 <= total <= 2 * end]
        rivals = [len({t for t, freedom in near if freedom <= most}) - 1 for most in range(3)]
        for total, pair in totals[start : start + 8 * MAX_PAIRS]:
            if total > end + max(tolerance, _unseen(counter, duration_s)):
                break
            shift = 0
            by_ones = counter.stride == 1 and float(total).is_integer() and not counter.restarts_s
            if by_ones and total <= end + tolerance:
                last_step_to_come = 0.6 * step_s < after_s < 1.5 * step_s and total <= 200
                shift = max(-1, round(total - end) - last_step_to_come)
            score = _score(pair, counter, stated, abs(total - end))
            # Half a point for each tenth of the run that the counter did not cover.
            score -= 5 * after_s / max(duration_s, 1e-9) + 2 * (ended_s == began_s)
            left_s = max(0.0, after_s - step_s * max(0.0, total - end - shift))
            digests = (_digest(pair, total),)
            window = counter.stride / 2 if total == end else 2 * max(tolerance, total - end)
            by_chance = ends * rivals[_freedom(pair)] * window / (1.5 * max(end, tolerance))
            doubtful = _is_doubtful(pair, counter, stated, by_chance)
            yield PairEvidence(
                pair,
                1,
                0,
                0,
                round(score, 2),
                digests,
                shift,
                end != last,
                round(left_s, 2),
                doubtful,
            )


def _freedom(pair: SlotPair) -> int:
    """The freer a kind of pair, the more of them match by chance."""
    return 2 if pair.scale != 1 else bool(pair.form)


def _is_doubtful(
    pair: SlotPair, counter: RisingNumber, stated: Mapping[int, StatedNumber], by_chance: float
) -> bool:
    """`by_chance` is how many such matches numbers of this size would give at random."""
    if len(counter.readings) < 3 and stated[pair.stated].place == "output" and not counter.unit:
        return True
    roles = {stated[slot].role for slot in (pair.stated, pair.second) if slot in stated}
    telling = roles - {"dt"} in ({"total"}, {"limit"}) and (not pair.form or len(roles) == 2)
    return (by_chance > 0.3 or pair.scale != 1) and not (
        telling and (counter.unit or counter.leading)
    )


def _score(
    pair: SlotPair, counter: RisingNumber, stated: Mapping[int, StatedNumber], miss: float
) -> float:
    operands = [stated[slot] for slot in (pair.stated, pair.second) if slot in stated]
    # The most iterations of some solver is seldom the end of anything else.
    roles = ("total", "limit") if counter.unit in ("", operands[0].unit) else ("total",)
    totals = [each for each in operands if each.role in roles]
    score = 3.0 * bool(totals) + any(each.unit == counter.unit for each in totals)
    score += bool(counter.unit or counter.leading) + (operands[0].place != "output")
    score += 2.0 * (miss <= 1e-6 * counter.stride) + (miss == counter.stride)
    score += min(math.log10(counter.rises), 2.0)
    score -= 1.5 * (pair.scale != 1) + 4.0 * (len(counter.readings) < 3 and not counter.unit)
    if pair.form:
        by_step = pair.form == "*" and any(each.role == "dt" for each in operands)
        by_stride = pair.form == "/" and operands[1].role in ("dt", "interval")
        return score - (2.5 if by_step or by_stride or len(totals) == 2 else 4.5)
    return score - 2.0 * (operands[0].role in ("interval", "dt"))


def _failure(
    pair: SlotPair,
    relative: bool,
    numbers: RunNumbers,
    stated: Mapping[int, StatedNumber],
    completed: bool,
) -> PairEvidence | None:
    total = pair.total(stated)
    counters = [counter for counter in numbers.counters if counter.slot == pair.counter]
    if total is None or not counters:
        return None
    counter = max(counters, key=lambda counter: counter.readings[-1][1])
    end = counter.readings[-1][1] - counter.origin * (relative or total <= counter.origin)
    if end > total + _tolerance(counter):
        return PairEvidence(pair, misled=1)
    return PairEvidence(pair, early=1) if completed and end < total - _tolerance(counter) else None
