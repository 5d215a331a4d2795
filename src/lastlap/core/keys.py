"""CURVE keys on disk, and the role that each grants.

    keys/controller.public            every client needs it
    keys/ROLE.secret                  only that service's account may read it
    keys/authorized/ROLE/NAME.public  the keys that the controller accepts

A node key named `any` may speak for any node; one with another name, for that node alone.
"""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import zmq
from zmq.utils import z85

from lastlap.core.errors import FormatError, LastlapError

Role = Literal["node", "hook", "admin"]
ROLES: tuple[Role, ...] = ("node", "hook", "admin")
ANY = "any"


@dataclass(frozen=True)
class Credentials:
    """What a client needs to connect."""

    controller: bytes
    public: bytes
    secret: bytes = field(repr=False)


@dataclass(frozen=True)
class Holder:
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


def read_key(path: Path) -> bytes:
    try:
        key = path.read_bytes().strip()
    except OSError as error:
        raise LastlapError(f"cannot read the key {path}: {error.strerror}") from None
    if len(key) != 40 or not set(key) <= set(z85.Z85CHARS):
        raise FormatError(f"{path} is not a key: it should hold 40 Z85 characters")
    return key


def load_credentials(folder: Path, role: Role) -> Credentials:
    secret = read_key(folder / f"{role}.secret")
    return Credentials(read_key(folder / "controller.public"), zmq.curve_public(secret), secret)


def load_holders(folder: Path) -> dict[bytes, Holder]:
    """The accepted public keys."""
    return {
        read_key(path): Holder(role, path.stem)
        for role in ROLES
        for path in sorted((folder / "authorized" / role).glob("*.public"))
    }
