"""What the three services share as processes: their log, and what signals do."""

import gc
import logging
import os
import resource
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Generic, Protocol, TypeVar

from lastlap.core.config import Config, keeping, load_config
from lastlap.core.errors import LastlapError
from lastlap.core.escaping import printable

_PRIORITIES = {logging.INFO: 6, logging.WARNING: 4}


class _PlainFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        record.priority = _PRIORITIES.get(record.levelno, 3)
        return printable(super().formatMessage(record))


def _line_format() -> str:
    """systemd's journal keeps the time itself, and takes the level from a prefix."""
    stderr = os.fstat(2)
    if os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}":
        return "<%(priority)d>%(message)s"
    return "%(asctime)s %(levelname)s %(message)s"


def start_service() -> threading.Event:
    """Logs to stderr, and returns an event that SIGTERM and SIGINT set."""
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter(_line_format(), "%F %T"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    stop = threading.Event()
    _on_signals((signal.SIGTERM, signal.SIGINT), stop.set, "stopping")
    return stop


def allow_many_descriptors() -> None:
    """Each counter and each node's connection takes one, and the usual soft limit is 1,024."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def collect_garbage_rarely() -> None:
    """Short-lived windows and records would set off collections that walk every job in vain."""
    gc.set_threshold(200_000, 20, 20)


def tell_ready() -> None:
    """systemd then reports a start that fails, and sends no reload before it can be taken."""
    if address := os.environ.pop("NOTIFY_SOCKET", ""):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
            systemd.sendto(b"READY=1", "\0" + address[1:] if address[0] == "@" else address)


def reload_on_hangup(
    path: Path, config: Config, apply: Callable[[Config], object], fixed: Sequence[str]
) -> None:
    """On SIGHUP, reads the file again and calls `apply` from another thread.

    A file that is bad, or that `apply` raises on, changes nothing. The settings and tables named
    in `fixed` keep their values until a restart.
    """

    def reload() -> None:
        try:
            new, held = keeping(load_config(path), config, fixed)
            apply(new)
        except (LastlapError, OSError) as error:
            logging.error("keeping the old configuration: %s", error)
            return
        logging.info("reloaded %s", path)
        if held:
            logging.warning("only a restart changes %s", ", ".join(held))

    _on_signals((signal.SIGHUP,), reload, "reload")


def _on_signals(numbers: Sequence[int], act: Callable[[], None], name: str) -> None:
    """Calls `act` from a thread, since a handler may interrupt the holder of any lock."""
    received: SimpleQueue[int] = SimpleQueue()

    def serve() -> None:
        while received.get():
            act()

    threading.Thread(target=serve, name=name, daemon=True).start()
    for number in numbers:
        # Of the ways to wake a thread, only this queue is safe inside a signal handler.
        signal.signal(number, lambda caught, _: received.put(caught))


class Service(Protocol):
    def run(self, stop: threading.Event) -> None: ...


S = TypeVar("S", bound=Service)


class RestartOnReload(Generic[S]):
    """Runs a service that cannot change its settings, and then whichever replaces it."""

    def __init__(self, first: S) -> None:
        self.current = first
        self._stop_current = threading.Event()

    def replace(self, service: S) -> None:
        self.current = service
        self._stop_current.set()

    def run(self, stop: threading.Event) -> None:
        def relay() -> None:
            stop.wait()
            self._stop_current.set()

        threading.Thread(target=relay, name="relay", daemon=True).start()
        while True:
            self._stop_current = threading.Event()
            if stop.is_set():
                return
            self.current.run(self._stop_current)
