"""The controller's loop: serves messages, and does its periodic tasks between them."""

import logging
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from lastlap.core.clock import steady_time
from lastlap.core.config import Config
from lastlap.core.errors import LastlapError
from lastlap.core.keys import ANY
from lastlap.core.wire.admin import Signed
from lastlap.core.wire.codec import Message, Refusal
from lastlap.core.wire.hook import AskForecasts
from lastlap.core.wire.node import Report
from lastlap.core.wire.owner import Vouched
from lastlap.daemon.controller.dispatch import Dispatcher
from lastlap.daemon.controller.forecasts import rounds
from lastlap.daemon.controller.jobs.completion import read_inbox
from lastlap.daemon.controller.server import Request, Server
from lastlap.daemon.controller.store.database import open_database

log = logging.getLogger(__name__)

_POLL_S = 0.1
#: How long a turn may read, and how many windows far from a decision it then joins: fewer while
#: more is waiting to be read, since that may be urgent.
_READ_S = 0.02
_JOINED, _JOINED_IF_BEHIND = 400, 50
#: Waking for each report costs more than serving it, so they are left to gather for this long,
#: unless someone who waits for answers has asked lately.
_GATHER_S, _RECENT_REQUEST_S = 0.04, 0.5


@dataclass
class _PeriodicTask:
    every_s: float
    do: Callable[[float], object]
    due: float = 0.0
    #: Whether it runs while messages wait to be read, or windows to be joined.
    in_backlog: bool = True


class Controller:
    """One thread does everything, so nothing needs a lock."""

    def __init__(
        self, config: Config, db: sqlite3.Connection, server: Server, clock: Callable[[], float]
    ) -> None:
        self.db = db
        self.server = server
        self.dispatcher = dispatcher = Dispatcher(config, db, server.send)
        self._clock = clock
        self._asked_at = 0.0
        self._failures: Counter[tuple[str, type]] = Counter()
        self._periodic = [
            _PeriodicTask(0.1, dispatcher.history.catch_up),
            _PeriodicTask(0.2, dispatcher.close_ended),
            _PeriodicTask(rounds.STEP_S, dispatcher.go_round, in_backlog=False),
            _PeriodicTask(5, dispatcher.send_digests),
            _PeriodicTask(1, lambda _: db.commit()),
            _PeriodicTask(5, lambda _: dispatcher.bundles.refresh()),
            _PeriodicTask(5, lambda now: read_inbox(dispatcher, now)),
            _PeriodicTask(15, lambda _: dispatcher.forecasts.detect_shared_stall()),
            _PeriodicTask(5, lambda _: server.follow_keys()),
            _PeriodicTask(60, dispatcher.record_clock.save),
            _PeriodicTask(3600, dispatcher.prune, due=clock() + 3600),
            _PeriodicTask(3600, lambda _: self._failures.clear()),
        ]

    def add_periodic(self, every_s: float, do: Callable[[float], object]) -> None:
        self._periodic.append(_PeriodicTask(every_s, do))

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            if self.turn(_POLL_S) and self._clock() - self._asked_at > _RECENT_REQUEST_S:
                time.sleep(_GATHER_S)

    def turn(self, wait_s: float) -> bool:
        """Does the tasks that are due, then serves what is waiting. True if it has caught up."""
        joiner = self.dispatcher.joiner
        for task in self._periodic:
            if (now := self._clock()) >= task.due and (task.in_backlog or self._has_caught_up):
                try:
                    task.do(now)
                except Exception as error:
                    self._log_failure("a periodic task", error)
                task.due = self._clock() + task.every_s
        for request in self.server.requests(0 if joiner.backlog else wait_s, _READ_S):
            if isinstance(request.message, Report):
                self._take(request, request.message)
            else:
                # Hundreds of forecasts take seconds, in which the waiting windows would be dropped.
                can_wait = isinstance(request.message, AskForecasts) and not request.message.near
                self._join(joiner.backlog if can_wait else 0)
                self.server.send(request.route, self._answer(request), request.serial)
                # Owners ask all day, and can wait for the next gathering.
                if not isinstance(request.message, Vouched):
                    self._asked_at = self._clock()
        self._join(_JOINED if self.server.drained else _JOINED_IF_BEHIND)
        return self._has_caught_up

    @property
    def _has_caught_up(self) -> bool:
        return self.server.drained and not self.dispatcher.joiner.backlog

    def _take(self, request: Request, report: Report) -> None:
        try:
            self.dispatcher.joiner.take(report, request.route, self._clock())
        except LastlapError as error:
            self.server.refuse(request.route, "format", f"{report.node}: {error}", request.serial)

    def _join(self, most: int) -> None:
        try:
            self.dispatcher.joiner.work(self._clock(), most)
        except Exception as error:
            self._log_failure("keeping a window", error)

    def _answer(self, request: Request) -> Message:
        message = request.message
        if isinstance(message, Signed) and request.holder.name != ANY:
            # A client can claim any name. Only the name of its key is proof.
            message = replace(message, by=f"{request.holder.name} ({message.by})")
        try:
            return self.dispatcher.answer(message, self._clock())
        except LastlapError as error:
            return Refusal(str(error))
        except Exception as error:
            self._log_failure("a request", error)
            if isinstance(error, sqlite3.Error):
                return Refusal(f"the controller cannot use its database: {error}")
            return Refusal("the controller could not serve this; its log says why")

    def _log_failure(self, what: str, error: Exception) -> None:
        """One odd job or a full disk must neither stop the rest nor flood the log."""
        if isinstance(error, sqlite3.Error):
            self.dispatcher.roll_back()
        self._failures[what, type(error)] += 1
        if (count := self._failures[what, type(error)]).bit_count() == 1:
            foreseen = isinstance(error, sqlite3.Error | OSError | LastlapError)
            trace = None if foreseen else error
            log.error("%s failed (%d this hour): %s", what, count, error, exc_info=trace)


@contextmanager
def open_controller(
    config: Config, clock: Callable[[], float] = steady_time
) -> Iterator[Controller]:
    """Raises one clear line if the database, the port, the keys or a bundle cannot be had."""
    with (
        open_database(config.state) as db,
        closing(Server(config.controller.listen, config.keys)) as server,
    ):
        yield Controller(config, db, server, clock)
