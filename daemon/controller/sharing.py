"""Keeps one copy of a value that many jobs hold, where each came with its own."""

from functools import lru_cache
from typing import Any, TypeVar, cast

T = TypeVar("T")


def shared(value: T) -> T:
    """Unlike `sys.intern`, whose strings Python 3.12 never frees, it keeps a bounded number."""
    return cast(T, _first(value))


@lru_cache(maxsize=1 << 15)
def _first(value: Any) -> Any:
    return value
