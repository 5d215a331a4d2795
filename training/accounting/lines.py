"""Numbers the lines of a log, and passes over those that are too long or cannot be unpacked."""

from collections.abc import Iterable, Iterator

from lastlap.core.errors import FormatError
from lastlap.core.text_files import split_lines
from lastlap.training.accounting.problems import ReadProblems

NumberedLine = tuple[int, str]

MAX_LINE = 1 << 20


def numbered_lines(pieces: Iterable[str], problems: ReadProblems) -> Iterator[NumberedLine]:
    # A crash leaves runs of NULs in a log, and joined files have a byte order mark in the middle.
    cleaned = (piece.replace("\0", "").replace("\ufeff", "") for piece in pieces)
    number = 0
    try:
        for number, line in enumerate(split_lines(cleaned, MAX_LINE), 1):
            if len(line) <= MAX_LINE:
                yield number, line
            elif number == 1:
                raise FormatError("it begins with a line of over 1 MiB, so it is not a log")
            else:
                problems.skip(number, "the line is over 1 MiB")
    except FormatError as error:
        if number <= 1:
            raise
        problems.skip(number + 1, error)


def records(lines: Iterable[NumberedLine]) -> Iterator[NumberedLine]:
    """The lines that are neither blank nor comments."""
    return (line for line in lines if line[1].strip(" \t\x1a") and not line[1].startswith("#"))
