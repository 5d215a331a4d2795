"""Users' names."""

import pwd


def user_name(uid: int) -> str:
    """The number itself for a user whom this host does not know."""
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
