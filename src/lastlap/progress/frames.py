"""Counts the frames of a text trajectory, which often grows while the log sits in a buffer."""

import re

_LINE_CHARS = 200
_NUMBER = re.compile(r"[-+.0-9\s]+")


class FrameCounter:
    """One file. A frame begins wherever the file's first line comes again."""

    def __init__(self) -> None:
        self._first_line: str | None = None
        self._unsearched = ""
        self._seen = self._seen_chars = self._skipped_chars = 0

    @property
    def name(self) -> str:
        """The same in every run of a program, since a frame often begins with its size."""
        return _NUMBER.sub("", self._first_line or "")

    def count(self, text: str, skipped_chars: int) -> int:
        """The frames after the first. Those in skipped stretches are estimated by their length."""
        self._seen_chars += len(text)
        self._skipped_chars += skipped_chars
        text = text if skipped_chars else self._unsearched + text
        if self._first_line is None:
            line, ended, _ = text[:_LINE_CHARS].partition("\n")
            if not (ended or skipped_chars or len(text) >= _LINE_CHARS):
                self._unsearched = text
                return 0
            self._first_line = line if ended and line.strip() and not skipped_chars else ""
        if not self._first_line:
            return 0
        start = f"\n{self._first_line}\n"
        if start in text:
            # Frames of one line share the newline between them.
            self._seen += text.replace("\n", "\n\n").count(start)
        self._unsearched = text[1 - len(start) :]
        return round(self._seen * (1 + self._skipped_chars / max(self._seen_chars, 1)))
