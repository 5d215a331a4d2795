"""Wakes a thread that is waiting on descriptors."""

import socket
from contextlib import suppress


class Wakeup:
    """It may be set from any thread or a signal handler, and after it is closed."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def fileno(self) -> int:
        return self._reader.fileno()

    def set(self) -> None:
        with suppress(OSError):
            self._writer.send(b"!", socket.MSG_NOSIGNAL)

    def clear(self) -> None:
        with suppress(BlockingIOError):
            self._reader.recv(4096)

    def close(self) -> None:
        self._writer.close()
        self._reader.close()
