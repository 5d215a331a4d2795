"""Wakes a thread that is waiting on descriptors."""

import socket
from contextlib import suppress


class Wakeup:
    """It may be rung from any thread or a signal handler, and after it is closed."""

    def __init__(self) -> None:
        self._ear, self._clapper = socket.socketpair()
        self._ear.setblocking(False)
        self._clapper.setblocking(False)

    def fileno(self) -> int:
        return self._ear.fileno()

    def set(self) -> None:
        with suppress(OSError):
            self._clapper.send(b"!", socket.MSG_NOSIGNAL)

    def clear(self) -> None:
        with suppress(BlockingIOError):
            self._ear.recv(4096)

    def close(self) -> None:
        self._clapper.close()
        self._ear.close()
