"""The throw-away copy: an empty process without privileges that runs a job's next instructions.

It copies the job's pages one at a time, as it needs them. The job's system calls are never
made: ptrace skips them, and behind that a seccomp filter allows only the tracer's own two.
"""

import os
import signal
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress

from lastlap.daemon.node.mica import ptrace
from lastlap.daemon.node.mica.ptrace import PAGE
from lastlap.daemon.node.mica.snapshot import ThreadState
from lastlap.daemon.node.syscalls import CAPABILITY_VERSION

NOBODY = 65534

#: The copy's only page of its own, far from where Linux puts programs, heaps and libraries.
_HOME = 0x2A57_1A90_0000
_ARGUMENTS = _HOME + 64
_TOP = 0x7FFF_FFFF_F000
_SYSCALL = b"\x0f\x05"
_LONGEST_INSTRUCTION = 15
_MMAP, _MUNMAP, _SETGROUPS, _SETRESUID, _SETRESGID, _CAPSET, _PRCTL = 9, 11, 116, 117, 119, 126, 157
_SET_SECCOMP, _SET_NO_NEW_PRIVS = 22, 38
#: Never both, which systemd's MemoryDenyWriteExecute would refuse.
_READ_WRITE, _READ_RUN = 3, 5
_PRIVATE_FIXED_ANONYMOUS = 0x32
#: Classic BPF, as (operation, jump if true, jump if false, operand).
_FILTER = (
    (0x20, 0, 0, 4),  # Load the architecture.
    (0x15, 0, 3, 0xC000003E),  # Anything but x86-64 is fatal.
    (0x20, 0, 0, 0),  # Load the call's number.
    (0x15, 2, 0, _MMAP),
    (0x15, 1, 0, _MUNMAP),
    (0x06, 0, 0, 0x80000000),  # Kill the process.
    (0x06, 0, 0, 0x7FFF0000),  # Allow the call.
)


class Sandbox:
    """One process, emptied before each burst. The kernel kills it when its tracer dies."""

    def __init__(self) -> None:
        self.pid = os.fork()
        if self.pid == 0:
            try:
                ptrace.request(ptrace.TRACEME, 0)
                os.closerange(0, 3)
                # Any program would do: it is stopped and unmapped before its first instruction.
                os.execve(sys.executable, ["lastlap-copy"], {})
            finally:
                os._exit(1)
        self._pages: dict[int, bytes] = {}
        self._runnable: set[int] = set()
        self._source = 0
        self._wait()
        ptrace.request(ptrace.SETOPTIONS, self.pid, 0, ptrace.O_EXITKILL | ptrace.O_TRACESYSGOOD)
        self._blank = ptrace.registers(self.pid)
        # Through this file a tracer can write even to pages of code.
        self._memory = os.open(f"/proc/{self.pid}/mem", os.O_WRONLY)
        os.pwrite(self._memory, _SYSCALL, self._blank.rip)
        self._map(_HOME, _SYSCALL, _READ_RUN)
        self._blank.rip = _HOME
        self._give_up_privileges()

    def run(self, snapshot: ThreadState) -> Iterator[ptrace.Registers]:
        """Yields the registers before each instruction, until a system call or a true fault."""
        self._call(_MUNMAP, 0, _HOME)
        self._call(_MUNMAP, _HOME + PAGE, _TOP - _HOME - PAGE)
        self._pages, self._runnable = {}, set()
        self._source = snapshot.tid
        ptrace.set_vector_state(self.pid, snapshot.vector_state)
        registers = snapshot.registers
        ptrace.set_registers(self.pid, registers)
        while True:
            ptrace.request(ptrace.SYSEMU_SINGLESTEP, self.pid)
            stop = self._wait()
            if stop == signal.SIGTRAP:
                yield registers
                registers = ptrace.registers(self.pid)
            elif stop == signal.SIGSEGV:
                # A gather may have loaded some of its lanes, so resume from the present state.
                interrupted = ptrace.registers(self.pid)
                address = ptrace.fault_address(self.pid)
                is_code = 0 <= address - interrupted.rip < _LONGEST_INSTRUCTION
                if not self._copy_page(address & -PAGE, is_code):
                    return
                ptrace.set_registers(self.pid, interrupted)
            else:
                if stop == signal.SIGTRAP | 0x80:
                    self._leave_skipped_call()
                return

    def code_at(self, address: int) -> bytes:
        """The bytes of an instruction that has just run."""
        page, offset = address & -PAGE, address % PAGE
        code = self._pages.get(page, b"")[offset : offset + _LONGEST_INSTRUCTION]
        return code + self._pages.get(page + PAGE, b"")[: _LONGEST_INSTRUCTION - len(code)]

    def close(self) -> None:
        os.close(self._memory)
        with suppress(ProcessLookupError, ChildProcessError):
            if os.waitpid(self.pid, os.WNOHANG)[0] == 0:
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)

    def _give_up_privileges(self) -> None:
        if os.geteuid() == 0:
            # Changing user also makes it undumpable, so `nobody` cannot read the job's pages.
            self._call(_SETGROUPS, 0, 0)
            self._call(_SETRESGID, NOBODY, NOBODY, NOBODY)
            self._call(_SETRESUID, NOBODY, NOBODY, NOBODY)
        os.pwrite(self._memory, struct.pack("Ii24x", CAPABILITY_VERSION, 0), _ARGUMENTS)
        self._call(_CAPSET, _ARGUMENTS, _ARGUMENTS + 8)
        self._call(_PRCTL, _SET_NO_NEW_PRIVS, 1)
        program = b"".join(struct.pack("HBBI", *line) for line in _FILTER)
        header = struct.pack("HP", len(_FILTER), _ARGUMENTS + 16)
        os.pwrite(self._memory, header + program, _ARGUMENTS)
        self._call(_PRCTL, _SET_SECCOMP, 2, _ARGUMENTS)

    def _copy_page(self, page: int, is_code: bool) -> bool:
        """A page that was first read as data may be copied again, to be run."""
        if page in (self._runnable if is_code else self._pages) or page == _HOME:
            return False
        try:
            self._pages[page] = ptrace.read_page(self._source, page)
            self._map(page, self._pages[page], _READ_RUN if is_code else _READ_WRITE)
        except OSError:
            return False
        if is_code:
            self._runnable.add(page)
        return True

    def _map(self, page: int, content: bytes, rights: int) -> None:
        self._call(_MMAP, page, PAGE, rights, _PRIVATE_FIXED_ANONYMOUS, 2**64 - 1)
        os.pwrite(self._memory, content, page)

    def _leave_skipped_call(self) -> None:
        """Moves from the entry of a skipped call to an ordinary stop, running none of the job."""
        nowhere = ptrace.Registers.from_buffer_copy(self._blank)
        nowhere.rip, nowhere.orig_rax = _TOP, ptrace.NO_CALL
        ptrace.set_registers(self.pid, nowhere)
        ptrace.request(ptrace.SYSEMU_SINGLESTEP, self.pid)
        self._wait()

    def _call(self, number: int, *arguments: int) -> None:
        """Makes one system call of the tracer's choosing in the copy."""
        registers = ptrace.Registers.from_buffer_copy(self._blank)
        registers.rax, registers.orig_rax = number, ptrace.NO_CALL
        values = (*arguments, 0, 0, 0, 0, 0, 0)
        for name, value in zip(("rdi", "rsi", "rdx", "r10", "r8", "r9"), values, strict=False):
            setattr(registers, name, value)
        ptrace.set_registers(self.pid, registers)
        ptrace.request(ptrace.SINGLESTEP, self.pid)
        self._wait()
        after = ptrace.registers(self.pid)
        if after.rip != registers.rip + len(_SYSCALL):
            raise ChildProcessError("the copy was disturbed")
        if (error := 2**64 - after.rax) < PAGE:
            raise OSError(error, os.strerror(error))

    def _wait(self) -> int:
        status = os.waitpid(self.pid, 0)[1]
        if not os.WIFSTOPPED(status):
            raise ChildProcessError("the copy could not be traced, or was killed")
        return os.WSTOPSIG(status)
