"""Users' names, groups and folders."""

import os
import pwd
from pathlib import Path

from lastlap.core.errors import LastlapError


def user_name(uid: int) -> str:
    """The number itself for a user whom this host does not know."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def groups_of(uid: int) -> tuple[int, list[int]]:
    """The user's own group, and all of them. An unknown user's has the same number."""
    try:
        user = pwd.getpwuid(uid)
    except KeyError:
        return uid, []
    return user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid)


def own_folder(variable: str, under_home: str) -> Path:
    """lastlap's folder in the place that an XDG variable names, or else in its usual place."""
    try:
        return Path(os.environ.get(variable) or Path.home() / under_home) / "lastlap"
    except RuntimeError:
        raise LastlapError(f"this account has no home folder; set HOME or {variable}") from None
