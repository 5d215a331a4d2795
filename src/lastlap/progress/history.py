"""Keeps how a run's beliefs changed, and replays them with what other runs have shown."""

from bisect import bisect_right
from collections.abc import Sequence

from msgspec.structs import replace

from lastlap.core.beliefs import Belief, LayerBeliefs, ProgressHistory
from lastlap.core.learned_pairs import LearnedPairs
from lastlap.core.run_numbers import RunNumbers
from lastlap.progress.continued import continued
from lastlap.progress.job import choose
from lastlap.progress.learning import learned
from lastlap.progress.named import guess, with_early_stop
from lastlap.progress.shares import RevisionTracker

#: Changes are kept at least this share of the age apart: under 1,500 of them in a month.
_SPACING = 0.01


def note_change(changes: list[LayerBeliefs], latest: LayerBeliefs) -> None:
    """Adds `latest` if it is news. It takes the place of a change that came too soon."""
    last = changes[-1] if changes else LayerBeliefs(0.0)
    if replace(last, age_s=latest.age_s) == latest:
        return
    if len(changes) > 1 and last.age_s < changes[-2].age_s * (1 + _SPACING):
        changes.pop()
    changes.append(latest)


def replay_beliefs(
    history: ProgressHistory,
    ages_s: Sequence[float],
    pairs: LearnedPairs | None = None,
    readers: bool = True,
) -> list[Belief | None]:
    """The best belief at each age, from what the run had shown by then."""
    history = history if readers else without_readers(history)
    pairs = pairs or LearnedPairs()
    everything = continued(history.numbers)
    numbers, named = _paired(everything, pairs), _named(everything)
    changes = {change.age_s: change for change in history.changes}
    moments_s = sorted({*changes, *_moments_s(numbers), *_moments_s(named)})
    overall, own, layers = RevisionTracker(), RevisionTracker(), LayerBeliefs(0.0)
    best: list[Belief | None] = [None]
    for age_s in moments_s:
        layers = changes.get(age_s, layers)
        chosen = choose(
            layers.reported,
            layers.reader,
            own.follow(learned(numbers, pairs, age_s, layers.reader), age_s),
            layers.guessed if layers.allows_guesses else None,
        )
        if chosen is None and layers.allows_guesses:
            # The recording node may have known fewer ways to guess.
            chosen = with_early_stop(guess(named, age_s), named, age_s)
        best.append(overall.follow(chosen, age_s))
    return [best[bisect_right(moments_s, age_s)] for age_s in ages_s]


def without_readers(history: ProgressHistory) -> ProgressHistory:
    """As a node with no readers would have kept it."""
    changes = (replace(each, reader=None, allows_guesses=True) for each in history.changes)
    return replace(history, changes=tuple(changes))


def _paired(numbers: RunNumbers, pairs: LearnedPairs) -> RunNumbers:
    slots = {s for e in pairs.pairs for s in (e.pair.counter, e.pair.stated, e.pair.second)}
    return RunNumbers(
        tuple(each for each in numbers.stated if each.slot in slots),
        tuple(each for each in numbers.counters if each.slot in slots),
    )


def _named(numbers: RunNumbers) -> RunNumbers:
    return RunNumbers(
        tuple(each for each in numbers.stated if each.role or each.bare),
        tuple(each for each in numbers.counters if each.unit or each.leading),
    )


def _moments_s(numbers: RunNumbers) -> set[float]:
    moments_s = {age_s for each in numbers.counters for age_s, _ in each.readings}
    moments_s |= {each.since_s for each in numbers.stated}
    ends_s = [each.until_s for each in numbers.stated] + [c.until_s for c in numbers.counters]
    return moments_s | {end_s for end_s in ends_s if end_s is not None}
