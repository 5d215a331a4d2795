"""Users' names and groups."""

import os
import pwd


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
