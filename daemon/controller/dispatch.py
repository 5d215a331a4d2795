"""Gives each request to the function that serves it."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from lastlap.core.config import Config
from lastlap.core.forecasts import Forecast
from lastlap.core.rate_limit import RateLimit
from lastlap.core.wire import admin, hook, owner
from lastlap.core.wire.codec import Done, Message, Refusal
from lastlap.core.wire.history import Imported, ImportJobs
from lastlap.core.wire.node import Cadence, KnownPairs, Window
from lastlap.daemon.controller.api import (
    cluster,
    jobs,
    orders,
    owner_advice,
    owner_jobs,
    owner_requests,
)
from lastlap.daemon.controller.jobs import completion
from lastlap.daemon.controller.jobs.attempts import Attempt
from lastlap.daemon.controller.notices.recorder import COMMENT
from lastlap.daemon.controller.state import ControllerState
from lastlap.daemon.controller.store.journal import select

#: A query may fill a cache, and changes nothing else.
QUERIES: dict[type[Message], Callable[[ControllerState, Any, float], Message]] = {
    admin.AskJobs: jobs.list_jobs,
    admin.AskExplanation: jobs.explain,
    admin.AskDecisions: jobs.list_decisions,
    admin.AskStatus: cluster.status,
    admin.AskNodes: cluster.nodes,
    admin.AskModels: cluster.models,
    admin.AskBudgets: cluster.budgets,
    admin.AskEndings: cluster.ended_jobs,
}
#: Each is given who asks, and must tell them only of the jobs that `owner_access` lets them see.
OWNER_REQUESTS: dict[
    type[Message], Callable[[ControllerState, owner.Vouched, Any, float], Message]
] = {
    owner.AskOwnJobs: owner_jobs.list_jobs,
    owner.AskOwnExplanation: owner_jobs.explain,
    owner.AskAdvice: owner_advice.advise,
    owner.ChooseNotices: owner_advice.choose_notices,
    owner.AskEpilog: owner_advice.epilog,
    owner.AskTime: owner_requests.place,
    owner.AskTimeOutcome: owner_requests.outcome,
}

#: History is kept at least this long, since sites import a year or more of it.
_HISTORY_S = 3 * 365 * 86400
_NODE_KEPT_S = 7 * 86400


class Dispatcher(ControllerState):
    """The controller without its socket or its clock."""

    def __init__(
        self, config: Config, db: sqlite3.Connection, send: Callable[[bytes, Message], None]
    ) -> None:
        super().__init__(config, db)
        self._send = send
        self.joiner.on_wants_pairs.append(self._send_pairs)
        self._term = ""
        self._owner_rate = RateLimit(owner.REQUESTS_PER_S, owner.REQUEST_BURST)
        #: The attempt that was closed last; `run` waits for its own to be.
        self.last_closed = ""

    def reconfigure(self, config: Config) -> None:
        """Takes new settings, or raises and keeps the old."""
        self.bundles.reconfigure(config.controller)
        self.notices.reconfigure(config)
        self.config = config

    def answer(self, message: Message, now: float) -> Message:
        """Serves a request of the hook, an administrator or an owner."""
        match message:
            case hook.SnapshotChunk():
                synced = self.queue.apply(message, now)
                if message.last:
                    if not synced.wants_full:
                        self._compare_clocks(now)
                    self.joiner.retry(now)
                    self.close_ended(now)
                    # The next hook tells an administrator's change by the limits stored here.
                    self.db.commit()
                else:
                    self.joiner.retry(now, (node for job in message.jobs for node in job.nodes))
                return synced
            case hook.AskStarted():
                return self.queue.started(message.after, now)
            case hook.AskForecasts():
                return self._forecasts(message, now)
            case hook.AskUsage():
                return cluster.usage(self, message, now)
            case hook.CloseComments():
                self.notices.store.finish(COMMENT, message.serials)
                return Done()
            case admin.SetPaused():
                return orders.set_paused(self, message, now)
            case admin.PlaceOrder():
                return orders.place_order(self, message, now)
            case admin.ResetTrust():
                return orders.reset_trust(self, message)
            case owner.Vouched():
                # Each host limits its own users, but a user may be on many hosts.
                if not self._owner_rate.allows(message.user, now):
                    return Refusal(owner.TOO_OFTEN)
                return OWNER_REQUESTS[type(message.request)](self, message, message.request, now)
            case ImportJobs():
                added = self.history.take_import(message.jobs, now)
                self.db.commit()
                return Imported(added, len(message.jobs) - added)
        if query := QUERIES.get(type(message)):
            return query(self, message, now)
        if isinstance(message, hook.JournalRequest):
            return self._journalled(message, now)
        return Refusal(f"{type(message).__name__} is not a request")

    def roll_back(self) -> None:
        """After a failed write. Memory is still whole, and the queue is stored anew."""
        with suppress(sqlite3.Error):
            self.db.rollback()
        self.queue.request_full_snapshot()

    def close_ended(self, now: float) -> None:
        """Closes the attempts that have left the queue, once their last windows are in."""
        for attempt in completion.ready_to_close(self.queue.leaving, now):
            completion.close(self, attempt, now)
            self.last_closed = attempt.job.attempt

    def go_round(self, now: float) -> None:
        # A job of a chain is known as one only once the history has been read.
        with_notices = self.history.is_current and not owner_jobs.hook_is_silent(self, now)
        extend = self.config.extend
        self.rounds.step(now, with_notices, extend.early_confidence if extend.early else None)

    def send_digests(self, now: float) -> None:
        self.notices.send_digests(now, not owner_jobs.hook_is_silent(self, now))

    def prune(self, now: float) -> None:
        retention_s, dated = self.config.controller.retention, self.record_clock.at(now)
        for records in (self.archive, self.source_scores):
            records.prune(dated - retention_s)
        # Waiting jobs are not stored, so only the hook can tell whose decisions are still needed.
        if self.queue.heard_at is not None:
            queued = [attempt.job.raw_id for attempt in self.attempts]
            self.journal.prune(now, retention_s, queued, self.config.budgets.window)
            ids = [name for a in self.attempts for name in (a.job.id, a.job.array) if name]
            self.notices.store.prune(dated - retention_s, ids)
        self.joiner.forget_nodes(now - min(retention_s, _NODE_KEPT_S))
        self.history.table.prune(self.record_clock.earliest(now) - max(retention_s, _HISTORY_S))
        self.usage.prune(dated - max(retention_s, self.config.budgets.window))
        self.pace_runs.prune(dated)
        self.owner_listings.prune(now)
        self.learned_pairs.prune(dated)

    def _compare_clocks(self, now: float) -> None:
        if outage_s := self.record_clock.compare(self.attempts, now):
            self.journal.redate(outage_s)
        self.record_clock.save(now)

    def _journalled(self, request: hook.JournalRequest, now: float) -> Message:
        answer = self.journal.handle(request, now)
        if isinstance(answer, hook.LeaseState) and answer.term not in ("", self._term):
            # A hook sends what changed since its own last cycle; another hook may have run since.
            self._term = answer.term
            self.queue.request_full_snapshot()
        if isinstance(answer, hook.LeaseState) and answer.term:
            comments, overrunning = self.notices.comments(now), self.rounds.take_overrunning()
            return replace(answer, comments=comments, overrunning=overrunning)
        if isinstance(request, hook.CloseDecisions):
            self._tell_of_extensions(request, now)
        return answer

    def _tell_of_extensions(self, closed: hook.CloseDecisions, now: float) -> None:
        for outcome in closed.outcomes:
            for grant in select(self.db, "serial = ? AND action = 'extend'", outcome.serial):
                if grant.applied and (attempt := self.attempts.get(grant.attempt)):
                    self.notices.consider(attempt, Forecast(), now, extension=grant)

    def _forecasts(self, ask: hook.AskForecasts, now: float) -> hook.Forecasts:
        asked = {name: found for name in ask.attempts if (found := self.attempts.get(name))}
        if ask.near:
            self._request_dense_sampling(list(asked.values()), ask.near_s, now)
        self.forecasts.assess(asked.values(), near=ask.near)
        return hook.Forecasts({name: self.forecasts.forecast(a, now) for name, a in asked.items()})

    def _send_pairs(self, route: bytes, attempt: Attempt, window: Window) -> None:
        pairs = self.learned_pairs.known(attempt.job.user, window.app, window.pairs_key_id)
        self._send(route, KnownPairs(key=window.key, app=window.app, pairs=pairs))

    def _request_dense_sampling(self, attempts: list[Attempt], for_s: float, now: float) -> None:
        """Tells the jobs' nodes to sample continuously, and reminds them before that lapses."""
        keys: defaultdict[str, set[str]] = defaultdict(set)
        for attempt in attempts:
            if attempt.node_readings and not 0.5 * for_s < attempt.near_until - now <= for_s:
                if attempt.near_until <= now:
                    self.forecasts.verdicts.pop(attempt, None)
                attempt.mark_near(now + for_s)
                for readings in attempt.node_readings.values():
                    keys[readings.node].add(readings.key)
        for name, wanted in keys.items():
            if node := self.joiner.nodes.get(name):
                self._send(node.route, Cadence(keys=tuple(wanted), for_s=for_s))
