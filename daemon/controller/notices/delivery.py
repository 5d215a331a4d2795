"""Delivers stored notices, each channel in a thread of its own, and tries failures again."""

import logging
import sqlite3
import threading
from collections import Counter
from concurrent.futures import Future, wait

from lastlap.daemon.controller.notices.channels import Sender, senders
from lastlap.daemon.controller.notices.recorder import NoticeRecorder
from lastlap.daemon.controller.site_command import SiteCommand
from lastlap.daemon.controller.store.notices import Delivery

log = logging.getLogger(__name__)

#: How long a controller that is stopping waits for the deliveries that are under way.
_CLOSING_S = 3.0


class NoticeDelivery:
    """Its methods are for the controller's thread, and only `close` waits for a server."""

    def __init__(self, db: sqlite3.Connection, recorder: NoticeRecorder) -> None:
        self._db = db
        self._recorder = recorder
        self._command = SiteCommand()
        self._under_way: dict[str, tuple[Delivery, Future[str]]] = {}
        self._dated = 0.0
        #: By the kind of channel, and what came of the try.
        self.counts = Counter(
            {
                (channel, outcome): 0
                for channel in ("mail", "webhook", "command")
                for outcome in ("ok", "failed", "dropped")
            }
        )

    def step(self, now: float) -> None:
        dated = self._dated = self._recorder.dated(now)
        self._collect(dated)
        for channel, send in senders(self._recorder.config.notices, self._command).items():
            idle = channel not in self._under_way
            for delivery in self._recorder.store.due(channel, dated, 1) if idle else ():
                # A notice that is sent and then lost in a crash would be found and sent again.
                self._db.commit()
                outcome: Future[str] = Future()
                self._under_way[channel] = delivery, outcome
                threading.Thread(target=_try, args=(send, delivery, outcome), daemon=True).start()

    def close(self) -> None:
        if self._under_way:
            wait([outcome for _, outcome in self._under_way.values()], _CLOSING_S)
            self._collect(self._dated)
        self._command.kill()

    def _collect(self, dated: float) -> None:
        store = self._recorder.store
        for channel, (delivery, outcome) in list(self._under_way.items()):
            if not outcome.done():
                continue
            if problem := outcome.result():
                result = "failed" if store.postpone(delivery, dated) else "dropped"
            else:
                result = "ok"
                store.finish(channel, [delivery.serial])
            self._db.commit()
            del self._under_way[channel]
            key = channel.partition(" ")[0], result
            self.counts[key] += 1
            if problem and (count := self.counts[key]).bit_count() == 1:
                log.warning("a notice by %s %s (%d so far): %s", channel, result, count, problem)


def _try(send: Sender, delivery: Delivery, outcome: Future[str]) -> None:
    try:
        outcome.set_result(send(delivery.notice))
    except Exception as error:
        outcome.set_result(repr(error))
