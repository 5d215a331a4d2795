"""Frames values on a byte stream, such as the pipe to a worker process, as msgpack."""

import os
import select
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgpack

from lastlap.core.durations import format_duration
from lastlap.core.errors import FormatError

_CHUNK_BYTES = 1 << 16
#: A job's name or comment may hold bytes that are not UTF-8, and must be written back unchanged.
_TEXT_ERRORS = "surrogatepass"


def send(descriptor: int, value: object) -> None:
    packed = memoryview(msgpack.packb(value, unicode_errors=_TEXT_ERRORS))
    while packed:
        packed = packed[os.write(descriptor, packed) :]


class Receiver:
    """Reads values of at most `most_bytes` each, however the stream splits them."""

    def __init__(self, descriptor: int, most_bytes: int) -> None:
        self._descriptor, self._most_bytes = descriptor, most_bytes
        self._unpacker = msgpack.Unpacker(max_buffer_size=most_bytes, unicode_errors=_TEXT_ERRORS)
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        #: How many bytes have been read, and where the value under way began.
        self._read = self._start = 0

    def __iter__(self) -> Iterator[Any]:
        with suppress(EOFError):
            while True:
                yield self.receive()

    def receive(self, wait_s: float | None = None) -> Any:
        """Raises `EOFError`, `FormatError`, or `TimeoutError` with nothing lost."""
        began = time.monotonic()
        while True:
            try:
                value = self._unpacker.unpack()
            except msgpack.OutOfData:
                pass
            except ValueError as error:
                raise FormatError(f"a message is not msgpack, or too long: {error!r}") from None
            else:
                self._start = self._unpacker.tell()
                return value
            # The unpacker bounds each item, but not how many of them one value holds.
            if not (room := self._start + self._most_bytes - self._read):
                raise FormatError(f"a message is over the limit of {self._most_bytes} bytes")
            left_ms = None if wait_s is None else 1000 * max(began + wait_s - time.monotonic(), 0)
            if not self._poll.poll(left_ms):
                raise TimeoutError(f"no answer within {format_duration(wait_s or 0)}")
            if not (chunk := os.read(self._descriptor, min(room, _CHUNK_BYTES))):
                raise EOFError("its process ended")
            self._read += len(chunk)
            self._unpacker.feed(chunk)
