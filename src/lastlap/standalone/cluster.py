"""A cluster of one machine: the real controller, node daemon and hook, each in a thread."""

import logging
import os
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lastlap.core.config import Config
from lastlap.core.config.controller import ControllerConfig
from lastlap.core.config.hook import ExtendConfig, HookConfig, Rule
from lastlap.core.config.node import NodeConfig
from lastlap.core.durations import Cap, Duration
from lastlap.core.keys import create_keys, load_credentials
from lastlap.core.wire.admin import AskExplanation, Explanation
from lastlap.core.wire.client import Client
from lastlap.daemon.controller.service import Controller, open_controller
from lastlap.daemon.node.finders.base import FoundJob
from lastlap.daemon.node.inspection.progress import FIXED_KEY
from lastlap.daemon.node.service import NodeDaemon
from lastlap.plugin.hook.cycle import Hook
from lastlap.plugin.local.scheduler import NODE, LocalJob, LocalScheduler

log = logging.getLogger(__name__)

#: The longest wait for an ended command to be learned from.
_SETTLE_S = 3.0


class _Finder:
    def __init__(self, scheduler: LocalScheduler) -> None:
        self._scheduler = scheduler

    def find(self) -> list[FoundJob]:
        task = self._scheduler.task
        if task is None:
            return []
        pids = tuple(self._scheduler.roots()) if task.status is None else (task.pid,)
        return [FoundJob(task.id, os.getuid(), pids, task.app)]


class Cluster:
    """What `run` and `demo` hold while their commands run."""

    def __init__(self, scheduler: LocalScheduler, controller: Controller, admin: Client) -> None:
        self.scheduler = scheduler
        self._controller = controller
        self._admin = admin

    def explain(self, task: LocalJob) -> Explanation:
        return self._admin.ask(AskExplanation(task.id), Explanation, 5.0)

    def await_settled(self, task: LocalJob) -> None:
        """Waits until the controller has learned from an ended command."""
        attempt = self.scheduler.job(task).attempt
        deadline = time.monotonic() + _SETTLE_S
        while self._controller.dispatcher.last_closed != attempt and time.monotonic() < deadline:
            time.sleep(0.01)


@contextmanager
def local_cluster(
    state: Path,
    *,
    cap: Cap,
    lead_s: float,
    progress: bool,
    early: bool = False,
    checkpoints: bool = False,
    bundles: tuple[Path, ...] = (),
    rules: tuple[Rule, ...] = (),
) -> Iterator[Cluster]:
    """Starts the services, which learn in `state`. No process is left when it ends."""
    with ExitStack() as stack:
        keys = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lastlap-")))
        create_keys(keys)
        config = Config(
            scheduler="local",
            state=state,
            keys=keys,
            # An abstract socket needs no port and no file; the keys keep other users out.
            controller=ControllerConfig(
                listen=f"ipc://@lastlap-{secrets.token_hex(8)}", bundles=bundles
            ),
            node=NodeConfig(
                cruise=Duration(0),
                scan=Duration(0.1),
                progress=progress,
                progress_inputs=progress,
                gpus=True,
            ),
            hook=HookConfig(cycle=Duration(0.1), timeout=Duration(0.5), stale=Duration(10)),
            extend=ExtendConfig(
                mode="act",
                max_extension=cap,
                lead=Duration(lead_s),
                short_lead=Cap("50%"),
                early=early,
                # With no queue to get ahead of, nothing is gained by acting on a doubt.
                early_confidence=0.8,
                checkpoints=checkpoints,
                longest_signal=Duration(0),
            ),
            rules=rules,
        )
        controller = stack.enter_context(open_controller(config))
        stack.enter_context(_serving("controller", controller.run))
        scheduler = LocalScheduler()
        stack.callback(scheduler.clear)
        hook_client = stack.enter_context(Client(config.address, load_credentials(keys, "hook")))
        admin = stack.enter_context(Client(config.address, load_credentials(keys, "admin")))
        stack.enter_context(_serving("hook", Hook(config, scheduler, hook_client).run))
        stack.enter_context(
            _serving("node", NodeDaemon(config, NODE, _Finder(scheduler), FIXED_KEY).run)
        )
        yield Cluster(scheduler, controller, admin)


@contextmanager
def _serving(name: str, serve: Callable[[threading.Event], None]) -> Iterator[None]:
    stop = threading.Event()

    def guarded() -> None:
        try:
            serve(stop)
        except Exception as error:
            log.warning("the %s stopped, so the walltime stands: %r", name, error)

    thread = threading.Thread(target=guarded, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(10)
