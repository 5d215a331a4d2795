"""Reads numbers as different locales and spreadsheets write them."""

import re
from collections.abc import Iterable

#: No counter comes near this, and sums of smaller numbers stay finite.
_LARGEST = 1e30
_SPACERS = re.compile("(?<=[0-9])[ '\u2019\u00a0\u202f](?=[0-9]{3})")
_FORMS = {
    mark: re.compile(
        rf"\+?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{2,3}})*[{group}][0-9]{{3}})"
        rf"(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}


def number(text: str, mark: str) -> float | None:
    """The value, given the decimal mark, or `None` if this is no number from zero up."""
    if not (text.isascii() and text.isdigit()):
        text = _SPACERS.sub("", text)
        if len(text) > 60 or not _FORMS[mark].fullmatch(text):
            return None
        text = text.replace("," if mark == "." else ".", "").replace(",", ".")
    try:
        value = float(text)
    except ValueError:
        return None
    return value if value < _LARGEST else None


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The mark, from the first number that can be read only one way; `1,234` can be both."""
    for text in texts:
        if "." in text or "," in text:
            marks = [mark for mark in _FORMS if number(text, mark) is not None]
            if len(marks) == 1:
                return marks[0]
    return None


def in_doubt(text: str) -> bool:
    """Whether the value depends on the decimal mark, as that of `1,234` does."""
    return len({number(text, mark) for mark in _FORMS} - {None}) > 1


def is_number(text: str) -> bool:
    return any(number(text, mark) is not None for mark in _FORMS)
