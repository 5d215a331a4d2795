"""Runs one command under a walltime that yields if the command is nearly done."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec import Struct

from lastlap.core.config.hook import Rule
from lastlap.core.decisions import Decision
from lastlap.core.durations import Cap
from lastlap.core.errors import LastlapError, cause_of
from lastlap.core.jobs import State
from lastlap.core.wire.admin import Explanation
from lastlap.daemon.controller.store.database import BusyError
from lastlap.plugin.local.scheduler import LocalJob, LocalScheduler
from lastlap.standalone.cluster import Cluster, local_cluster
from lastlap.standalone.signals import SignalRelay
from lastlap.standalone.state import temporary_copy

log = logging.getLogger(__name__)

TIMED_OUT = 124
_TICK_S = 0.02
_SHORTEST_LEAD_S = 0.5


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
    early: bool,
    rules: tuple[Rule, ...],
) -> tuple[Summary, Explanation | None]:
    """`hold_signals` must have been called. Once the command has started, no fault is raised."""
    lead_s = max(0.02 * walltime_s, _SHORTEST_LEAD_S)
    with ExitStack() as stack:

        def start(folder: Path) -> Cluster:
            return stack.enter_context(
                local_cluster(
                    folder,
                    cap=cap,
                    lead_s=lead_s,
                    progress=progress,
                    early=early,
                    checkpoints=True,
                    bundles=bundles,
                    rules=rules,
                )
            )

        try:
            cluster = start(state)
        except BusyError:
            cluster = start(stack.enter_context(temporary_copy(state)))
        relay = stack.enter_context(closing(SignalRelay(cluster.scheduler.spared)))
        task = cluster.scheduler.start(command, walltime_s, app)
        _await_end(cluster.scheduler, task, relay)
        explanation = None
        try:
            with stack.pop_all():
                cluster.await_settled(task)
                explanation = cluster.explain(task)
        except (LastlapError, OSError) as error:
            log.warning("this run may not have been recorded: %s", cause_of(error))
    summary = Summary(
        outcome=task.state,
        status=TIMED_OUT if task.state == "timeout" else task.status or 0,
        requested_s=walltime_s,
        elapsed_s=task.elapsed_s,
        granted_s=round((task.limit_s or walltime_s) - walltime_s, 6),
        app=explanation.row.app if explanation else app,
        windows=explanation.row.windows if explanation else 0,
        decisions=explanation.decisions if explanation else (),
    )
    return summary, explanation


def _await_end(scheduler: LocalScheduler, task: LocalJob, relay: SignalRelay) -> None:
    warned = False
    while task.status is None:
        try:
            if scheduler.poll(task):
                relay.pass_on(task.pid)
        except OSError as error:
            # Such as a want of descriptors or memory, which is no reason to end the command.
            if not warned:
                log.warning("cannot watch the command: %s", cause_of(error))
            warned = True
        time.sleep(_TICK_S)
