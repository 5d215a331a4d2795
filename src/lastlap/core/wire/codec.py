"""Turns messages into msgpack and back, checking version, size and types."""

from typing import Any, Generic, TypeVar

import msgspec

from lastlap.core.errors import FormatError

WIRE_VERSION = 1
#: The largest message that the controller accepts. Longer lists travel in chunks.
MAX_MESSAGE_BYTES = 1 << 20

T = TypeVar("T")


class Message(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """The base of every message; its class name is its tag on the wire."""


class Done(Message, frozen=True):
    """The answer to a request that has nothing to return."""


class Refusal(Message, frozen=True):
    """The controller's answer to a request that it will not serve."""

    reason: str


_encoder = msgspec.msgpack.Encoder()
_envelope = msgspec.msgpack.Decoder(tuple[int, int, msgspec.Raw])


def encode(message: Message, serial: int = 0) -> bytes:
    """Packs `[version, serial, message]`; an answer repeats the serial of its request."""
    return _encoder.encode((WIRE_VERSION, serial, message))


def open_envelope(frame: bytes | memoryview) -> tuple[int, msgspec.Raw]:
    """Returns the serial and the still packed message."""
    try:
        version, serial, body = _envelope.decode(frame)
    except (msgspec.DecodeError, RecursionError) as error:
        raise FormatError(f"not a lastlap message: {error}") from None
    if version != WIRE_VERSION:
        raise FormatError(f"wire format {version} is not {WIRE_VERSION}, which this release speaks")
    return serial, body


class MessageReader(Generic[T]):
    """Unpacks messages of one type or union of types, and refuses any other."""

    def __init__(self, kinds: Any) -> None:
        self._decoder: msgspec.msgpack.Decoder[T] = msgspec.msgpack.Decoder(kinds)

    def read(self, body: msgspec.Raw) -> T:
        try:
            return self._decoder.decode(body)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            raise FormatError(f"unexpected message: {error}") from None
