"""Shares a fixed number of file descriptors among jobs."""

import resource
import threading

#: Left for the connection, the finder, and files that are open only for a moment.
_RESERVE_SHARE = 0.5


class DescriptorBudget:
    """Descriptors that may be held open."""

    def __init__(self, most: int) -> None:
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.left = min(most, int(allowed * (1 - _RESERVE_SHARE)))
        self._lock = threading.Lock()

    def take(self, count: int) -> bool:
        """Takes all of them or none."""
        with self._lock:
            if count > self.left:
                return False
            self.left -= count
            return True

    def give(self, count: int) -> None:
        with self._lock:
            self.left += count
