"""Holds windows until the controller can take them."""

import threading
from collections import deque

from lastlap.core.wire.node import Window

MAX_HELD = 512
#: After an outage every node sends at once, and the controller queues messages by their number.
MAX_BATCH = 8


class Outbox:
    """When full it drops the oldest window, but a job's last one only if there is no other."""

    def __init__(self) -> None:
        self._windows: deque[Window] = deque()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._windows)

    def put(self, window: Window) -> None:
        with self._lock:
            self._windows.append(window)
            while len(self._windows) > MAX_HELD:
                del self._windows[next((i for i, w in enumerate(self._windows) if not w.final), 0)]

    def take(self) -> tuple[Window, ...]:
        with self._lock:
            return tuple(self._windows.popleft() for _ in range(min(MAX_BATCH, len(self))))

    def put_back(self, windows: tuple[Window, ...]) -> None:
        with self._lock:
            self._windows.extendleft(reversed(windows))
