"""The system calls that Python lacks, or makes for every thread where one alone is meant."""

import ctypes
import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from lastlap.daemon.node.procfs.proc import Identity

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
#: Those that lastlap has a use for, as bits of a set.
CAPABILITIES = {
    "CAP_DAC_READ_SEARCH": 1 << 2,
    "CAP_SETGID": 1 << 6,
    "CAP_SETUID": 1 << 7,
    "CAP_SYS_PTRACE": 1 << 19,
    "CAP_SYS_ADMIN": 1 << 21,
    "CAP_PERFMON": 1 << 38,
}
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


def capabilities() -> tuple[int, int]:
    """The calling thread's effective and permitted sets."""
    words = (ctypes.c_uint32 * 6)()
    _exchange_capabilities("capget", words)
    return words[0] | words[3] << 32, words[1] | words[4] << 32


def set_capabilities(effective: int, permitted: int) -> None:
    """For the calling thread. What it leaves out of the permitted set is gone for good."""
    words = (ctypes.c_uint32 * 6)(effective, permitted, 0, effective >> 32, permitted >> 32, 0)
    _exchange_capabilities("capset", words)


def drop_capabilities() -> None:
    """Leaves the calling thread none in effect, and only the one for `tracing` in reserve."""
    set_capabilities(0, capabilities()[1] & CAPABILITIES["CAP_SYS_PTRACE"])


@contextmanager
def tracing() -> Iterator[None]:
    """Puts CAP_SYS_PTRACE in effect for the calling thread, if it has that in reserve."""
    effective, permitted = capabilities()
    set_capabilities(effective | permitted & CAPABILITIES["CAP_SYS_PTRACE"], permitted)
    try:
        yield
    finally:
        set_capabilities(effective, permitted)


def _exchange_capabilities(name: str, words: "ctypes.Array[ctypes.c_uint32]") -> None:
    if getattr(_libc, name)((ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), words):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
