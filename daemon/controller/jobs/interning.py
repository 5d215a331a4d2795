"""Keeps one copy of a value that many jobs hold, where each came with its own."""

from functools import lru_cache
from typing import TypeVar, cast

T = TypeVar("T")


def intern(value: T) -> T:
    """Unlike `sys.intern`, whose strings Python 3.12 never frees, it keeps a bounded number."""
    return cast(T, _names(value) if isinstance(value, str) else _others(value))


_names = lru_cache(maxsize=1 << 15)(lambda name: name)
#: Lists of channels and kinds of machine are few, and a node chooses how large they are.
_others = lru_cache(maxsize=256)(lambda value: value)
