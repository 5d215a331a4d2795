"""Tells whether a job's script is waiting for a warning of its limit, as `sbatch --signal` sends.

No scheduler shows that a job asked for one, but the kernel shows which signals a process catches.
Compiled programs and most runtimes catch them for reasons of their own, so only shells and Python
are believed.
"""

import signal

from lastlap.daemon.node.inspection.app_name import SHELLS


def _mask(*signals: signal.Signals) -> int:
    return sum(1 << number - 1 for number in signals)


_USER_SIGNALS = _mask(signal.SIGUSR1, signal.SIGUSR2)
#: PBS sends only TERM. Python's libraries catch that to tidy up, so it counts only in a shell.
_SHELL_SIGNALS = _USER_SIGNALS | _mask(signal.SIGTERM, signal.SIGURG, signal.SIGXCPU)
#: With a trap on EXIT, bash catches every fatal signal, even this one.
_ALL_CAUGHT = _mask(signal.SIGVTALRM)


def traps_warning(program: str, caught: int) -> bool:
    """`caught` is the process's mask of caught signals."""
    if program in SHELLS:
        return bool(caught & _SHELL_SIGNALS) and not caught & _ALL_CAUGHT
    return program.startswith(("python", "pypy")) and bool(caught & _USER_SIGNALS)
