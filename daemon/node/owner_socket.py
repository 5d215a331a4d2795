"""Serves jobs' owners on a Unix socket, and vouches to the controller for who they are.

A connection carries one request and its answer. Each is a wire message, framed by `stream`.
"""

import socket
import socketserver
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, LifoQueue
from typing import Any

from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.keys import Credentials
from lastlap.core.rate_limit import RateLimit
from lastlap.core.users import user_name
from lastlap.core.wire import codec, owner, stream
from lastlap.core.wire.client import Client
from lastlap.core.wire.codec import MessageReader, Refusal

#: Open connections, of one user and of all.
USER_CONNECTIONS, ALL_CONNECTIONS = 16, 512
#: How long a client may take to send its request, and to make room for more of its answer.
CLIENT_S = 3
#: Connections to the controller, of which one user takes one at most.
_LINES = 8
#: Lines are opened when the controller is at its busiest, so a handshake gets ample time.
_CONNECT_S, _ANSWER_S = 5.0, 10.0
#: A pause after each refused connection keeps a flood from taking the CPU that sampling needs.
_REFUSAL_PAUSE_S = 0.0005
_REQUESTS: MessageReader[owner.OwnerRequest] = MessageReader(owner.OwnerRequest)


@dataclass
class _ConnectedUser:
    connections: int = 0
    asking: threading.Lock = field(default_factory=threading.Lock)


class OwnerSocket(socketserver.ThreadingUnixStreamServer):
    """`node` is the name of this compute node, or `None` on a login host."""

    daemon_threads = True
    #: Short, since others wait behind whatever a flood has put in it. A full one blocks a client.
    request_queue_size = 16

    def __init__(self, path: Path, address: str, keys: Credentials, node: str | None) -> None:
        #: The controller's. It may be changed at any time.
        self.address = address
        self._path, self._keys, self._node = path, keys, node
        self._rate = RateLimit(owner.REQUESTS_PER_S, owner.REQUEST_BURST)
        self._users: dict[int, _ConnectedUser] = {}
        self._users_lock = threading.Lock()
        # The last in is the first out, so a quiet host opens only one.
        self._lines: LifoQueue[Client | None] = LifoQueue()
        for _ in range(_LINES):
            self._lines.put(None)
        try:
            _make_room(path)
            super().__init__(str(path), socketserver.BaseRequestHandler)
            path.chmod(0o666)
        except OSError as error:
            raise LastlapError(f"cannot serve on {path}: {error.strerror or error}") from None

    @contextmanager
    def serving(self) -> Iterator[None]:
        threading.Thread(target=self.serve_forever, name="owners", daemon=True).start()
        try:
            yield
        finally:
            self._path.unlink(missing_ok=True)
            self.shutdown()
            self.server_close()
            while not self._lines.empty():
                if client := self._lines.get():
                    client.close()

    def process_request(self, request: Any, client_address: Any) -> None:
        """Runs in the accepting thread, so that a refusal costs no thread."""
        uid = _peer_uid(request)
        request.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", CLIENT_S, 0))
        if reason := self._admit(uid):
            _reply(request, codec.encode(Refusal(reason)))
            request.close()
            time.sleep(_REFUSAL_PAUSE_S)
            return
        try:
            super().process_request(request, uid)
        except RuntimeError:
            # No thread could be started.
            self._leave(uid)
            request.close()

    def finish_request(self, request: Any, client_address: Any) -> None:
        uid: int = client_address
        try:
            _reply(request, self._answer(request, uid))
        finally:
            self._leave(uid)

    def _admit(self, uid: int) -> str:
        """Counts the connection in, or says why not."""
        if not self._rate.allows(uid, time.monotonic()):
            return owner.TOO_OFTEN
        with self._users_lock:
            if sum(each.connections for each in self._users.values()) >= ALL_CONNECTIONS:
                return f"this host serves {ALL_CONNECTIONS} requests at once; try again soon"
            user = self._users.setdefault(uid, _ConnectedUser())
            if user.connections >= USER_CONNECTIONS:
                return f"you may have {USER_CONNECTIONS} requests open at once; try again soon"
            user.connections += 1
        return ""

    def _leave(self, uid: int) -> None:
        with self._users_lock:
            self._users[uid].connections -= 1
            if not self._users[uid].connections:
                del self._users[uid]

    def _answer(self, connection: socket.socket, uid: int) -> bytes:
        try:
            frame = stream.Receiver(connection.fileno(), owner.MAX_REQUEST_BYTES).receive(CLIENT_S)
            if not isinstance(frame, bytes):
                raise FormatError("not a lastlap message")
            request = _REQUESTS.read(codec.open_envelope(frame)[1])
            vouched = owner.Vouched(uid=uid, user=user_name(uid), node=self._node, request=request)
            with self._users[uid].asking, self._line() as client:
                return codec.encode(client.ask(vouched, owner.ANSWER, _ANSWER_S))
        except LastlapError as error:
            return codec.encode(Refusal(str(error)))
        except (OSError, EOFError):
            return codec.encode(Refusal(f"no whole request came within {CLIENT_S}s"))

    @contextmanager
    def _line(self) -> Iterator[Client]:
        try:
            client = self._lines.get(timeout=_ANSWER_S)
        except Empty:
            raise LastlapError("the controller is busy or not running; try again soon") from None
        try:
            if client and client.address != self.address:
                client.close()
                client = None
            client = client or Client(self.address, self._keys, _CONNECT_S)
            yield client
        finally:
            self._lines.put(client)


def _make_room(path: Path) -> None:
    """Removes the socket of a daemon that was killed, and nothing else."""
    if not path.parent.exists():
        path.parent.mkdir()
        path.parent.chmod(0o755)
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()


def _peer_uid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("iII", credentials)[1])


def _reply(connection: socket.socket, frame: bytes) -> None:
    with suppress(OSError):
        stream.send(connection.fileno(), frame)
