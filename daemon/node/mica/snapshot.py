"""Reads the registers of a running thread: the only moment at which the job is touched."""

import os
from contextlib import suppress
from dataclasses import dataclass

from lastlap.daemon.node.mica import ptrace
from lastlap.daemon.node.procfs import proc

_LONG_MODE = 0x33
#: What an interrupted system call holds until the kernel restarts it or makes it EINTR.
_INTERRUPTED = frozenset(2**64 - number for number in (4, 512, 513, 514, 516))


@dataclass(frozen=True)
class ThreadState:
    tid: int
    registers: ptrace.Registers
    vector_state: bytes


def is_open_to(tid: int, uid: int) -> bool:
    """Whether the user could trace it. A setuid or undumpable process's memory is root's."""
    try:
        return uid in (0, os.stat(f"/proc/{tid}/task/{tid}/mem").st_uid)
    except OSError:
        return False


def running_on(tid: int) -> int | None:
    """The thread's processor, unless it sleeps: a stop would interrupt its system call."""
    fields = proc.read(f"/proc/{tid}/task/{tid}/stat").rpartition(b")")[2].split()
    return int(fields[36]) if fields[:1] == [b"R"] else None


def take(tid: int) -> ThreadState | None:
    """Stops the thread, reads it and lets it go. Nothing is written to it.

    The kernel lets it go as well if this process dies at any point.
    """
    ptrace.request(ptrace.SEIZE, tid)
    with suppress(ProcessLookupError):
        ptrace.request(ptrace.INTERRUPT, tid)
    # WNOWAIT leaves a signal on its way to the job in place; a plain wait would take it, and it
    # would be lost if this process were killed before handing it back.
    event = os.waitid(os.P_PID, tid, os.WEXITED | os.WSTOPPED | os.WNOWAIT | ptrace.WALL)
    assert event is not None
    try:
        try:
            registers, vector_state = ptrace.registers(tid), ptrace.vector_state(tid)
        finally:
            is_signal = event.si_code == os.CLD_TRAPPED and event.si_status < 256
            ptrace.request(ptrace.DETACH, tid, 0, event.si_status if is_signal else 0)
    except ProcessLookupError:
        # It has ended, and its real parent hears of that only after its tracer has.
        os.waitpid(tid, ptrace.WALL)
        return None
    in_call = registers.orig_rax != ptrace.NO_CALL
    if registers.cs != _LONG_MODE or (in_call and registers.rax in _INTERRUPTED):
        return None
    registers.orig_rax = ptrace.NO_CALL
    return ThreadState(tid, registers, vector_state)
