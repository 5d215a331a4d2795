"""The result of one of `lastlap doctor`'s checks."""

from typing import Literal

from msgspec import Struct


class Check(Struct, frozen=True):
    """`fail` means that lastlap cannot do what it is set to; `warn`, that it does less well."""

    name: str
    state: Literal["ok", "warn", "fail"]
    says: str
    #: What to do about it; needed unless it is `ok`.
    fix: str = ""
