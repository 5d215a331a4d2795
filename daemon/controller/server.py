"""The controller's socket: admits known keys, and reads each message as its key's role allows."""

import logging
import socket
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import zmq
from msgspec import Struct
from zmq.utils import z85

from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.keys import ANY, KeyHolder, Role, keys_stamp, load_holders, read_key
from lastlap.core.machine import short_name
from lastlap.core.wire import codec
from lastlap.core.wire.admin import AdminRequest
from lastlap.core.wire.codec import Message, MessageReader, Refusal
from lastlap.core.wire.history import ImportJobs
from lastlap.core.wire.hook import HookRequest
from lastlap.core.wire.node import Report
from lastlap.core.wire.owner import Vouched
from lastlap.daemon.controller.connections import Connections

log = logging.getLogger(__name__)

CAUSES = ("key", "node", "format", "frames", "size", "rate", "connections")
#: A node's own key, or one connection with the shared key, may send this much in each period. A
#: window, or a message without one, counts as `WINDOW_BYTES` at least.
RATE_BYTES, RATE_S, WINDOW_BYTES = 8 << 20, 4.0, 2048
#: Past this size ZeroMQ itself drops the connection, on seeing the length and without telling us.
CUT_OFF_BYTES = 16 * codec.MAX_MESSAGE_BYTES

_READERS: dict[Role, MessageReader[Message]] = {
    "node": MessageReader(Report | Vouched),
    "login": MessageReader(Vouched),
    "hook": MessageReader(HookRequest),
    "admin": MessageReader(AdminRequest | ImportJobs),
}
#: Messages queued from one peer before TCP holds it back. Peers are read in turn. Each message,
#: however short, pins a buffer of 8 kB, and under overload every node's queue fills. A shorter
#: queue would cost speed, since ZeroMQ wakes its thread whenever half of one has been read.
_UNREAD = 4
_UNSENT = 32


class Request(Struct, frozen=True, gc=False):
    """A message that passed every check, and where to answer it."""

    route: bytes
    serial: int
    holder: KeyHolder
    message: Message


class Server:
    """One ROUTER socket, with its authenticator served from the same thread."""

    def __init__(self, listen: str, keys: Path) -> None:
        self._keys = keys
        secret = read_key(keys / "controller.secret")
        self._holders: dict[str, KeyHolder] = {}
        self.reload_keys()
        #: What was turned away, by which of the `CAUSES`.
        self.refused: Counter[str] = Counter()
        #: Whether the latest `requests` left nothing waiting.
        self.drained = True
        self._spent: dict[bytes | str, int] = {}
        self._period_ends = 0.0
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        # Without this listener, a CURVE server would accept any client's key.
        self._auth = self._context.socket(zmq.REP)
        self._auth.bind("inproc://zeromq.zap.01")
        self._router = self._context.socket(zmq.ROUTER)
        options: dict[int, int | bytes] = {
            zmq.CURVE_SERVER: True,
            zmq.CURVE_SECRETKEY: secret,
            zmq.IPV6: "[" in listen,
            zmq.MAXMSGSIZE: CUT_OFF_BYTES,
            zmq.RCVHWM: _UNREAD,
            zmq.SNDHWM: _UNSENT,
            zmq.BACKLOG: 4096,
            zmq.TCP_KEEPALIVE: 1,
        }
        for option, value in options.items():
            self._router.set(option, value)
        self._connections = Connections(self._router)
        try:
            self._router.bind(_endpoint(listen))
        except (zmq.ZMQError, OSError) as error:
            self.close()
            raise LastlapError(f"cannot listen on {listen}: {error.strerror}") from None
        self._poller = zmq.Poller()
        self._poller.register(self._auth, zmq.POLLIN)
        self._poller.register(self._router, zmq.POLLIN)

    def reload_keys(self) -> None:
        """Takes up added and removed keys; a removed one is cut off in mid-connection."""
        try:
            stamp = keys_stamp(self._keys)
        except OSError as error:
            raise LastlapError(f"cannot read {error.filename}: {error.strerror}") from None
        holders = {key.decode(): holder for key, holder in load_holders(self._keys).items()}
        for gone in map(self._holders.__getitem__, self._holders.keys() - holders.keys()):
            log.warning("the %s key %s is no longer accepted", gone.role, gone.name)
        self._holders, self._stamp = holders, stamp

    def follow_keys(self) -> None:
        """Reloads only after a change, since a site may have a key for each node."""
        if keys_stamp(self._keys) != self._stamp:
            self.reload_keys()

    def requests(self, wait_s: float, for_s: float) -> Iterator[Request]:
        """The messages that are waiting or arrive within `wait_s`, for `for_s` at most."""
        handshake_waits = self._auth in dict(self._poller.poll(int(wait_s * 1000)))
        now = time.monotonic()
        while self._connections.closed:
            self._count(*self._connections.closed.popleft())
        if handshake_waits:
            self._authenticate(now + for_s)
        if now >= self._period_ends:
            self._spent, self._period_ends = {}, now + RATE_S
        until, self.drained = time.monotonic() + for_s, False
        while True:
            try:
                route = self._router.recv(zmq.NOBLOCK)
            except zmq.Again:
                self.drained = True
                return
            if request := self._checked(route, self._router.recv(copy=False)):
                yield request
            if time.monotonic() > until:
                return

    def send(self, route: bytes, message: Message, serial: int = 0) -> None:
        """Never blocks: a peer that has gone, or does not read, loses the message."""
        self._router.send_multipart((route, codec.encode(message, serial)), zmq.NOBLOCK)

    def refuse(self, route: bytes, cause: str, reason: str, serial: int = 0) -> None:
        self._count(cause, reason)
        self.send(route, Refusal(reason), serial)

    def close(self) -> None:
        self._connections.stop()
        self._context.destroy(linger=0)

    def _checked(self, route: bytes, frame: zmq.Frame) -> Request | None:
        self._connections.note_read(frame)
        if frame.more:
            while frame.more:
                self._connections.note_read(frame := self._router.recv(copy=False))
            self.refuse(route, "frames", "a message came in several frames")
            return None
        holder = self._holders.get(str(frame.get("User-Id")))
        if holder is None:
            self.refuse(route, "key", f"the key of a message{_at(frame)} has been revoked")
            return None
        sender = holder.name if holder.role == "node" and holder.name != ANY else route
        size, spent, serial = len(frame), self._spent.get(sender, 0), 0
        if holder.role == "node":
            self._spent[sender] = spent + max(size, WINDOW_BYTES)
        if spent >= RATE_BYTES:
            cause, problem = "rate", f"it sent over {RATE_BYTES >> 20} MiB in {RATE_S:g}s"
        elif size > codec.MAX_MESSAGE_BYTES:
            cause, problem = "size", "a message is over the limit of 1 MiB"
        else:
            try:
                serial, body = codec.open_envelope(frame.buffer)
                message = _READERS[holder.role].read(body)
            except FormatError as error:
                cause, problem = "format", str(error)[:200]
            else:
                if holder.role != "node" or not isinstance(message, Report | Vouched):
                    return Request(route, serial, holder, message)
                if isinstance(message, Report):
                    windows = len(message.windows) or 1
                    self._spent[sender] = spent + max(size, WINDOW_BYTES * windows)
                if message.node is not None and (
                    holder.name == ANY or short_name(holder.name) == short_name(message.node)
                ):
                    return Request(route, serial, holder, message)
                cause, problem = "node", f"it spoke for {message.node or 'a login host'}"
        peer = f"the {holder.role} key {holder.name}"
        self.refuse(route, cause, f"{peer}{_at(frame)}: {problem}", serial)
        return None

    def _authenticate(self, until: float) -> None:
        """Answers ZeroMQ's authentication requests (RFC 27)."""
        while self._auth.poll(0) and time.monotonic() < until:
            version, number, _, address, _, mechanism, *credentials = self._auth.recv_multipart()
            key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
            known = key.decode() in self._holders
            if not known:
                self._count("key", f"{address.decode(errors='replace')} has an unknown key")
            self._auth.send_multipart((version, number, b"200" if known else b"400", b"", key, b""))

    def _count(self, cause: str, reason: str) -> None:
        self.refused[cause] += 1
        # Logging only at powers of two keeps a flood from filling the log.
        if self.refused[cause].bit_count() == 1:
            log.warning("refused (%d so far): %s", self.refused[cause], reason)


def _at(frame: zmq.Frame) -> str:
    try:
        return f" at {frame.get('Peer-Address')}"
    except zmq.ZMQError:
        return ""


def _endpoint(listen: str) -> str:
    """ZeroMQ binds addresses and interfaces, but not host names."""
    if "://" in listen:
        return listen
    host, _, port = listen.rpartition(":")
    return f"tcp://{host if host[0] in '[*' else socket.gethostbyname(host)}:{port}"
