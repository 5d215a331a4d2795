"""Cuts an output file's text into a bounded number of whole lines."""

import re
from itertools import accumulate
from typing import NamedTuple

#: Every line in this much of a file's start is read, since totals are stated there.
HEAD_CHARS = 64 << 10
#: Of one piece past the head, only this much of the end is read.
PIECE_CHARS = 32 << 10
#: Of a longer line, only the start is read.
LINE_CHARS = 1000
#: A piece with more lines than this is thinned to the last few of each form.
_PIECE_LINES = 64
_APART_CHARS = 6 << 10
_LINES_PER_FORM = 3
_HEAD_LINES = 4000
_THINNED_LINES = 400

_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,24}[A-Za-z]")
_BREAKS = bytes.maketrans(b"\r\x08\f", b"\n\n\n")
#: What differs between two printings of one line: numbers, padding, and the fill of a bar.
_VARYING = b"0123456789.+- \t#=>" + bytes(range(128, 256))


class LineBatch(NamedTuple):
    """The lines to read from one piece."""

    lines: list[str]
    #: Each line without its numbers.
    forms: list[bytes]
    #: How many of the first lines belong to the file's head.
    head: int

    def to_take_apart(self) -> list[str]:
        """Fewer, since finding every number costs several times more than a reader's search."""
        later = self.lines[self.head :][-_PIECE_LINES:]
        fitting = sum(chars <= _APART_CHARS for chars in accumulate(map(len, reversed(later))))
        return self.lines[: self.head] + later[len(later) - fitting :]


class LineCutter:
    """One file. A line is given out once it has ended, so a number is never cut in two."""

    def __init__(self, head: bool = True) -> None:
        self._unended = b""
        self._lost_start = False
        self._head_chars = HEAD_CHARS if head else 0
        self._head_lines = _HEAD_LINES if head else 0

    def cut(self, text: str, skipped: bool = False, rewritten: bool = False) -> LineBatch:
        if skipped or rewritten:
            self._unended, self._lost_start = b"", skipped
        head, rest = text[: self._head_chars], text[self._head_chars :]
        self._head_chars -= len(head)
        lines, forms = self._ended(head)
        whole = min(len(lines), self._head_lines)
        self._head_lines -= whole
        if len(rest) > PIECE_CHARS:
            self._unended, self._lost_start = b"", True
        later_lines, later_forms = self._ended(rest[-PIECE_CHARS:])
        lines += later_lines
        forms += later_forms
        if len(lines) - whole > _PIECE_LINES:
            kept = [*range(whole), *_thinned(lines, forms, whole)]
            lines, forms = [lines[i] for i in kept], [forms[i] for i in kept]
        texts = [line[:LINE_CHARS].decode(errors="replace") for line in lines]
        return LineBatch([_COLOUR.sub("", t) if "\x1b" in t else t for t in texts], forms, whole)

    def _ended(self, text: str) -> tuple[list[bytes], list[bytes]]:
        # Bytes, because they translate several times faster than text that is not ASCII.
        content = self._unended + text.encode(errors="replace").translate(_BREAKS)
        if self._lost_start:
            _, found, content = content.partition(b"\n")
            self._lost_start = not found
        content, _, unended = content.rpartition(b"\n")
        self._unended = unended[:LINE_CHARS]
        lines = list(filter(None, content.split(b"\n")))
        return lines, b"\n".join(lines).translate(None, _VARYING).split(b"\n") if lines else []


def _thinned(lines: list[bytes], forms: list[bytes], start: int) -> list[int]:
    seen: dict[bytes | int, int] = {}
    kept: list[int] = []
    for index in range(len(lines) - 1, start - 1, -1):
        form = forms[index]
        # Rows of bare numbers have no words, but each table has its own width.
        key = form if form.strip(b"eE,") else len(lines[index])
        count = seen[key] = seen.get(key, 0) + 1
        if count <= _LINES_PER_FORM:
            kept.append(index)
            if len(kept) == _THINNED_LINES:
                break
    return kept[::-1]


def spans_to_read(start: int, end: int, size: int) -> list[tuple[int, int]]:
    """The offsets and lengths to feed, of a file that has been fed up to `end`.

    This job's output begins at `start`. A span that does not begin where the last one ended is
    fed with `skipped`.
    """
    head_end = min(size, max(end, start + HEAD_CHARS))
    tail = max(head_end, size - PIECE_CHARS)
    return [(a, b - a) for a, b in ((end, head_end), (tail, size)) if b > a]
