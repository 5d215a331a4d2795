"""Holds the windows that arrive before the hook has told of their job."""

from collections import Counter, deque
from collections.abc import Callable, Iterable

from msgspec import Struct

from lastlap.core.wire.node import Window

HOLD_S = 180.0
#: The most held for one node and for all: about 500 and 20,000 usual windows.
NODE_BYTES, ALL_BYTES = 2 << 20, 72 << 20


class ReceivedWindow(Struct, frozen=True, gc=False):
    """A window, with when its job began there and when it came, by the controller's clock."""

    node: str
    window: Window
    ages_s: tuple[float, ...]
    began: float
    heard_at: float
    #: Roughly how much memory it takes.
    size: int


class UnmatchedWindows:
    """A node that sends too many loses its own oldest, and no other node's."""

    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._held: dict[str, deque[ReceivedWindow]] = {}
        self._sizes: Counter[str] = Counter()
        self._size = 0

    def keep(self, received: ReceivedWindow) -> None:
        held = self._held.setdefault(received.node, deque())
        held.append(received)
        self._count_bytes(received, +1)
        while self._sizes[received.node] > NODE_BYTES or self._size > ALL_BYTES:
            self._count_bytes(held.popleft(), -1)
            self._counts["unmatched"] += 1

    def offer(
        self, join: Callable[[ReceivedWindow], bool], now: float, nodes: Iterable[str] | None = None
    ) -> None:
        """Lets go of those that `join` takes, and of those that have waited too long."""
        for node in list(self._held) if nodes is None else self._held.keys() & nodes:
            held = self._held[node]
            for _ in range(len(held)):
                received = held.popleft()
                self._count_bytes(received, -1)
                if join(received):
                    continue
                if now - received.heard_at < HOLD_S:
                    self.keep(received)
                else:
                    self._counts["unmatched"] += 1
            if not held:
                del self._held[node], self._sizes[node]

    def _count_bytes(self, received: ReceivedWindow, sign: int) -> None:
        self._sizes[received.node] += sign * received.size
        self._size += sign * received.size
