"""CURVE keys on disk, and the role that each grants.

    keys/controller.public            every client needs it
    keys/ROLE.secret                  only that service's account may read it
    keys/authorized/ROLE/NAME.public  the keys that the controller accepts

A node key named `any` may speak for any node; one with another name, for that node alone.
A login key vouches for any user, as the owner of their own jobs.
While a key is rotated, its predecessor is kept as `NAME@old.public`.
"""

import fnmatch
import logging
import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import zmq
from zmq.utils import z85

from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.text_files import decode

log = logging.getLogger(__name__)

Role = Literal["node", "hook", "admin", "login"]
ROLES: tuple[Role, ...] = ("node", "hook", "admin", "login")
ANY = "any"
OLD = "@old"


@dataclass(frozen=True)
class Credentials:
    """What a client needs to connect."""

    controller: bytes
    public: bytes
    secret: bytes = field(repr=False)


@dataclass(frozen=True)
class KeyHolder:
    """Whose key a message came with."""

    role: Role
    name: str


def create_keys(folder: Path) -> None:
    """Makes the controller's key and one for each role. An existing key is never replaced."""
    create_key(folder / "controller.secret", folder / "controller.public")
    for role in ROLES:
        create_key(folder / f"{role}.secret", folder / "authorized" / role / f"{ANY}.public")


def create_key(secret_path: Path, public_path: Path) -> None:
    """Writes a key pair, or the missing public half of an existing one."""
    public_path.parent.mkdir(parents=True, exist_ok=True)
    if not secret_path.exists():
        with open(os.open(secret_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(zmq.curve_keypair()[1] + b"\n")
    public_path.write_bytes(zmq.curve_public(read_key(secret_path)) + b"\n")
    # The controller's account must be able to read it, whatever the administrator's umask.
    public_path.chmod(0o644)


def read_key(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            saved = file.read(1024)
    except OSError as error:
        hint = "; use sudo, or join its group" if isinstance(error, PermissionError) else ""
        raise LastlapError(f"cannot read the key {path}: {error.strerror}{hint}") from None
    # UTF-16 with no byte order mark reads as ASCII with a NUL beside each letter.
    key = decode(saved).replace("\0", "").lstrip("\ufeff").encode().strip()
    if len(key) != 40 or not set(key) <= set(z85.Z85CHARS):
        raise FormatError(f"{path} is not a key: it should hold 40 Z85 characters")
    return key


def load_credentials(folder: Path, role: Role) -> Credentials:
    secret = read_key(folder / f"{role}.secret")
    return Credentials(read_key(folder / "controller.public"), zmq.curve_public(secret), secret)


def authorized(folder: Path) -> list[tuple[Role, Path]]:
    """The files of the accepted keys."""
    found = []
    for role in ROLES:
        place = folder / "authorized" / role
        try:
            names = sorted(fnmatch.filter(os.listdir(place), "[!.]*.public"))
        except FileNotFoundError:
            continue
        except (PermissionError, NotADirectoryError) as error:
            log.warning("cannot read the %s keys in %s: %s", role, place, error.strerror)
            continue
        found += [(role, place / name) for name in names]
    return found


def keys_stamp(folder: Path) -> int:
    """Changes when an accepted key does, and is far cheaper than reading them all."""
    changes, unreadable = set(), (FileNotFoundError, PermissionError, NotADirectoryError)
    for role in ROLES:
        with suppress(*unreadable), os.scandir(folder / "authorized" / role) as entries:
            for entry in entries:
                with suppress(*unreadable):
                    changes.add((entry.path, entry.stat().st_ctime_ns))
    return hash(frozenset(changes))


def load_holders(folder: Path) -> dict[bytes, KeyHolder]:
    """The accepted public keys. What cannot be read is left out, lest it hold up a revocation."""
    holders = {}
    for role, path in authorized(folder):
        try:
            holders[read_key(path)] = KeyHolder(role, path.stem.removesuffix(OLD))
        except LastlapError as error:
            log.warning("not accepted: %s", error)
    return holders


def add_key(folder: Path, role: Role, name: str, output: Path) -> None:
    """Accepts a new key, and writes what its holder needs to `output`."""
    public_path, secret_path = _accepted(folder, role, name), output / f"{role}.secret"
    controller = read_key(folder / "controller.public")
    for path in (public_path, secret_path):
        if path.exists():
            raise LastlapError(f"{path} exists already, and a key is never replaced")
    output.mkdir(parents=True, exist_ok=True)
    (output / "controller.public").write_bytes(controller + b"\n")
    try:
        create_key(secret_path, public_path)
    except OSError:
        # A secret that nobody accepts would only stand in the way of the next try.
        secret_path.unlink(missing_ok=True)
        raise


def revoke_key(folder: Path, role: Role, name: str) -> None:
    path = _accepted(folder, role, name)
    if not path.exists():
        raise LastlapError(f"there is no {role} key {name!r}; `lastlap keys list` shows them")
    path.unlink()


def rotate_key(folder: Path, role: Role | Literal["controller"]) -> bool:
    """Replaces a shared secret, keeping its owner and mode. True if the old is still accepted."""
    secret_path, public_path = folder / f"{role}.secret", folder / "controller.public"
    before, kept = secret_path.stat(), False
    if role != "controller":
        public_path, old = _accepted(folder, role, ANY), _accepted(folder, role, ANY + OLD)
        if old.exists():
            raise LastlapError(f"finish the last rotation: lastlap keys revoke {role} {old.stem}")
        if kept := public_path.exists():
            public_path.rename(old)
    draft = folder / f".{role}.secret"
    draft.unlink(missing_ok=True)
    create_key(draft, public_path)
    os.chown(draft, before.st_uid, before.st_gid)
    draft.chmod(stat.S_IMODE(before.st_mode))
    draft.replace(secret_path)
    return kept


def _accepted(folder: Path, role: Role, name: str) -> Path:
    if not re.fullmatch(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,99}}({OLD})?", name):
        raise LastlapError(f"{name!r} is not a key's name: use letters, digits, '.', '_' and '-'")
    return folder / "authorized" / role / f"{name}.public"
