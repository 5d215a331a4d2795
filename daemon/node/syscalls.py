"""The system calls that Python lacks, or makes for every thread where one alone is meant."""

import ctypes
import errno
import os

from lastlap.daemon.node.proc import Identity

_NAMES = ("perf_event_open", "setgroups", "setresgid", "setresuid")
_NUMBERS = {
    "x86_64": (298, 116, 119, 117),
    "aarch64": (241, 159, 149, 147),
    "riscv64": (241, 159, 149, 147),
    "ppc64le": (319, 81, 169, 164),
    "s390x": (331, 206, 210, 208),
}
_HERE = dict(zip(_NAMES, _NUMBERS.get(os.uname().machine, ()), strict=False))
CAPABILITY_VERSION = 0x20080522
_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: int | bytes) -> int:
    """Makes the call, or raises OSError."""
    if name not in _HERE:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in (_HERE[name], *arguments))
    result: int = _libc.syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def become(owner: Identity) -> None:
    """Gives the calling thread the owner's user and groups in place of the daemon's.

    The real and saved ids stay, so the owner can neither signal nor trace the thread.
    """
    groups = (ctypes.c_uint32 * len(owner.groups))(*owner.groups)
    call("setgroups", len(groups), bytes(groups))
    call("setresgid", -1, owner.gid, -1)
    call("setresuid", -1, owner.uid, -1)


def drop_capabilities() -> None:
    """For the calling thread. A change of user does this only if the daemon is root."""
    header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0)
    if _libc.capset(header, (ctypes.c_uint32 * 6)()):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
