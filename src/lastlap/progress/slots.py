"""Finds the numbers in a line, and names the place of each by the words around it."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from lastlap.core.run_numbers import Role
from lastlap.progress import names

#: Of a longer row, only the first numbers are read.
_MAX_NUMBERS = 48
_MAX_ARGUMENTS = 256

_DIGITS = r"(?:[0-9]+(?:_[0-9]{3})*\.?[0-9]*|\.[0-9]+)(?:[eEdD][-+]?[0-9]{1,3})?"
_NUMBER = re.compile(rf"(?=[-.0-9])(?<![\w.])(-?{_DIGITS})")
_THOUSANDS = re.compile(r"(?<![\w.,])[0-9]{1,3}(?:,[0-9]{3})+(?![0-9]|[,.][0-9])")
_CLOCK = re.compile(
    r"(?=[0-9])(?<![0-9])(?:[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}T?|[0-9]{1,4}(?::[0-9]{2}){1,2}"
    r"(?:[.,][0-9]+)?(?![0-9]))"
)
_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_CALENDAR = re.compile("Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec")
_BRACKETED = re.compile(r"\([A-Za-z /%]{1,12}\)|\[[A-Za-z /%]{1,12}\]")
_CLAUSE = re.compile(r"[,;{|]")
_TITLE = re.compile(r'"[^"]*"|[^\s,|#"]+')
_LETTER = re.compile("[A-Za-z]")
_EXPONENTS = {"f": -15, "p": -12, "n": -9, "u": -6, "m": -3, "k": 3, "K": 3, "M": 6, "G": 9}
_PREFIXED = re.compile(rf"(?<![\w.%])([0-9]+\.?[0-9]*)([{''.join(_EXPONENTS)}])(?![\w.])")


class Slot(NamedTuple):
    """One number's place."""

    name: str
    #: What it counts if it rises.
    counts: str = ""
    #: What it is if it stays.
    role: Role = ""
    unit: str = ""
    #: It stands in a row of bare numbers, or is an argument with at most a letter for a name.
    bare: bool = False
    #: Nothing comes before it on its line.
    leading: bool = False


def value_of(digits: str) -> float:
    try:
        return float(digits)
    except ValueError:
        return float(digits.lower().replace("d", "e"))


def without_prefixes(text: str) -> str:
    """Writes out `50k` and `3.5u`, since a log counts in whole units."""
    return _PREFIXED.sub(lambda match: f"{match[1]}e{_EXPONENTS[match[2]]}", text)


class SlotReader:
    """Reads the lines of one file in order, since a table's columns are named by its header."""

    def __init__(self, is_input: bool = False) -> None:
        self._is_input = is_input
        self._previous = ""
        self._titles: dict[int, tuple[str, ...]] = {}

    def read(self, line: str) -> tuple[tuple[Slot, ...], list[str]]:
        """The slots, and the digits in each."""
        if ":" in line:
            line = _CLOCK.sub("", line)
        if "," in line and " " in line:
            line = _THOUSANDS.sub(lambda match: match[0].replace(",", ""), line)
        parts = _NUMBER.split(line, _MAX_NUMBERS)
        if len(parts) == 1:
            if _LETTER.search(line):
                self._previous = line
            return (), []
        digits, previous, self._previous = parts[1::2], self._previous, ""
        if len(digits) == _MAX_NUMBERS:
            parts[-1] = ""
        between = "\0".join(parts[::2])
        if _LETTER.search(between):
            return _labelled(" ".join(between.split()), self._is_input), digits
        if previous and (titles := _titles(previous, len(digits))):
            self._titles[len(digits)] = titles
        return _columns(len(digits), self._titles.get(len(digits), ())), digits


def _titles(header: str, width: int) -> tuple[str, ...]:
    """What each column counts. Titles of several words leave only the first column certain."""
    titles = _TITLE.findall(_BRACKETED.sub("", header))
    units = tuple(
        names.counted([title]) for title in titles[: width if len(titles) == width else 1]
    )
    return units if any(units) else ()


@lru_cache(maxsize=256)
def _columns(width: int, units: tuple[str, ...]) -> tuple[Slot, ...]:
    padded = (*units, *[""] * width)
    return tuple(
        Slot(f"{width} {i} {padded[i]}", padded[i], bare=True, leading=i == 0) for i in range(width)
    )


@lru_cache(maxsize=2048)
def _labelled(between: str, is_input: bool) -> tuple[Slot, ...]:
    texts = [_BRACKETED.sub("", text) or text for text in between.split("\0")]
    opening = next((w for w in _WORD.findall(between) if not _CALENDAR.fullmatch(w)), "")
    # A deck's echo may hold a command and its twin in a comment.
    disabled = re.match("#[a-z]", between) is not None
    opening += "#" * disabled
    slots: list[Slot] = []
    label, place = "", 0
    for index, text in enumerate(texts[:-1]):
        # Only the number's own clause: what came before may differ from run to run.
        words = _words(_CLAUSE.split(text)[-1])[-4:]
        after = _words(_CLAUSE.split(texts[index + 1])[0])
        role, unit = names.given(words) if is_input else names.stated(words)
        counts = names.counted(words)
        if slots and (text.strip() == "/" or words in (["of"], ["out", "of"])):
            words, unit = [], slots[-1].counts
        elif not role and not counts and (index == len(texts) - 2 or len(after) > 1):
            # `1500 steps`, or a deck's `1500 ! number of steps`.
            comment = not words and index == 0 and texts[1].lstrip()[:1] in ("!", "#", "/", ":")
            plural = next((n for n, word in enumerate(after[:2], 1) if word.endswith("s")), 0)
            name_after = after[:4] if comment else [*words[-1:], *after[:plural]] if plural else []
            role, unit = names.stated(name_after)
            counts = "" if comment else unit
        role = "" if disabled else role
        label, place = (" ".join(words), 0) if words else (label, place + 1)
        name = f"{opening}:{label}:{place}"
        name += "'" * sum(slot.name.rstrip("'") == name for slot in slots)
        slots.append(Slot(name, counts, role, unit if role else "", leading=not (slots or words)))
    return tuple(slots)


def _words(text: str) -> list[str]:
    return [word for word in _WORD.findall(text) if not _CALENDAR.fullmatch(word)]


def in_arguments(arguments: Sequence[str]) -> Iterator[tuple[Slot, float]]:
    """A number is named by its option, or else by its place among the numbers."""
    option, place = "", 0
    texts = (without_prefixes(argument[:1000]) for argument in arguments[1:_MAX_ARGUMENTS])
    words = (word for text in texts for word in text.split())
    for word, _ in zip(words, range(_MAX_ARGUMENTS), strict=False):
        if glued := re.fullmatch(r"(.*)=(.*)|(-[A-Za-z])([0-9.]+)", word):
            option, place, word = glued[1] or glued[3] or "", 0, glued[2] or glued[4] or ""
        if _NUMBER.fullmatch(word):
            role, unit = names.given([option]) if place == 0 else ("", "")
            bare = len(option.lstrip("-")) <= 1
            yield Slot(f"{option}:{place}", "", role, unit, bare), value_of(word)
            place += 1
        elif re.fullmatch(r"--?[A-Za-z][\w.-]*", word) or names.stated([word])[0]:
            option, place = word, 0
        elif option:
            option, place = "", 0
