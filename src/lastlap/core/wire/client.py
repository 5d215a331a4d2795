"""A connection to the controller, encrypted and authenticated with CURVE."""

import random
import time
from contextlib import suppress
from functools import cache
from typing import Any, Self, TypeVar

import zmq

from lastlap.core.errors import FormatError, LastlapError, UnreachableError
from lastlap.core.keys import Credentials
from lastlap.core.wire import codec
from lastlap.core.wire.codec import Message, MessageReader, Refusal

M = TypeVar("M", bound=Message)

#: Messages held for a controller that is slow to read; beyond this `send` drops them.
_BACKLOG = 256
#: ZeroMQ never dials again once its key was refused, so we do, after failing for this long.
REDIAL_S = 15.0


@cache
def _reader(kind: Any) -> MessageReader[Any]:
    return MessageReader(kind | Refusal)


class Client:
    """One DEALER socket. Like the socket, it belongs to one thread at a time."""

    def __init__(self, address: str, credentials: Credentials, timeout_s: float = 2.0) -> None:
        self.address = address
        self._timeout_s = timeout_s
        self._serial = 0
        self._endpoint = address if "://" in address else f"tcp://{address}"
        self._failing_since: float | None = None
        self.socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        options: dict[int, int | bytes] = {
            zmq.CURVE_SERVERKEY: credentials.controller,
            zmq.CURVE_PUBLICKEY: credentials.public,
            zmq.CURVE_SECRETKEY: credentials.secret,
            zmq.LINGER: 0,
            zmq.IPV6: "[" in address,
            zmq.SNDHWM: _BACKLOG,
            # Queue nothing while disconnected: a request must not be served after we gave up.
            zmq.IMMEDIATE: True,
            # ZeroMQ adds no jitter to a growing wait, so all nodes would dial in step.
            zmq.RECONNECT_IVL: random.randint(100, 200),
            zmq.RECONNECT_IVL_MAX: random.randint(1500, 2500),
            # These notice a controller that vanished without closing the connection. ZeroMQ's own
            # heartbeats must stay off: libzmq 4.3.5 aborts a busy receiver that comes to a ping
            # from a peer that has since gone.
            zmq.TCP_KEEPALIVE: 1,
            zmq.TCP_KEEPALIVE_IDLE: 30,
            zmq.TCP_KEEPALIVE_INTVL: 10,
            zmq.TCP_MAXRT: 60_000,
        }
        for option, value in options.items():
            self.socket.set(option, value)
        try:
            self.socket.connect(self._endpoint)
        except zmq.ZMQError as error:
            self.socket.close()
            raise LastlapError(f"cannot connect to {address}: {error.strerror}") from None

    def send(self, message: Message, serial: int = 0, wait_s: float = 0.0) -> bool:
        """Sends without expecting an answer; false if the controller cannot take it in time."""
        frame = codec.encode(message, serial)
        if len(frame) > codec.MAX_MESSAGE_BYTES:
            # The controller would drop it, and the connection, without a word.
            raise FormatError(f"a message of {len(frame)} bytes is over the limit of 1 MiB")
        if wait_s:
            self.socket.poll(int(wait_s * 1000), zmq.POLLOUT)
        try:
            self.socket.send(frame, zmq.NOBLOCK)
        except zmq.Again:
            self._note_failure()
            return False
        self._failing_since = None
        return True

    def receive(self, kind: type[M], wait_s: float = 0.0, serial: int = 0) -> M | None:
        """The next message with this serial, skipping late answers to earlier requests."""
        deadline = time.monotonic() + wait_s
        while self.socket.poll(max(0, round((deadline - time.monotonic()) * 1000))):
            answered, body = codec.open_envelope(self.socket.recv())
            if answered == serial:
                message: M | Refusal = _reader(kind).read(body)
                if isinstance(message, Refusal):
                    raise LastlapError(message.reason)
                return message
        return None

    def ask(self, request: Message, kind: type[M], timeout_s: float | None = None) -> M:
        """Sends a request and waits for its answer."""
        self._serial += 1
        if not self.send(request, self._serial, self._timeout_s):
            raise UnreachableError(
                f"cannot reach the controller at {self.address}: "
                "it is not running, or does not accept this key"
            )
        answer = self.receive(kind, timeout_s or self._timeout_s, self._serial)
        if answer is None:
            raise UnreachableError(
                f"no answer from the controller at {self.address}: "
                "it is busy, not running, or does not accept this key"
            )
        return answer

    def close(self) -> None:
        self.socket.close()

    def _note_failure(self) -> None:
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
        elif now - self._failing_since > REDIAL_S:
            self._failing_since = now
            with suppress(zmq.ZMQError):
                self.socket.disconnect(self._endpoint)
            self.socket.connect(self._endpoint)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
