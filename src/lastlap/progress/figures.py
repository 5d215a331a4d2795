"""Guesses the share from figures such as `63%` and `630/1000`, and from a site's patterns."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lastlap.core.beliefs import Belief
from lastlap.progress.patterns import PatternSearcher, bounded
from lastlap.progress.shares import has_stalled

MAX_FIGURES = 32
_LINE_CHARS = 240
_PER_LINE = 6
_RISES_NEEDED = 2
_MAX_DEPTH = 3
#: A figure is overdue after this many of its longest pauses, and this share of the job's age.
_PAUSES, _SHORTEST_STOP = 3, 0.05

_BEFORE = r"(?=[0-9])(?<![^\s(\[|:=#>])"
_COUNT = r"[0-9]{1,3}(?:,[0-9]{3}){1,4}|[0-9]{1,15}(?:\.[0-9]{1,9})?"
_PERCENT = re.compile(_BEFORE + r"(?P<percent>[0-9]{1,3}(?:[.,][0-9]{1,9})?) ?%(?![^\s)\]|,.:;])")
_FRACTION = re.compile(
    rf"{_BEFORE}(?P<done>{_COUNT})(?: ?/ {{0,8}}| \(?(?:out )?of {{1,8}})(?P<total>{_COUNT})"
    r"(?![^\s)\]|,:;.]|[.,][0-9])"
)
#: Loops that hold other loops.
_OUTER = ("epoch", "chain", "fold", "pass", "stage", "phase", "round", "trial", "replica")
_INDEX = re.compile(rf"\b({'|'.join(_OUTER)})[ :=#\[]{{1,6}}([0-9]{{1,6}})\b(?!\.[0-9]| ?/| of )")
_WORD = re.compile(r"[a-z]+")
#: Shares that often rise and are not progress.
_OTHER_SHARE = re.compile(
    r"acc|accuracy|cpu|gpu|mem|memory|ram|heap|disk|usage|used|util\w*|load|imb\w*|loss|err\w*"
    r"|efficiency|precision|recall|score|rate|ratio|gap|identity|coverage|top|hits?|date|rank"
    r"|accept\w*"
)
#: Lines about one part of the work: a solver's convergence, a balance of load, a Nextflow process.
_PART = re.compile(r"scf\b|load imb|process > |^\[[0-9a-f]{2}/[0-9a-f]{6}\] ")
#: Bars that count only in a job that has no other.
_SIDE_WORK = re.compile(r"\b(?:eval\w*|validat\w+|sanity|testing|download\w*)\b")


class _FigureReading(NamedTuple):
    name: tuple[object, ...]
    done: float
    #: None for a loop's bare index, as in `Epoch 3:`.
    total: float | None
    word: str = ""
    #: 2 for a site's pattern, 0 for side work.
    standing: int = 1


@dataclass(eq=False)
class _Figure:
    """One recurring figure."""

    seen: _FigureReading
    file: Hashable
    born: int
    born_s: float
    #: The line and the age at which it last changed.
    moved: int
    moved_s: float
    from_zero: bool
    peak: float
    rises: int = 0
    slips: int = 0
    restarts: int = 0
    #: The longest time between two of its changes.
    pause_s: float = 0.0
    #: The loop that began within its present pass.
    inner: "_Figure | None" = None
    outer: "_Figure | None" = None
    #: What to add to its number for the passes that are complete; None until it has an inner loop.
    offset: int | None = None


class BelievedFigure(NamedTuple):
    belief: Belief
    #: The age by which it should have moved again.
    due_s: float


class ShareFigures:
    """Follows every figure, nests those that start again, and believes the outermost."""

    def __init__(self, patterns: Sequence[str], searcher: PatternSearcher) -> None:
        self._patterns, self._searcher = patterns, searcher
        self._figures: dict[tuple[object, ...], _Figure] = {}
        self._line = 0

    def feed(self, file: Hashable, lines: list[str], age_s: float) -> None:
        site: dict[int, list[_FigureReading]] = {}
        for pattern in self._patterns:
            chars = min(_LINE_CHARS, bounded(pattern).chars)
            ends = [line[-chars:] for line in lines]
            for index, match in self._searcher.search(pattern, ends):
                if parts := _parts(match):
                    site.setdefault(index, []).append(
                        _FigureReading((pattern,), *parts, standing=2)
                    )
        for index, line in enumerate(lines):
            self._line += 1
            for seen in site.get(index) or _sightings(line[:_LINE_CHARS].lower()):
                self._note(file, seen, age_s)

    def believed(
        self, named_total: Callable[[str], float | None], age_s: float
    ) -> BelievedFigure | None:
        """`named_total` gives the stated length of a loop that prints only its index."""
        figures = sorted(self._figures.values(), key=lambda figure: figure.born)
        answers = [
            (figure, belief)
            for figure in figures
            if _is_whole(figure) and not has_stalled(figure.born_s, _moved_s(figure), age_s)
            if (belief := _believed(figure, named_total))
        ]
        if not answers:
            return None
        risen = [figure for figure in figures if figure.rises >= _RISES_NEEDED]
        standing = max(f.seen.standing for f in (*risen, *(figure for figure, _ in answers)))
        answers = [answer for answer in answers if answer[0].seen.standing == standing]
        best = answers[0] if answers else None
        for answer in answers[1:]:
            if best and _takes_over(*answer, *best):
                best = answer
        if best is None or any(_is_unending(figure, best[0]) for figure in risen):
            return None
        return BelievedFigure(best[1], _due_s(best[0]))

    def _note(self, file: Hashable, seen: _FigureReading, age_s: float) -> None:
        figure, line = self._figures.get((file, *seen.name)), self._line
        if figure is None:
            if len(self._figures) >= MAX_FIGURES:
                del self._figures[min(self._figures, key=lambda k: _worth(self._figures[k]))]
            figure = _Figure(seen, file, line, age_s, line, age_s, seen.done == 0, seen.done)
            self._nest(figure)
            self._figures[file, *seen.name] = figure
            return
        if seen.done == figure.seen.done and seen.total == figure.seen.total:
            return
        before, outer = figure.seen.done, figure.outer
        new_pass = outer is not None and outer.moved > figure.moved
        figure.pause_s = max(figure.pause_s, age_s - figure.moved_s)
        figure.seen, figure.moved, figure.moved_s, figure.inner = seen, line, age_s, None
        if seen.done > before:
            figure.rises += 1
            figure.peak = max(figure.peak, seen.done)
            if outer and new_pass and figure.restarts:
                outer.inner = outer.inner or figure
            elif outer and new_pass:
                # It counts on through the outer loop's passes, so it is the whole job's.
                figure.outer = None
        elif new_pass or (seen.done <= before / 2 and before - seen.done > 0.1 * (seen.total or 0)):
            figure.restarts += 1
            figure.peak = seen.done
            self._nest(figure)
        else:
            figure.slips += 1

    def _nest(self, figure: _Figure) -> None:
        """Puts a figure that has just begun, or begun again, inside the loop that last moved."""
        outers = [
            other
            for other in self._figures.values()
            if other is not figure and other.file == figure.file and _may_hold(other, figure)
        ]
        if outer := max(outers, key=lambda other: (other.moved, other.born), default=None):
            figure.outer, outer.inner = outer, outer.inner or figure
            if outer.offset is None:
                printed_after = figure.born < outer.born
                outer.offset = int(outer.from_zero) - (not printed_after)


def _may_hold(outer: _Figure, figure: _Figure) -> bool:
    if figure.seen.standing == 2 or outer.outer is figure or outer.seen.standing != 1:
        return False
    if outer.seen.total is None:
        return figure.outer is outer or figure.moved - outer.moved <= 3
    if figure.restarts:
        # A loop moves once for each pass. A training bar moves often between two evaluations.
        in_step = outer.seen.word in _OUTER or (
            int(outer.born <= figure.born) <= outer.rises <= figure.restarts + 1
        )
        return (
            in_step
            and outer.inner is None
            and outer.restarts < figure.restarts
            and outer.slips == 0
        )
    return outer.seen.word in _OUTER and figure.seen.name != outer.seen.name


def _worth(figure: _Figure) -> tuple[bool, int]:
    return figure.rises > 0 or figure.offset is not None, figure.moved


def _moved_s(figure: _Figure) -> float:
    return max(figure.moved_s, figure.inner.moved_s if figure.inner else 0.0)


def _due_s(figure: _Figure) -> float:
    moved_s = _moved_s(figure)
    # A figure that came all in one block, as from a buffer, has shown no pause but its first.
    pause_s = max(figure.pause_s, moved_s - figure.moved_s) or moved_s
    return moved_s + max(_PAUSES * pause_s, _SHORTEST_STOP * moved_s)


def _is_whole(figure: _Figure) -> bool:
    if figure.seen.standing == 2:
        return figure.rises >= max(_RISES_NEEDED, 3 * figure.slips)
    if figure.outer or figure.restarts or figure.rises < 3 * figure.slips:
        return False
    inner_rises = figure.inner.rises if figure.inner else 0
    needed = 1 if figure.offset is not None else _RISES_NEEDED
    return figure.rises >= needed or inner_rises >= _RISES_NEEDED


def _is_unending(figure: _Figure, believed: _Figure) -> bool:
    """A loop of unknown length has run on after the believed figure was full."""
    full = believed.peak == believed.seen.total and believed.offset is None
    looping = bool(figure.restarts or figure.outer) and figure.outer is not believed
    return full and looping and figure.born > believed.moved


def _done(figure: _Figure, depth: int = 0) -> float:
    if figure.offset is None:
        return figure.peak
    inner, part = figure.inner, 0.0
    if inner and inner.seen.total and depth < _MAX_DEPTH:
        part = min(1.0, _done(inner, depth + 1) / inner.seen.total)
    return max(0.0, figure.peak + figure.offset + part)


def _believed(figure: _Figure, named_total: Callable[[str], float | None]) -> Belief | None:
    seen, done = figure.seen, _done(figure)
    source = "the site's pattern" if seen.standing == 2 else "a figure in the output"
    total = seen.total
    if total is None and figure.offset is not None:
        total, source = named_total(seen.word), "a stated number of passes, going by the name"
    if total is None or figure.peak > total:
        return None
    unit = seen.word if seen.word in (*_OUTER, "percent") else "step"
    return Belief(min(1.0, done / total), min(done, total), total, "guessed", source, unit)


def _takes_over(new: _Figure, its: Belief, old: _Figure, held: Belief) -> bool:
    """The older figure stays, so that an evaluation's bar does not displace the training's."""
    old_s = _moved_s(old)
    if held.share >= 1:
        return new.moved > old.moved
    if new.born <= old.moved:
        finer = its.total > held.total and its.unit != "percent"
        return finer and abs(its.share - held.share) <= 1 / held.total
    # A stage may end without ever printing its last figure.
    return new.moved_s - old_s > (1 if held.share >= 0.9 else 4) * (old_s - old.born_s) > 0


def _sightings(line: str) -> list[_FigureReading]:
    fractions = list(_FRACTION.finditer(line)) if "/" in line or "of " in line else []
    percents = list(_PERCENT.finditer(line)) if "%" in line else []
    indexed = any(map(line.__contains__, _OUTER))
    if not (fractions or percents or indexed) or _PART.search(line):
        return []
    found = [
        (m.start(), _FigureReading((m[1],), int(m[2]), None, m[1]))
        for m in _INDEX.finditer(line)
        if indexed
    ]
    found += _shares(line, [*fractions, *percents][:_PER_LINE])
    return [seen for _, seen in sorted(found, key=lambda each: each[0])[:_PER_LINE]]


def _shares(line: str, matches: list[re.Match[str]]) -> Iterator[tuple[int, _FigureReading]]:
    counted: list[float] = []
    for place, match in enumerate(matches):
        start, parts = match.start(), _parts(match)
        if parts is None:
            continue
        before = "".join(_WORD.findall(line[max(0, start - 24) : start])[-1:])
        after = _WORD.match(line[match.end() : match.end() + 16].lstrip())
        # In `step 3/10 loss 0.2`, the word after the figure names the next number.
        other_after = after and (match.re is _PERCENT or not before)
        if _OTHER_SHARE.fullmatch(before) or (
            other_after and after and _OTHER_SHARE.fullmatch(after[0])
        ):
            continue
        share, word = parts[0] / parts[1], before
        if match.re is _FRACTION:
            counted.append(share)
        elif any(abs(share - other) <= 0.011 for other in counted):
            continue
        else:
            word = "percent"
        standing = 0 if _SIDE_WORK.search(line, 0, start) else 1
        yield start, _FigureReading((before, parts[1], place), *parts, word, standing)


def _parts(match: re.Match[str]) -> tuple[float, float] | None:
    """Done and total."""
    groups = match.groupdict()
    try:
        if groups.get("percent"):
            done, total = float(groups["percent"].replace(",", ".")), 100.0
        else:
            done, total = (float((groups.get(n) or "").replace(",", "")) for n in ("done", "total"))
    except ValueError:
        return None
    return (done, total) if 0 <= done <= total and 0 < total < 1e18 else None
