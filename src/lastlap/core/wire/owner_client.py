"""Asks the daemon on this host a question, as the user who runs the process."""

import os
import socket
import struct
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from lastlap.core.errors import LastlapError, UnreachableError
from lastlap.core.wire import codec, owner, stream
from lastlap.core.wire.codec import Message, MessageReader, Refusal

M = TypeVar("M", bound=Message)

_CONNECT_S, _ANSWER_S = 5, 25.0


def socket_path() -> Path | None:
    """The one that LASTLAP_SOCKET names, or else the one that this host has."""
    if named := os.environ.get("LASTLAP_SOCKET"):
        return Path(named)
    return next(filter(os.path.exists, (owner.LOGIN_SOCKET, owner.NODE_SOCKET)), None)


def ask_daemon(request: owner.OwnerRequest, kind: type[M], path: Path | None = None) -> M:
    if (path := path or socket_path()) is None:
        raise UnreachableError(
            f"lastlap does not serve users on this host: there is no {owner.LOGIN_SOCKET}, "
            "and LASTLAP_SOCKET is not set"
        )
    with socket.socket(socket.AF_UNIX) as connection:
        # With Python's own time-out, a connect fails at once while the daemon's queue is full.
        wait = struct.pack("ll", _CONNECT_S, 0)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, wait)
        try:
            connection.connect(str(path))
            # The daemon may have refused and hung up already. Its reason can still be read.
            with suppress(ConnectionError):
                stream.send(connection.fileno(), codec.encode(request))
            frame = stream.Receiver(connection.fileno(), owner.MAX_ANSWER_BYTES).receive(_ANSWER_S)
        except (OSError, EOFError) as error:
            why = getattr(error, "strerror", None) or error
            raise UnreachableError(f"cannot reach lastlap's daemon at {path}: {why}") from None
    reader: MessageReader[M | Refusal] = MessageReader(kind | Refusal)
    answer = reader.read(codec.open_envelope(frame)[1])
    if isinstance(answer, Refusal):
        raise LastlapError(answer.reason)
    return answer
