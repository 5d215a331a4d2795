"""Reads a text file however it was saved: packed or not, in any common encoding or line ending."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from lastlap.core.errors import FormatError, LastlapError

_PIECE_BYTES = 8192
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def decode(content: bytes, encoding: str | None = None) -> str:
    """The bytes as text, in `encoding` if that is known."""
    if content.isascii() and not encoding:
        return content.decode()
    # Imported late: it would cost every node daemon megabytes, and few files need it.
    from bs4.dammit import UnicodeDammit

    known = [encoding] if encoding else []
    return UnicodeDammit(content, known, user_encodings=_ENCODINGS).unicode_markup or ""


def read_text(path: Path, most_bytes: int) -> str:
    """The whole text, or an error once it unpacks to over `most_bytes`."""
    text = "".join(read_pieces(path, most_bytes))
    if "\0" in text[:4096]:
        raise FormatError(f"{path} is not a text file")
    return text


def read_pieces(
    path: Path, most_bytes: int | None = None, advance: Callable[[int], None] = lambda _: None
) -> Iterator[str]:
    """The text in pieces, with `\\n` line ends. `advance` is told of the file's bytes taken."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    marked, size = None, 0
    for piece in _unpacked(path, advance):
        if not size and not piece.isascii():
            from bs4.dammit import EncodingDetector

            # Later pieces have no byte order mark.
            marked = EncodingDetector.strip_byte_order_mark(piece)[1]
        size += len(piece)
        if most_bytes and size > most_bytes:
            raise FormatError(
                f"{path} holds over {most_bytes >> 20} MiB of text, which is the limit"
            )
        # Each user's locale decides how their job names are written, so a log's lines may differ.
        for part in [piece] if marked or piece.isascii() else piece.splitlines(keepends=True):
            yield newlines.decode(decode(part, marked))
    yield newlines.decode("", final=True)


def split_lines(pieces: Iterable[str], longest: int) -> Iterator[str]:
    """Lines without their ends. One that is over `longest` is cut, but stays over it."""
    begun = ""
    for piece in pieces:
        first, *others = piece.split("\n")
        if len(begun) <= longest:
            begun += first
        if others:
            yield begun
            begun = others.pop()
            yield from others
    if begun:
        yield begun


def _unpacked(path: Path, advance: Callable[[int], None]) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            magic = next(filter(file.peek(8).startswith, _UNPACKERS), None)
            stream = _UNPACKERS[magic](file) if magic else file
            told = 0
            while piece := stream.read1(_PIECE_BYTES):
                # No character is cut in two at an even length after two ASCII bytes.
                while (len(piece) % 2 or not piece[-2:].isascii()) and (more := stream.read(1)):
                    piece += more
                    if len(piece) >= 2 * _PIECE_BYTES:
                        break
                yield piece
                if file.seekable():
                    advance(file.tell() - told)
                    told = file.tell()
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if reason := getattr(error, "strerror", None):
            raise LastlapError(f"cannot read {path}: {reason}") from None
        raise FormatError(f"{path} is cut off or damaged: {error}") from None
