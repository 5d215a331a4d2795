"""Gives a file's status from this node's cache.

A plain stat makes NFS write out the file's dirty pages first, and makes Lustre ask every server
that holds a part of the file.
"""

import ctypes
import os
import stat
import struct
from typing import NamedTuple

_AT_FDCWD, _NO_FOLLOW, _EMPTY_PATH, _DONT_SYNC = -100, 0x100, 0x1000, 0x4000
_TYPE, _MODE, _ATIME, _MTIME, _INODE, _SIZE = 0x1, 0x2, 0x20, 0x40, 0x100, 0x200
_NEEDED = _MTIME | _SIZE
_WANTED = _TYPE | _MODE | _ATIME | _INODE | _NEEDED
_STATX = struct.Struct("=I24xH2xQQ16xqI36xqI12xII112x")
_statx = ctypes.CDLL(None).statx


class FileStatus(NamedTuple):
    """As much of `os.stat_result` as the inspection uses."""

    st_mode: int
    st_dev: int
    st_ino: int
    st_size: int
    st_atime: float
    st_mtime: float


def cached_status(file: str | int, follow_symlinks: bool = True) -> FileStatus | None:
    """Of a path or a descriptor; None if there is no such file, or it may not be seen."""
    status, whole = _ask(file, _DONT_SYNC | (0 if follow_symlinks else _NO_FOLLOW))
    # Lustre has size 0 for a file that this node has never used. An empty file has nothing to
    # write out, so asking costs its writer nothing.
    if status and stat.S_ISREG(status.st_mode) and not (whole and status.st_size):
        status, _ = _ask(file, 0 if follow_symlinks else _NO_FOLLOW)
    return status


def _ask(file: str | int, flags: int) -> tuple[FileStatus | None, bool]:
    """The status, and whether the filesystem filled in its size and its time of change."""
    place = (file, b"") if isinstance(file, int) else (_AT_FDCWD, os.fsencode(file))
    flags |= _EMPTY_PATH if isinstance(file, int) else 0
    answer = ctypes.create_string_buffer(_STATX.size)
    if b"\0" in place[1] or _statx(*place, flags, _WANTED, answer):
        return None, False
    filled, mode, inode, size, read_s, read_ns, written_s, written_ns, *device = _STATX.unpack(
        answer
    )
    times = read_s + read_ns * 1e-9, written_s + written_ns * 1e-9
    return FileStatus(mode, os.makedev(*device), inode, size, *times), filled & _NEEDED == _NEEDED
