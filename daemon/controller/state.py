"""Builds what the controller holds in memory and in its database."""

import sqlite3

from lastlap.core.config import Config
from lastlap.core.rate_limit import RateLimit
from lastlap.core.wire.owner import TIME_REQUESTS_PER_HOUR
from lastlap.daemon.controller.api.owner_listings import OwnerListings
from lastlap.daemon.controller.api.site_policy import SitePolicyMaker
from lastlap.daemon.controller.forecasts.bundles import BundleSet
from lastlap.daemon.controller.forecasts.cache import ForecastCache
from lastlap.daemon.controller.forecasts.rounds import ForecastRounds
from lastlap.daemon.controller.forecasts.source_scores import SourceScores
from lastlap.daemon.controller.ingest.join import WindowJoiner
from lastlap.daemon.controller.jobs.attempts import Attempts
from lastlap.daemon.controller.jobs.queue_sync import QueueSync
from lastlap.daemon.controller.notices.checks import NoticeChecks
from lastlap.daemon.controller.notices.recorder import NoticeRecorder
from lastlap.daemon.controller.store.archive import Archive
from lastlap.daemon.controller.store.history import HistoryStore
from lastlap.daemon.controller.store.journal import Journal
from lastlap.daemon.controller.store.learned_pairs import LearnedPairStore
from lastlap.daemon.controller.store.notices import NoticeStore
from lastlap.daemon.controller.store.pace_runs import PaceRunStore
from lastlap.daemon.controller.store.record_clock import RecordClock
from lastlap.daemon.controller.store.usage import UsageStore


class ControllerState:
    """What queries read, and what orders and ended attempts change."""

    def __init__(self, config: Config, db: sqlite3.Connection) -> None:
        self.config = config
        self.db = db
        self.bundles = BundleSet(config.controller)
        self.attempts = Attempts()
        self.archive = Archive(db)
        self.record_clock = RecordClock(db)
        self.journal = Journal(db, self.record_clock.at)
        self.usage = UsageStore(db)
        self.pace_runs = PaceRunStore(db)
        self.history = HistoryStore(db)
        self.source_scores = SourceScores(db)
        self.learned_pairs = LearnedPairStore(db)
        self.queue = QueueSync(self.attempts, self.archive)
        self.joiner = WindowJoiner(self.attempts, self.archive)
        self.forecasts = ForecastCache(
            self.attempts, self.bundles, self.pace_runs, self.history, self.source_scores
        )
        self.owner_listings = OwnerListings(self.attempts)
        self.time_request_rate = RateLimit(TIME_REQUESTS_PER_HOUR / 3600, TIME_REQUESTS_PER_HOUR)
        #: Without it, owners are not told a job's next action.
        self.site_policy: SitePolicyMaker | None = None
        self.notices = NoticeRecorder(config, NoticeStore(db), self.attempts, self.journal)
        checks = NoticeChecks(self.attempts, self.forecasts, self.notices)
        self.rounds = ForecastRounds(self.attempts, self.forecasts, checks)
        self.queue.restore()
