"""Runs a site's regular expressions at a bounded cost, since `re` cannot be interrupted."""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

#: Between two looks at the clock, a pattern is given no more text than could take this many steps.
_MOST_STEPS = 20_000_000
_MOST_CHARS = 400
#: A pattern that has used more CPU time than this on one job is turned off for that job.
_ALLOWANCE_S, _ALLOWANCE_PER_LINE_S = 0.1, 50e-6

_REPEATS = (_parser.MAX_REPEAT, _parser.MIN_REPEAT)
_SINGLE = (_parser.LITERAL, _parser.NOT_LITERAL, _parser.IN, _parser.ANY)
_ASCII = "".join(map(chr, range(9, 127)))


class BoundedPattern(NamedTuple):
    regex: re.Pattern[str]
    #: How much of a line it is given.
    chars: int
    lines_per_check: int


@cache
def bounded(source: str) -> BoundedPattern:
    """Raises `re.error`.

    A repeated group never gives back part of a repetition, which rules out exponential time.
    Repeats that compete for the same characters take polynomial time, so they get shorter lines.
    """
    tree = _parser.parse(source)
    anchored = tree.data[:1] == [(_parser.AT, _parser.AT_BEGINNING)]
    degree = 2 - anchored + _competing(list(_parts(tree)))
    chars = next((n for n in range(_MOST_CHARS, 1, -1) if _steps(n, degree) <= _MOST_STEPS), 1)
    return BoundedPattern(
        _compiler.compile(tree), chars, min(64, _MOST_STEPS // _steps(chars, degree)) or 1
    )


def _steps(chars: int, degree: int) -> int:
    return math.comb(chars + degree, degree)


class _Part(NamedTuple):
    chars: str
    repeats: bool
    optional: bool


def _parts(tree: Any) -> Iterator[_Part]:
    """The pattern's pieces in order. On the way, it makes the bodies of repeated groups atomic."""
    for index, (code, value) in enumerate(tree.data):
        if code in _SINGLE:
            single = _compiler.compile(_parser.SubPattern(_parser.State(), [(code, value)]))
            yield _Part("".join(single.findall(_ASCII)), repeats=False, optional=False)
        elif code in (*_REPEATS, _parser.POSSESSIVE_REPEAT):
            least, most, body = value
            inner = list(_parts(body))
            if most > 1 and not (len(body) == 1 and body[0][0] in _SINGLE):
                atomic = _parser.SubPattern(tree.state, [(_parser.ATOMIC_GROUP, body)])
                tree.data[index] = (code, (least, most, atomic))
            if most > 1:
                chars = "".join(part.chars for part in inner)
                yield _Part(chars, code in _REPEATS and most - least > 3, least == 0)
            else:
                yield from (part._replace(optional=True) for part in inner)
        else:
            for child in _subtrees(value):
                yield from _parts(child)


def _subtrees(value: Any) -> Iterator[Any]:
    if isinstance(value, _parser.SubPattern):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _subtrees(item)


def _competing(parts: list[_Part]) -> int:
    """How many repeats could also have taken the text up to a later repeat, and some of its own."""
    count = 0
    reaching: list[set[str]] = []
    for part in parts:
        sharing = [chars for chars in reaching if not chars.isdisjoint(part.chars)]
        apart = [chars for chars in reaching if chars not in sharing] if part.optional else []
        count += len(sharing) * part.repeats
        reaching = [*apart, set(part.chars)] if part.repeats else apart + sharing
    return count


class PatternSearcher:
    """Searches one job's lines, and keeps the account of each pattern's CPU time."""

    def __init__(self, cpu_clock: Callable[[], float] = time.thread_time) -> None:
        self._clock = cpu_clock
        self._left_s: dict[str, float] = {}

    @property
    def turned_off(self) -> list[str]:
        return [source for source, left_s in self._left_s.items() if left_s < 0]

    def search(self, source: str, lines: Sequence[str]) -> list[tuple[int, re.Match[str]]]:
        """The lines that match, by index."""
        (regex, chars, per_check), found = bounded(source), []
        left_s, search = self._left_s.get(source, _ALLOWANCE_S), regex.search
        for start in range(0, len(lines), per_check):
            if left_s < 0:
                break
            some, began = lines[start : start + per_check], self._clock()
            found += [(i, m) for i, line in enumerate(some, start) if (m := search(line, 0, chars))]
            left_s += len(some) * _ALLOWANCE_PER_LINE_S - (self._clock() - began)
            left_s = min(left_s, _ALLOWANCE_S)
        self._left_s[source] = left_s
        # A match that runs up to the cut may hold half a number.
        return [(i, match) for i, match in found if match.end() < chars or len(lines[i]) <= chars]
