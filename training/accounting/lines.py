"""Reads a file as numbered lines of text, however it was compressed or encoded."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lastlap.core.errors import FormatError
from lastlap.training.accounting.problems import ReadProblems

NumberedLine = tuple[int, str]

MAX_LINE = 1 << 20

_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("lastlap.windows", _as_windows)


def read_lines(
    path: Path, problems: ReadProblems, advance: Callable[[int], None]
) -> Iterator[NumberedLine]:
    """Lines without their endings. `advance` is told of the bytes taken from the file."""
    with ExitStack() as stack:
        raw = stream = stack.enter_context(path.open("rb"))
        number = told = 0
        try:
            for magic, unpack in _UNPACKERS.items():
                if raw.peek(8).startswith(magic):
                    stream = stack.enter_context(unpack(raw))
                    break
            encoding = _encoding(stream.peek(64)[:64], path)
            text = io.TextIOWrapper(stream, encoding, errors="lastlap.windows")
            while line := text.readline(MAX_LINE):
                number += 1
                if number % 4096 == 0 and raw.seekable():
                    advance(raw.tell() - told)
                    told = raw.tell()
                if len(line) < MAX_LINE:
                    # Joined files carry a byte order mark in the middle.
                    yield number, line.rstrip("\n").lstrip("\ufeff")
                    continue
                if number == 1:
                    raise FormatError(f"{path} begins with a line of over 1 MiB: it is not a log")
                problems.skip(number, "the line is over 1 MiB")
                while line and not line.endswith("\n"):
                    line = text.readline(MAX_LINE)
            if raw.seekable():
                advance(raw.tell() - told)
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if not number:
                raise FormatError(f"cannot read {path}: {error}") from None
            problems.skip(number + 1, f"the rest of the file is cut off or damaged ({error})")


def _encoding(head: bytes, path: Path) -> str:
    if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise FormatError(f"{path} is a spreadsheet or a zip archive: save or unpack it as text")
    if len(head) > 3 and not any(head[1::2]) and all(head[::2]):
        return "utf-16-le"
    if len(head) > 3 and not any(head[::2]) and all(head[1::2]):
        return "utf-16-be"
    return "utf-8"
