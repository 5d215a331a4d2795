"""The base of every table in the configuration file."""

from msgspec import Struct


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of settings. `__post_init__` raises ValueError where they contradict each other."""
