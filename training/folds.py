"""Splits profiles into the grouped folds that every evaluation shares."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal, TypeVar

from lastlap.core.profiles import Profile

HoldOut = Literal["run", "input", "app"]
T = TypeVar("T")


def folds(profiles: Sequence[Profile], hold_out: HoldOut, count: int | None = 3) -> list[int]:
    """Each profile's fold, from 0; with no `count`, a fold for each group (leave one group out).

    Runs and inputs are dealt out within each program, an input's runs in turn, so that with
    `run` held out the other folds have seen the input. A program with a single group lies
    wholly in one fold. Negatives are dealt apart, so leaving them out moves no other profile.
    A program whose `program` tag names another is held out together with that one.
    """
    dealt: dict[tuple[str, bool], dict[int, tuple[object, ...]]] = defaultdict(dict)
    positive_apps = {profile.app for profile in profiles if not is_negative(profile)}
    positive_inputs = {(p.app, p.input) for p in profiles if not is_negative(p)}
    for index, profile in enumerate(profiles):
        if hold_out == "app":
            program = profile.tags.get("program", profile.app)
            # Names that sort together are often related; a checksum spreads them without a seed.
            group: tuple[object, ...] = (zlib.crc32(program.encode()), program)
            dealt["", profile.app in positive_apps][index] = group
        elif hold_out == "input":
            known = (profile.app, profile.input) in positive_inputs
            dealt[profile.app, known][index] = (profile.input,)
        else:
            group = (profile.input, profile.recorded_at or 0.0, profile.duration_s, index)
            dealt[profile.app, not is_negative(profile)][index] = group
    assigned = [0] * len(profiles)
    for groups in dealt.values():
        ranks = {group: rank for rank, group in enumerate(sorted(set(groups.values())))}
        for index, group in groups.items():
            assigned[index] = ranks[group] % count if count else ranks[group]
    return assigned


def split(items: Sequence[T], numbers: Sequence[int]) -> Iterator[tuple[list[T], list[T]]]:
    """For each fold, the items of all other folds, and its own."""
    pairs = list(zip(items, numbers, strict=True))
    for fold in sorted(set(numbers)):
        yield [one for one, n in pairs if n != fold], [one for one, n in pairs if n == fold]


def grouped(items: Iterable[T], name_of: Callable[[T], str]) -> dict[str, list[T]]:
    """In the order of the names."""
    return {name: list(own) for name, own in groupby(sorted(items, key=name_of), name_of)}


def group_of(profile: Profile) -> str:
    return profile.tags.get("group", "general")


def is_negative(profile: Profile) -> bool:
    """Whether the run was recorded to tempt a false alarm; no last phase or equation learns it."""
    return "negative" in profile.tags
