"""Holds windows until they are due and the controller can take them, and times heartbeats."""

import math
import threading
from collections import deque

from lastlap.core.wire.node import Window

MAX_HELD = 512
#: After an outage every node sends at once, and the controller queues messages by their number.
MAX_BATCH = 8
HEARTBEAT_S = 30.0


class Heartbeats:
    """One goes with the first windows after a quiet spell, so a cruising node sends no more."""

    def __init__(self) -> None:
        self.due = self._windows_at = 0.0

    def goes_with_report(self, now: float) -> bool:
        return now >= min(self.due, self._windows_at + HEARTBEAT_S / 2)

    def note_report(self, now: float, has_windows: bool) -> None:
        if self.goes_with_report(now):
            self.due = now + HEARTBEAT_S
        if has_windows:
            self._windows_at = now


class Outbox:
    """When full it drops the oldest window, but a job's last one only if there is no other."""

    def __init__(self) -> None:
        self._windows: deque[Window] = deque()
        self._lock = threading.Lock()
        #: When the most urgent window must be sent, by `time.monotonic`. The others go with it.
        self.due = math.inf

    def __len__(self) -> int:
        return len(self._windows)

    def put(self, window: Window, due: float = 0.0) -> None:
        with self._lock:
            self.due = min(self.due, due)
            self._windows.append(window)
            while len(self._windows) > MAX_HELD:
                del self._windows[next((i for i, w in enumerate(self._windows) if not w.final), 0)]

    def take(self) -> tuple[Window, ...]:
        with self._lock:
            windows = tuple(self._windows.popleft() for _ in range(min(MAX_BATCH, len(self))))
            if not self._windows:
                self.due = math.inf
            return windows

    def put_back(self, windows: tuple[Window, ...]) -> None:
        with self._lock:
            self.due = 0.0 if windows else self.due
            self._windows.extendleft(reversed(windows))
