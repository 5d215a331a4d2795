"""The Linux x86-64 calls that read one process and steer another."""

import ctypes
import os
from ctypes import addressof, c_int, c_long, c_ulong

PAGE = 4096

TRACEME = 0
SINGLESTEP = 9
GETREGS = 12
SETREGS = 13
DETACH = 17
SYSEMU_SINGLESTEP = 32
SETOPTIONS = 0x4200
GETSIGINFO = 0x4202
GETREGSET = 0x4204
SETREGSET = 0x4205
SEIZE = 0x4206
INTERRUPT = 0x4207
O_TRACESYSGOOD = 1
O_EXITKILL = 1 << 20
#: Lets `wait` see threads as well as processes.
WALL = 0x40000000
#: `orig_rax` outside a system call.
NO_CALL = 2**64 - 1

_NT_X86_XSTATE = 0x202
_XSTATE_ROOM = 16384

#: The fields of the kernel's `user_regs_struct`, in order.
REGISTER_NAMES = (
    *("r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx"),
    *("rsi", "rdi", "orig_rax", "rip", "cs", "eflags", "rsp", "ss", "fs_base", "gs_base"),
    *("ds", "es", "fs", "gs"),
)


class Registers(ctypes.Structure):
    _fields_ = [(name, c_ulong) for name in REGISTER_NAMES]


_Span = c_ulong * 2
_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = (c_long, c_long, c_ulong, c_ulong)
_libc.ptrace.restype = c_long


def request(what: int, tid: int, address: int = 0, data: int = 0) -> None:
    _check(_libc.ptrace(what, tid, address, data))


def registers(tid: int) -> Registers:
    values = Registers()
    request(GETREGS, tid, 0, addressof(values))
    return values


def set_registers(tid: int, values: Registers) -> None:
    request(SETREGS, tid, 0, addressof(values))


def vector_state(tid: int) -> bytes:
    """The floating-point and vector registers."""
    room = ctypes.create_string_buffer(_XSTATE_ROOM)
    span = _Span(addressof(room), _XSTATE_ROOM)
    request(GETREGSET, tid, _NT_X86_XSTATE, addressof(span))
    return room.raw[: span[1]]


def set_vector_state(tid: int, state: bytes) -> None:
    room = ctypes.create_string_buffer(state)
    span = _Span(addressof(room), len(state))
    request(SETREGSET, tid, _NT_X86_XSTATE, addressof(span))


def fault_address(tid: int) -> int:
    siginfo = (c_ulong * 16)()
    request(GETSIGINFO, tid, 0, addressof(siginfo))
    return int(siginfo[2])


def read_page(pid: int, address: int) -> bytes:
    """Unlike /proc/PID/mem, this call leaves device memory alone, where a read can have effects."""
    room = ctypes.create_string_buffer(PAGE)
    one = c_ulong(1)
    spans = (_Span(addressof(room), PAGE), one, _Span(address, PAGE), one)
    _check(_libc.process_vm_readv(c_int(pid), *spans, c_ulong(0)))
    return room.raw


def _check(result: int) -> None:
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
