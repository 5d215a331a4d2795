"""The controller's socket: admits known keys, and reads each message as its key's role allows."""

import logging
import socket
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import zmq
from zmq.utils import z85

from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.keys import Holder, Role, load_holders, read_key
from lastlap.core.wire import codec
from lastlap.core.wire.admin import AdminRequest
from lastlap.core.wire.codec import Message, Reader, Refusal
from lastlap.core.wire.history import ImportJobs
from lastlap.core.wire.hook import HookRequest
from lastlap.core.wire.node import Report

log = logging.getLogger(__name__)

_READERS: dict[Role, Reader[Message]] = {
    "node": Reader(Report),
    "hook": Reader(HookRequest),
    "admin": Reader(AdminRequest | ImportJobs),
}
#: Messages queued from one peer before TCP holds it back. Peers are read in turn.
_PEER_BACKLOG = 32
_CURVE_OVERHEAD = 64


class Request(NamedTuple):
    """A message that passed every check, and where to answer it."""

    route: bytes
    serial: int
    holder: Holder
    message: Message


class Server:
    """One ROUTER socket, with its authenticator served from the same thread."""

    def __init__(self, listen: str, keys: Path) -> None:
        self._keys = keys
        self._holders = {key.decode(): holder for key, holder in load_holders(keys).items()}
        secret = read_key(keys / "controller.secret")
        #: What was turned away, by cause.
        self.refused: Counter[str] = Counter()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        # Without this listener, a CURVE server would accept any client's key.
        self._gate = self._context.socket(zmq.REP)
        self._gate.bind("inproc://zeromq.zap.01")
        self._router = self._context.socket(zmq.ROUTER)
        options: dict[int, int | bytes] = {
            zmq.CURVE_SERVER: True,
            zmq.CURVE_SECRETKEY: secret,
            zmq.IPV6: "[" in listen,
            zmq.MAXMSGSIZE: codec.MAX_MESSAGE_BYTES + _CURVE_OVERHEAD,
            zmq.RCVHWM: _PEER_BACKLOG,
            zmq.SNDHWM: _PEER_BACKLOG,
            zmq.BACKLOG: 4096,
            zmq.TCP_KEEPALIVE: 1,
        }
        for option, value in options.items():
            self._router.set(option, value)
        try:
            self._router.bind(_endpoint(listen))
        except (zmq.ZMQError, OSError) as error:
            self.close()
            raise LastlapError(f"cannot listen on {listen}: {error.strerror}") from None
        self._poller = zmq.Poller()
        self._poller.register(self._gate, zmq.POLLIN)
        self._poller.register(self._router, zmq.POLLIN)

    def reload_keys(self) -> None:
        """Takes up added and removed keys; a removed one is cut off in mid-connection."""
        self._holders = {key.decode(): holder for key, holder in load_holders(self._keys).items()}

    def requests(self, wait_s: float, most: int = 256) -> Iterator[Request]:
        """The messages that are waiting, or that arrive within `wait_s`."""
        if self._gate in dict(self._poller.poll(int(wait_s * 1000))):
            self._admit()
        for _ in range(most):
            try:
                route = self._router.recv(zmq.NOBLOCK)
            except zmq.Again:
                return
            frame = self._router.recv(copy=False)
            if request := self._checked(route, frame):
                yield request

    def send(self, route: bytes, message: Message, serial: int = 0) -> None:
        """Never blocks: a peer that has gone, or does not read, loses the message."""
        self._router.send_multipart((route, codec.encode(message, serial)), zmq.NOBLOCK)

    def refuse(self, request: Request, cause: str, reason: str) -> None:
        self._count(cause, reason)
        self.send(request.route, Refusal(reason), request.serial)

    def close(self) -> None:
        self._context.destroy(linger=0)

    def _checked(self, route: bytes, frame: zmq.Frame) -> Request | None:
        if frame.more:
            while self._router.recv(copy=False).more:
                pass
            self._count("frames", "a message came in several frames")
            return None
        holder = self._holders.get(frame.get("User-Id"))
        if holder is None:
            self._count("key", "a message came with a key that has been removed")
            return None
        serial = 0
        try:
            serial, body = codec.open_envelope(frame.buffer)
            return Request(route, serial, holder, _READERS[holder.role].read(body))
        except FormatError as error:
            reason = f"the {holder.role} key {holder.name}: {str(error)[:200]}"
            self._count("format", reason)
            self.send(route, Refusal(reason), serial)
            return None

    def _admit(self) -> None:
        """Answers ZeroMQ's authentication requests (RFC 27)."""
        while self._gate.poll(0):
            version, number, _, address, _, mechanism, *credentials = self._gate.recv_multipart()
            key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
            known = key.decode() in self._holders
            if not known:
                self._count("key", f"{address.decode(errors='replace')} has an unknown key")
            self._gate.send_multipart((version, number, b"200" if known else b"400", b"", key, b""))

    def _count(self, cause: str, reason: str) -> None:
        self.refused[cause] += 1
        count = self.refused[cause]
        # Logging only at powers of two keeps a flood from filling the log.
        if count & (count - 1) == 0:
            log.warning("refused (%d so far): %s", count, reason)


def _endpoint(listen: str) -> str:
    """ZeroMQ binds addresses and interfaces, but not host names."""
    if "://" in listen:
        return listen
    host, _, port = listen.rpartition(":")
    return f"tcp://{host if host[0] in '[*' else socket.gethostbyname(host)}:{port}"
