"""Reads a text file however it was saved: gzipped or not, in any common encoding or line ending."""

import codecs
import gzip
import zlib
from pathlib import Path

from lastlap.core.errors import FormatError, LastlapError


def read_text(path: Path, most_bytes: int) -> str:
    """The whole text with `\\n` line ends, or an error once it unpacks to over `most_bytes`."""
    try:
        with path.open("rb") as file:
            source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            content = source.read(most_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FormatError(f"{path} is damaged: {error}") from None
    except OSError as error:
        raise LastlapError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > most_bytes:
        raise FormatError(f"{path} holds over {most_bytes >> 20} MiB of text, which is the limit")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", errors="replace")
    else:
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = content.decode("cp1252", errors="replace")
    if "\0" in text[:4096]:
        raise FormatError(f"{path} is not a text file")
    return text.replace("\r\n", "\n").replace("\r", "\n")
