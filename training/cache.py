"""Where work that can be redone is kept between commands."""

from pathlib import Path

from lastlap.core.users import own_folder


def cache_folder(name: str) -> Path:
    return own_folder("XDG_CACHE_HOME", ".cache") / name
