"""Recognises an advancing share of the work in what a job prints."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

#: Of each new piece of output, only the ends of the last lines are looked at.
MAX_LINES = 12
MAX_LINE_CHARS = 240
_MAX_TRACKS = 32
_RISES_NEEDED = 2

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_BEFORE = r"(?<![^\s(\[|:=#>])"
_COUNT = r"[0-9]{1,3}(?:,[0-9]{3}){1,4}|[0-9]{1,15}(?:\.[0-9]{1,9})?"
_PERCENT = re.compile(_BEFORE + r"(?P<percent>[0-9]{1,3}(?:[.,][0-9]{1,9})?) ?%(?![^\s)\]|,.:;])")
_FRACTION = re.compile(
    rf"{_BEFORE}(?P<done>{_COUNT})(?: ?/ {{0,8}}| (?:out )?of {{1,8}})(?P<total>{_COUNT})"
    r"(?![^\s)\]|,:;.]|[.,][0-9])"
)
_WORD = re.compile(r"[A-Za-z]+")
#: Shares that often rise and are not progress.
_OTHER_SHARE = re.compile(
    r"acc|accuracy|cpu|gpu|mem|memory|ram|heap|disk|usage|used|util\w*|load|imb\w*|loss|err\w*"
    r"|efficiency|precision|recall|score|rate|ratio|gap|identity|coverage|top|hits?|date",
    re.IGNORECASE,
)


@dataclass
class _Track:
    """One recurring figure."""

    share: float
    from_site: bool
    rises: int = 0
    falls: int = 0
    moved: int = 0


class Progress:
    """Follows every figure that looks like progress, and believes one that keeps rising."""

    def __init__(self, patterns: Sequence[str] = ()) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._tracks: dict[tuple[object, ...], _Track] = {}
        self._pieces = 0

    @property
    def share(self) -> float | None:
        rising = [
            track
            for track in self._tracks.values()
            if track.rises >= _RISES_NEEDED and track.rises >= 3 * track.falls
        ]
        if not rising:
            return None
        # A figure that has started again belongs to an inner loop; a full one, to a past stage.
        return max(rising, key=lambda t: (t.from_site, t.share < 1, not t.falls, t.moved)).share

    def feed(self, source: object, text: str) -> bool:
        """Takes new output from one file; true if it held any figure."""
        self._pieces += 1
        lines = [line for line in re.split(r"[\r\n\x08]+", text) if line][-MAX_LINES:]
        found = False
        for line in lines:
            for name, share, from_site in self._figures(_COLOUR.sub("", line[-MAX_LINE_CHARS:])):
                self._note((source, name), share, from_site)
                found = True
        return found

    def _figures(self, line: str) -> Iterator[tuple[object, float, bool]]:
        for pattern in self._patterns:
            if (match := pattern.search(line)) and (share := _share(match)) is not None:
                yield pattern, share, True
        fractions = _FRACTION.finditer(line) if "/" in line or " of " in line else ()
        percents = _PERCENT.finditer(line) if "%" in line else ()
        for place, match in enumerate((*fractions, *percents)):
            before = _WORD.findall(line[max(0, match.start() - 24) : match.start()])[-1:]
            after = _WORD.match(line[match.end() : match.end() + 16].lstrip())
            beside = [*before, *([after[0]] if after else [])]
            if (share := _share(match)) is not None and not any(
                map(_OTHER_SHARE.fullmatch, beside)
            ):
                yield (*before, match.groupdict().get("total"), place), share, False

    def _note(self, key: tuple[object, ...], share: float, from_site: bool) -> None:
        track = self._tracks.get(key)
        if track is None:
            if len(self._tracks) >= _MAX_TRACKS:
                tracks = self._tracks
                del tracks[min(tracks, key=lambda k: (tracks[k].rises > 0, tracks[k].moved))]
            self._tracks[key] = _Track(share, from_site, moved=self._pieces)
        elif share != track.share:
            track.rises += share > track.share
            track.falls += share < track.share
            track.share, track.moved = share, self._pieces


def _share(match: re.Match[str]) -> float | None:
    groups = match.groupdict()
    try:
        if groups.get("percent"):
            share = float(groups["percent"].replace(",", ".")) / 100
        else:
            done, total = ((groups.get(name) or "").replace(",", "") for name in ("done", "total"))
            share = float(done) / float(total)
    except (ValueError, ZeroDivisionError):
        return None
    return share if 0 <= share <= 1 else None
