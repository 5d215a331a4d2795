"""Runs one command under a walltime that yields if the command is nearly done."""

import logging
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from lastlap.core.decisions import Decision
from lastlap.core.durations import Cap
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import State
from lastlap.daemon.controller.database import BusyError
from lastlap.plugin.local.processes import send
from lastlap.standalone.cluster import Cluster, local_cluster
from lastlap.standalone.state import borrowed

log = logging.getLogger(__name__)

TIMED_OUT = 124
_TICK_S = 0.02
_SHORTEST_LEAD_S = 0.5
_SI_KERNEL = 0x80


class Summary(Struct, frozen=True, kw_only=True):
    """What became of the command."""

    outcome: State
    #: The command's own, or `TIMED_OUT`.
    status: int
    requested_s: float
    elapsed_s: float
    granted_s: float
    app: str | None
    windows: int
    decisions: tuple[Decision, ...]


def supervise(
    command: Sequence[str],
    *,
    walltime_s: float,
    cap: Cap,
    app: str | None,
    state: Path,
    bundles: tuple[Path, ...],
    progress: bool,
    forwarded: frozenset[int],
) -> Summary:
    """The `forwarded` signals must have been blocked before any thread was started."""
    lead_s = max(0.02 * walltime_s, _SHORTEST_LEAD_S)
    with ExitStack() as stack:

        def start(folder: Path) -> Cluster:
            return stack.enter_context(
                local_cluster(folder, cap=cap, lead_s=lead_s, progress=progress, bundles=bundles)
            )

        try:
            cluster = start(state)
        except BusyError:
            cluster = start(stack.enter_context(borrowed(state)))
        early = signal.sigpending() & forwarded
        task = cluster.scheduler.start(command, walltime_s, app)
        for number in early:
            signal.sigtimedwait([number], 0)
            send([task.pid], number)
        while cluster.scheduler.tend(task):
            received = signal.sigtimedwait(forwarded, _TICK_S)
            if received and received.si_pid != task.pid and not _typed(received):
                send([task.pid], received.si_signo)
        cluster.await_settled(task)
        try:
            explanation = cluster.explain(task)
        except LastlapError as error:
            log.warning("the command's record is missing: %s", error)
            explanation = None
    return Summary(
        outcome=task.state,
        status=TIMED_OUT if task.state == "timeout" else task.status or 0,
        requested_s=walltime_s,
        elapsed_s=task.elapsed_s,
        granted_s=round((task.limit_s or walltime_s) - walltime_s, 6),
        app=explanation.row.app if explanation else app,
        windows=explanation.row.windows if explanation else 0,
        decisions=explanation.decisions if explanation else (),
    )


def _typed(received: signal.struct_siginfo) -> bool:
    """A terminal sends these keys' signals to the whole group, so the command has had it too."""
    return received.si_code == _SI_KERNEL and received.si_signo in (signal.SIGINT, signal.SIGQUIT)
