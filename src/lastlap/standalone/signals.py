"""Passes the signals that `run` receives on to its command, once each."""

import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from lastlap.plugin.local.processes import send

#: All that can be caught, but for those that concern our own children and use of the terminal.
RELAYED = frozenset(signal.valid_signals()) - {
    signal.SIGKILL,
    signal.SIGSTOP,
    signal.SIGCHLD,
    signal.SIGTTIN,
    signal.SIGTTOU,
}
_SI_KERNEL = 0x80


def hold_signals() -> None:
    """Call before any thread starts, since each could otherwise take a signal."""
    signal.pthread_sigmask(signal.SIG_BLOCK, RELAYED)
    # Were it left ignored, as some parents leave it, the command's status would be lost.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)


class SignalRelay:
    """Make it just before the command starts.

    The command shares our process group, so that pipelines and job control work, and so it gets
    the group's signals by itself. Linux does not say whether a signal was sent to a group. An idle
    `cat` in the group, which inherits our mask, shows it: such a signal is pending there too.
    """

    def __init__(self, spared: set[int]) -> None:
        self._spared = spared
        self._idle: subprocess.Popen[bytes] | None = None
        self._renew()
        self._early = signal.sigpending()

    def pass_on(self, pid: int) -> None:
        # Never wait in sigtimedwait: after a stop that outlasts the wait, it returns garbage.
        pending = signal.sigpending() & RELAYED
        if not (pending or self._sent_to_group()):
            return
        delivered = self._renew() - self._early
        self._early = set()
        # Any that came meanwhile must be taken now, as the new `cat` has not seen them.
        pending |= delivered
        in_group = os.getpgid(pid) == os.getpgrp()
        if not in_group:
            delivered = set()
        for number in pending - {signal.SIGTSTP}:
            while received := signal.sigtimedwait([number], 0):
                if in_group:
                    # This one may have come since we last looked.
                    delivered |= self._sent_to_group()
                if number not in delivered and _is_for_command(received, pid):
                    send([pid], number)
        if signal.SIGTSTP in pending:
            if signal.SIGTSTP not in delivered:
                send([pid], signal.SIGTSTP)
            # It stops us here, unless a SIGCONT has cancelled it.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP])
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])

    def close(self) -> None:
        if self._idle:
            self._idle.kill()
            self._idle.communicate()
            self._spared.discard(self._idle.pid)

    def _renew(self) -> set[int]:
        """Replaces the `cat`, which cannot be rid of its signals otherwise, and returns them."""
        fresh, quiet = None, subprocess.DEVNULL
        with suppress(OSError):
            fresh = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
            self._spared.add(fresh.pid)
        seen = self._sent_to_group()
        self.close()
        self._idle = fresh
        return seen

    def _sent_to_group(self) -> set[int]:
        status = ""
        with suppress(OSError):
            status = Path(f"/proc/{self._idle.pid}/status").read_text() if self._idle else ""
        mask = int(found[1], 16) if (found := re.search(r"ShdPnd:\s*(\w+)", status)) else 0
        return {number for number in RELAYED if mask >> (number - 1) & 1}


def _is_for_command(received: signal.struct_siginfo, pid: int) -> bool:
    """Not one that it sent, nor one that our own writes or CPU time brought about."""
    if received.si_code == _SI_KERNEL:
        return received.si_signo != signal.SIGXCPU
    return received.si_pid not in (pid, os.getpid())
