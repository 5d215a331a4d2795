"""Puts into a recorded run the progress that a node would have believed, from all four layers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from msgspec.structs import replace as amended

from lastlap.core import channels as ch
from lastlap.core.beliefs import Belief
from lastlap.core.learned_pairs import LearnedPairs
from lastlap.core.profiles import Profile
from lastlap.core.run_numbers import RunNumbers
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.trace import Trace
from lastlap.progress.epochs import epoch_channels
from lastlap.progress.history import replay_beliefs
from lastlap.progress.learning import learn_from_run, merge

#: The learned layer needs one earlier run, so a few are plenty.
_MOST_EARLIER = 5

Beliefs = Mapping[float, Belief | None]


def beliefs_of(profile: Profile, pairs: LearnedPairs) -> Beliefs:
    """By the age of each reading; empty if the profile has no history of its progress."""
    if profile.progress is None:
        return {}
    ages_s = sorted({age_s for series in profile.series for age_s in series.ages_s})
    return dict(zip(ages_s, replay_beliefs(profile.progress, ages_s, pairs), strict=True))


def believing(profile: Profile, beliefs: Beliefs) -> Evidence:
    """With those beliefs, if there are any, in place of the progress that was recorded."""
    whole = Evidence.of(profile)
    if not (beliefs and profile.progress):
        return whole
    parts = (_with_epochs(part, profile.progress.numbers) for part in whole.parts)
    return replace(whole, parts=tuple(_believing(part, beliefs) for part in parts))


def pairs_after(known: LearnedPairs, profile: Profile) -> LearnedPairs:
    """What is known of a program's progress once this run of it has ended."""
    if profile.progress is None:
        return known
    completed = profile.outcome == "completed"
    numbers, changes = profile.progress.numbers, profile.progress.changes
    capped = bool(changes and changes[-1].reader and changes[-1].reader.cap)
    return merge([known, learn_from_run(numbers, profile.duration_s, known, completed, capped)])


def with_progress(profile: Profile, known: Sequence[Profile], *, caps: bool = True) -> Profile:
    """The run as it would have been recorded after the known runs of its program's other inputs.

    Without `caps`, a count that may stop before its total is left out.
    """
    if profile.progress is None:
        return profile
    earlier = [
        other
        for other in known
        if (other.user, other.app) == (profile.user, profile.app)
        and other is not profile
        and not (profile.input and other.input == profile.input)
    ]
    earlier.sort(key=lambda other: other.recorded_at or 0.0)
    beliefs = beliefs_of(profile, reduce(pairs_after, earlier[-_MOST_EARLIER:], LearnedPairs()))
    if not caps:
        beliefs = {age_s: None if one and one.cap else one for age_s, one in beliefs.items()}
    parts = zip(believing(profile, beliefs).parts, profile.series, strict=True)
    return amended(profile, series=tuple(part.series(one.name) for part, one in parts))


def _with_epochs(part: Trace, numbers: RunNumbers) -> Trace:
    """For a profile that was recorded without those channels."""
    if ch.EPOCHS in part.channels or not any(each.unit == "epoch" for each in numbers.counters):
        return part
    rows = [[*epoch_channels(numbers, age_s).values()] for age_s in part.ages_s.tolist()]
    values = np.column_stack([part.values, np.array(rows, dtype=np.float64)])
    return Trace((*part.channels, *ch.EPOCH_CHANNELS), part.ages_s, values)


def _believing(part: Trace, beliefs: Beliefs) -> Trace:
    kept = [name for name in part.channels if name not in ch.PROGRESS_CHANNELS]
    progress = [
        (belief.share, belief.revision, belief.moved_s) if belief else (np.nan,) * 3
        for belief in map(beliefs.get, part.ages_s.tolist())
    ]
    values = np.column_stack([*map(part.column, kept), np.reshape(progress, (-1, 3))])
    return Trace((*kept, *ch.PROGRESS_CHANNELS), part.ages_s, values)
