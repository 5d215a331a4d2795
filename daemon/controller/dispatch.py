"""Holds the controller's parts together, and gives each message to the one that serves it."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from lastlap.core.config import Config
from lastlap.core.wire.admin import (
    AskDecisions,
    AskExplanation,
    AskJobs,
    AskModels,
    ClusterRequest,
    ModelsStatus,
)
from lastlap.core.wire.codec import Message, Refusal
from lastlap.core.wire.history import Imported, ImportJobs
from lastlap.core.wire.hook import (
    AskForecasts,
    AskStarted,
    Forecasts,
    JournalRequest,
    LeaseState,
    SnapshotChunk,
)
from lastlap.core.wire.node import Cadence
from lastlap.daemon.controller.api.cluster import ClusterQueries
from lastlap.daemon.controller.api.jobs import JobQueries
from lastlap.daemon.controller.forecasts.bundles import BundleSet
from lastlap.daemon.controller.forecasts.cache import ForecastCache
from lastlap.daemon.controller.forecasts.last_phase_stream import LastPhaseStream
from lastlap.daemon.controller.forecasts.source_scores import SourceScores
from lastlap.daemon.controller.ingest.join import WindowJoiner
from lastlap.daemon.controller.jobs.attempts import Attempt, Attempts
from lastlap.daemon.controller.jobs.completion import LINGER_S, CompletionHandler, has_left
from lastlap.daemon.controller.jobs.queue_sync import QueueSync
from lastlap.daemon.controller.store.archive import Archive
from lastlap.daemon.controller.store.history import HistoryStore
from lastlap.daemon.controller.store.journal import Journal
from lastlap.daemon.controller.store.pace_runs import PaceRunStore
from lastlap.daemon.controller.store.record_clock import RecordClock

#: History is kept at least this long, since sites import a year or more of it.
_HISTORY_S = 3 * 365 * 86400
_CLOSED_AT_ONCE = 20
_NODE_KEPT_S = 7 * 86400


class Dispatcher:
    """The controller without its socket or its clock."""

    def __init__(
        self, config: Config, db: sqlite3.Connection, send: Callable[[bytes, Message], None]
    ) -> None:
        self._config = config
        self._db = db
        self._send = send
        self._term = ""
        self.bundles = BundleSet(config.controller)
        self.attempts = Attempts()
        self.archive = Archive(db)
        self.record_clock = RecordClock(db)
        self.journal = Journal(db, self.record_clock.at)
        self.pace_runs = PaceRunStore(db)
        self.history = HistoryStore(db)
        self.source_scores = SourceScores(db)
        self.queue = QueueSync(self.attempts, self.archive)
        self.last_phase = LastPhaseStream(self.bundles)
        self.joiner = WindowJoiner(self.attempts, self.archive, self.last_phase)
        self.completion = CompletionHandler(
            config, self.archive, self.pace_runs, self.history, self.source_scores
        )
        self.forecasts = ForecastCache(
            self.attempts, self.bundles, self.pace_runs, self.history, self.source_scores
        )
        self.job_queries = JobQueries(db, self.attempts, self.archive, self.forecasts, self.journal)
        self.cluster_queries = ClusterQueries(
            db, self.attempts, self.archive, self.queue, self.joiner, self.journal, self.job_queries
        )
        #: The attempt that was closed last; `run` waits for its own to be.
        self.last_closed = ""
        self.queue.restore()

    def reconfigure(self, config: Config) -> None:
        """Takes new settings, or raises and keeps the old."""
        self.bundles.reconfigure(config.controller)
        self.completion.reconfigure(config)
        self._config = config

    def answer(self, message: Message, now: float) -> Message:
        """Serves a request of the hook or of an administrator."""
        match message:
            case SnapshotChunk():
                synced = self.queue.apply(message, now)
                if message.last:
                    if not synced.wants_full:
                        self._compare_clocks(now)
                    self.joiner.retry(now)
                    self.close_ended(now)
                    # The next hook tells an administrator's change by the limits stored here.
                    self.commit()
                else:
                    self.joiner.retry(now, (node for job in message.jobs for node in job.nodes))
                return synced
            case AskStarted():
                return self.queue.started(message.after, now)
            case AskForecasts():
                return self._forecasts(message, now)
            case AskJobs():
                return self.job_queries.jobs(message, now, self.queue.heard_at)
            case AskExplanation():
                return self.job_queries.explain(message.id, now)
            case AskDecisions():
                return self.job_queries.decisions(message, now)
            case AskModels():
                return ModelsStatus(
                    bundles=self.bundles.rows(),
                    learned=self.pace_runs.runs.counts(),
                    sources=self.source_scores.summary(),
                )
            case ImportJobs():
                added = self.history.take_import(message.jobs, now)
                self.commit()
                return Imported(added, len(message.jobs) - added)
        if isinstance(message, ClusterRequest):
            return self.cluster_queries.answer(message, now)
        if isinstance(message, JournalRequest):
            return self._journalled(message, now)
        return Refusal(f"{type(message).__name__} is not a request")

    def commit(self) -> None:
        self._db.commit()

    def roll_back(self) -> None:
        """After a failed write. Memory is still whole, and the queue is stored anew."""
        with suppress(sqlite3.Error):
            self._db.rollback()
        self.queue.request_full_snapshot()

    def close_ended(self, now: float) -> None:
        """Closes the attempts that have left the queue, once their last windows are in."""
        leaving = self.queue.leaving
        ready = [
            attempt
            for attempt, since in leaving.items()
            if (attempt.ended and has_left(attempt)) or abs(now - since) > LINGER_S
        ]
        for attempt in ready[:_CLOSED_AT_ONCE]:
            del leaving[attempt]
            self.attempts.remove(attempt)
            self.last_phase.forget(attempt)
            self.completion.close(attempt, now, self.record_clock.at(now))
            self.last_closed = attempt.job.attempt

    def prune(self, now: float) -> None:
        retention_s, dated = self._config.controller.retention, self.record_clock.at(now)
        for records in (self.archive, self.source_scores):
            records.prune(dated - retention_s)
        # Waiting jobs are not stored, so only the hook can tell whose decisions are still needed.
        if self.queue.heard_at is not None:
            self.journal.prune(now, retention_s, [attempt.job.raw_id for attempt in self.attempts])
        self.joiner.forget_nodes(now - min(retention_s, _NODE_KEPT_S))
        self.history.table.prune(self.record_clock.earliest(now) - max(retention_s, _HISTORY_S))
        self.pace_runs.prune(dated)

    def _compare_clocks(self, now: float) -> None:
        if outage_s := self.record_clock.compare(self.attempts, now):
            self.journal.redate(outage_s)
        self.record_clock.save(now)

    def _journalled(self, request: JournalRequest, now: float) -> Message:
        answer = self.journal.handle(request, now)
        if isinstance(answer, LeaseState) and answer.term not in ("", self._term):
            # A hook sends what changed since its own last word, and another may have spoken since.
            self._term = answer.term
            self.queue.request_full_snapshot()
        return answer

    def _forecasts(self, ask: AskForecasts, now: float) -> Forecasts:
        asked = {name: found for name in ask.attempts if (found := self.attempts.get(name))}
        if ask.near:
            self._request_dense_sampling(list(asked.values()), ask.near_s, now)
        self.forecasts.assess(asked.values())
        return Forecasts({name: self.forecasts.forecast(a, now) for name, a in asked.items()})

    def _request_dense_sampling(self, attempts: list[Attempt], for_s: float, now: float) -> None:
        """Tells the jobs' nodes to sample continuously, and reminds them before that lapses."""
        keys: defaultdict[str, set[str]] = defaultdict(set)
        for attempt in attempts:
            if attempt.node_readings and not 0.5 * for_s < attempt.near_until - now <= for_s:
                if attempt.near_until <= now:
                    attempt.verdicts = b""
                attempt.near_until = now + for_s
                for part in attempt.node_readings.values():
                    keys[part.node].add(part.key)
        for name, wanted in keys.items():
            if node := self.joiner.nodes.get(name):
                self._send(node.route, Cadence(keys=tuple(wanted), for_s=for_s))
