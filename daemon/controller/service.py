"""The controller's loop: serves messages, and does its chores between them."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from lastlap.core.config import Config
from lastlap.core.errors import LastlapError
from lastlap.core.keys import ANY
from lastlap.core.wire.admin import Signed
from lastlap.core.wire.codec import Refusal
from lastlap.core.wire.node import Report
from lastlap.daemon.controller.attempts import Attempt, short_name
from lastlap.daemon.controller.database import open_database
from lastlap.daemon.controller.desk import Desk
from lastlap.daemon.controller.forecasting import is_outdated
from lastlap.daemon.controller.server import Request, Server

log = logging.getLogger(__name__)

_POLL_S = 0.1
#: Jobs that nobody asked about are assessed this many a second, so that listings stay quick
#: and every source is scored.
_UNASKED = 32


@dataclass
class _Chore:
    every_s: float
    do: Callable[[float], object]
    due: float = 0.0


class Controller:
    """One thread does everything, so nothing needs a lock."""

    def __init__(self, config: Config, db: sqlite3.Connection, server: Server) -> None:
        self.db = db
        self.server = server
        self.desk = desk = Desk(config, db, server.send)
        self._unasked: Iterator[Attempt] = iter(())
        self._chores = [
            _Chore(0.1, desk.past.catch_up),
            _Chore(0.5, desk.settle),
            _Chore(1, self._assess_unasked),
            _Chore(1, lambda _: db.commit()),
            _Chore(5, lambda _: desk.models.refresh()),
            _Chore(5, desk.endings.read_inbox),
            _Chore(15, lambda _: desk.forecasting.look_for_stall()),
            _Chore(30, lambda _: server.reload_keys()),
            _Chore(3600, desk.prune),
        ]

    def add_chore(self, every_s: float, do: Callable[[float], object]) -> None:
        self._chores.append(_Chore(every_s, do))

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self.turn(_POLL_S)

    def turn(self, wait_s: float) -> None:
        """Does the chores that are due, then serves what is waiting."""
        for chore in self._chores:
            if time.monotonic() >= chore.due:
                with self._surviving("a chore"):
                    chore.do(time.time())
                chore.due = time.monotonic() + chore.every_s
        for request in self.server.requests(wait_s):
            if isinstance(request.message, Report):
                self._take(request, request.message)
            else:
                self._answer(request)

    def _take(self, request: Request, report: Report) -> None:
        name = request.holder.name
        if name != ANY and short_name(name) != short_name(report.node):
            self.server.refuse(request, "node", f"the key of {name} spoke for {report.node}")
            return
        with self._surviving("a report"):
            try:
                self.desk.intake.take(report, request.route, time.time())
            except LastlapError as error:
                self.server.refuse(request, "format", f"{report.node}: {error}")

    def _answer(self, request: Request) -> None:
        answer, message = None, request.message
        if isinstance(message, Signed) and request.holder.name != ANY:
            # The asker's word for who they are is not proof; the name of their key is.
            message = replace(message, by=f"{request.holder.name} ({message.by})")
        with self._surviving("a request"):
            try:
                answer = self.desk.answer(message, time.time())
            except LastlapError as error:
                answer = Refusal(str(error))
        failed = Refusal("the controller could not serve this; its log says why")
        self.server.send(request.route, answer or failed, request.serial)

    def _assess_unasked(self, _: float) -> None:
        batch = list(islice(filter(is_outdated, self._unasked), _UNASKED))
        if len(batch) < _UNASKED:
            self._unasked = iter(list(self.desk.attempts))
        self.desk.forecasting.assess(batch)

    @contextmanager
    def _surviving(self, what: str) -> Iterator[None]:
        """One odd job or a full disk must not take away every other job's forecast."""
        try:
            yield
        except (sqlite3.Error, OSError, LastlapError) as error:
            log.error("%s failed: %s", what, error)
        except Exception:
            log.exception("%s failed", what)


@contextmanager
def open_controller(config: Config) -> Iterator[Controller]:
    """Raises one clear line if the database, the port, the keys or a bundle cannot be had."""
    with (
        open_database(config.state) as db,
        closing(Server(config.controller.listen, config.keys)) as server,
    ):
        yield Controller(config, db, server)
