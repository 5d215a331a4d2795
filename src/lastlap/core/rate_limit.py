"""Limits how often each of many senders may ask."""

from collections import OrderedDict
from collections.abc import Hashable


class RateLimit:
    """A token bucket for each sender. One whose bucket is full again takes no memory."""

    def __init__(self, per_s: float, burst: int) -> None:
        self._per_s, self._burst = per_s, burst
        #: When each bucket will be full, the least recently used first.
        self._full_at: OrderedDict[Hashable, float] = OrderedDict()

    def allows(self, sender: Hashable, now: float) -> bool:
        while self._full_at and next(iter(self._full_at.values())) <= now:
            self._full_at.popitem(last=False)
        full_at = max(self._full_at.get(sender, now), now)
        if (full_at - now) * self._per_s > self._burst - 0.999:
            return False
        self._full_at[sender] = full_at + 1 / self._per_s
        self._full_at.move_to_end(sender)
        return True
