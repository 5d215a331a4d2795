"""Writes a file in one step, so that no reader sees half of it."""

import os
from contextlib import suppress
from pathlib import Path

from lastlap.core.errors import LastlapError


def write_whole(path: Path, content: bytes, mode: int | None = None, durable: bool = False) -> None:
    """A `durable` file outlives a power cut. On failure any old file stays, and no draft does."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
        if durable:
            _sync(path.parent)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise LastlapError(f"cannot write {path}: {error.strerror}") from None


def _sync(folder: Path) -> None:
    # Some network filesystems refuse this, and order their renames anyway.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
