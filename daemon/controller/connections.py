"""Bounds the memory that ZeroMQ holds for the controller's TCP connections.

ZeroMQ gathers all of a message's frames before it hands over the first, accepts any number of
connections, and has no setting against either. The kernel counts what each connection has received,
and the server what it has read. ZeroMQ holds the difference.
"""

import ctypes
import os
import resource
import socket
import termios
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import zmq
from zmq.utils.monitor import recv_monitor_message

#: A connection may always hold `ALLOWED_BYTES`, which is a full queue of the reports that a node
#: sends after an outage. Those that hold more share `SHARED_BYTES`.
ALLOWED_BYTES, SHARED_BYTES = 160 << 10, 8 << 20
#: Asking about every connection is slow, so it is done when the process has grown this much. Freed
#: memory fills again with no growth, so it is also done as often as this share of CPU time allows.
GROWTH_BYTES, _CPU_SHARE = 16 << 20, 0.01
#: ZeroMQ's own buffers for a connection, once all have been used.
_CONNECTION_BYTES = 82 << 10
_MEMORY_BYTES = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
#: So many fill half of the host's memory at worst.
MOST_CONNECTIONS = _MEMORY_BYTES // 2 // (_CONNECTION_BYTES + ALLOWED_BYTES)
_POLL_MS = 20
#: CURVE adds this to each frame, and ZMTP a header of 2 bytes, or of 9 past a length of 255.
_CURVE_BYTES = 33
#: Where `tcpi_bytes_received` is in Linux's `struct tcp_info`, in words of 8 bytes.
_BYTES_RECEIVED = 16
#: Its calls keep the interpreter's lock. To win that back after each would take seconds in all.
_LIBC = ctypes.PyDLL(None)


class Connections:
    """Runs in a thread of its own, since ZeroMQ goes on reading while the controller is busy."""

    def __init__(self, router: zmq.Socket[bytes]) -> None:
        #: The cause and the reason of each closing, for the server to count.
        self.closed: deque[tuple[str, str]] = deque(maxlen=10_000)
        #: By descriptor: the peer's address, and the bytes that the server has read.
        self._addresses: dict[int, str] = {}
        self._read: defaultdict[int, int] = defaultdict(int)
        self._by_address: defaultdict[str, set[int]] = defaultdict(set)
        self._info, self._info_size = (ctypes.c_uint64 * (_BYTES_RECEIVED + 1))(), ctypes.c_int()
        self._router = router
        events = zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED | zmq.EVENT_MONITOR_STOPPED
        router.monitor("inproc://connections", events)
        self._events = router.context.socket(zmq.PAIR)
        # With a bound on these, a burst of connections would stop ZeroMQ's own thread.
        self._events.set(zmq.RCVHWM, 0)
        self._events.connect("inproc://connections")
        self._thread = threading.Thread(target=self._watch, name="connections", daemon=True)
        self._thread.start()

    def note_read(self, frame: zmq.Frame) -> None:
        size = len(frame) + _CURVE_BYTES
        self._read[int(frame.get(zmq.SRCFD))] += size + (9 if size > 255 else 2)

    def stop(self) -> None:
        self._router.disable_monitor()
        self._thread.join()

    def _watch(self) -> None:
        events = zmq.Poller()
        events.register(self._events, zmq.POLLIN)
        with Path("/proc/self/statm").open("rb", buffering=0) as statm:
            least, due = _MEMORY_BYTES, 0.0
            while True:
                if events.poll(_POLL_MS if self._addresses else None):
                    event = recv_monitor_message(self._events)
                    if event["event"] == zmq.EVENT_MONITOR_STOPPED:
                        return
                    self._forget(event["value"])
                    if event["event"] == zmq.EVENT_ACCEPTED:
                        self._accept(event["value"])
                resident = int(os.pread(statm.fileno(), 128, 0).split()[1]) * resource.getpagesize()
                if resident > least + GROWTH_BYTES or time.process_time() > due:
                    least, began = resident, time.thread_time()
                    self._close_fullest()
                    due = time.process_time() + (time.thread_time() - began) / _CPU_SHARE
                least = min(least, resident)

    def _accept(self, descriptor: int) -> None:
        self._read[descriptor] = 0
        with suppress(OSError), _borrowed(descriptor) as connection:
            if connection.family != socket.AF_UNIX:
                address = self._addresses[descriptor] = connection.getpeername()[0]
                self._by_address[address].add(descriptor)
        if len(self._addresses) > MOST_CONNECTIONS:
            most = max(self._by_address.values(), key=len)
            why = f"has the most of over {MOST_CONNECTIONS} connections"
            self._close(descriptor if descriptor in most else max(most), "connections", why)

    def _forget(self, descriptor: int) -> None:
        if (address := self._addresses.pop(descriptor, None)) is not None:
            self._by_address[address].discard(descriptor)
            if not self._by_address[address]:
                del self._by_address[address]

    def _close_fullest(self) -> None:
        held = ((self._held_bytes(descriptor), descriptor) for descriptor in self._addresses)
        total = 0
        for size, descriptor in sorted(each for each in held if each[0] > ALLOWED_BYTES):
            if (total := total + size) > SHARED_BYTES:
                self._close(descriptor, "size", f"sent {size >> 10} KiB that could not be read")

    def _held_bytes(self, descriptor: int) -> int:
        info, size, unread = self._info, self._info_size, ctypes.c_int()
        size.value = ctypes.sizeof(info)
        if _LIBC.getsockopt(
            descriptor, socket.IPPROTO_TCP, socket.TCP_INFO, info, ctypes.byref(size)
        ):
            return 0
        held: int = info[_BYTES_RECEIVED] - self._read[descriptor]
        if held > ALLOWED_BYTES:
            _LIBC.ioctl(descriptor, termios.FIONREAD, ctypes.byref(unread))
        return held - unread.value

    def _close(self, descriptor: int, cause: str, why: str) -> None:
        self.closed.append((cause, f"{self._addresses[descriptor]} {why}, and was cut off"))
        self._forget(descriptor)
        with suppress(OSError), _borrowed(descriptor) as connection:
            connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    """The descriptor stays ZeroMQ's to close."""
    connection = socket.socket(fileno=descriptor)
    try:
        yield connection
    finally:
        connection.detach()
