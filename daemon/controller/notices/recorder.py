"""Records the notices that an occasion calls for, and decides which channels get each."""

import logging
from dataclasses import replace as changed
from typing import Any

from msgspec.structs import replace

from lastlap.core.config import Config
from lastlap.core.forecasts import Forecast
from lastlap.core.notices import KINDS, Notice, Occasion, digest_of, notices_for
from lastlap.core.rules import Rules
from lastlap.core.wire.hook import JobComment
from lastlap.daemon.controller.jobs.attempts import Attempt, Attempts
from lastlap.daemon.controller.notices.channels import channel_names
from lastlap.daemon.controller.store.journal import Journal
from lastlap.daemon.controller.store.notices import NoticeStore

log = logging.getLogger(__name__)

#: The channel that the hook serves, and how many comments it is given in a cycle.
COMMENT, _COMMENTS_AT_ONCE = "comment", 20
#: After an urgent notice, a digest waits for more tasks: the shorter of these, by the limit.
_DIGEST_WAIT_S, _DIGEST_WAIT_SHARE = 600.0, 0.1


class NoticeRecorder:
    """The caller commits."""

    def __init__(
        self,
        config: Config,
        store: NoticeStore,
        attempts: Attempts,
        journal: Journal,
    ) -> None:
        self.store = store
        self._attempts = attempts
        self._journal = journal
        self.dated = journal.dated
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        self.config, self._rules = config, Rules(config)

    def consider(self, attempt: Attempt, forecast: Forecast, now: float, **more: Any) -> None:
        """`more` holds the fields of `Occasion` that only the caller knows."""
        job, settings = attempt.job_at(now), self.config.notices
        # The leader of a heterogeneous job stands for all its parts.
        if job.leader not in (None, job.raw_id):
            return
        rules = self._rules.for_job(job, attempt.app)
        acting = rules.extend == "act" and not self._journal.paused
        occasion = Occasion(
            job=job,
            scheduler=self.config.scheduler,
            forecast=forecast,
            belief=attempt.belief,
            self_timed=bool(rules.self_timed),
            **more,
        )
        if acting and not (job.firm or forecast.wastes_gpus) and job.requested_s and job.limit_s:
            most_s = job.requested_s + rules.cap_s(job.requested_s, forecast.well_founded)
            may_ask = rules.max_request.of(job.requested_s) > 0
            occasion = changed(occasion, cap_s=max(most_s - job.limit_s, 0.0), may_ask=may_ask)
        for notice in notices_for(occasion, now):
            withheld = (
                not (acting or settings.in_observe or occasion.extension)
                or not (settings.comment or channel_names(settings))
                or bool(rules.never)
                or notice.kind in settings.skip
                or job.quiet
                or self.store.has_opted_out(job.user)
            )
            self._record(replace(notice, withheld=withheld), self.dated(now))

    def send_digests(self, now: float, queue_is_known: bool) -> None:
        """Those whose time has come, and those of arrays that have left the queue."""
        dated, planned = self.dated(now), self.store.planned_digests()
        queued = {attempt.job.array for attempt in self._attempts} if planned else ()
        for array, user, due in planned:
            if (queue_is_known and array not in queued) or (due is not None and due <= dated):
                notices = self.store.take_digest(array, user)
                if notices and not self.store.has_opted_out(user):
                    channels = self._message_channels(user, dated)
                    self.store.add(digest_of(notices, now), channels, bool(channels), dated)

    def comments(self, now: float) -> tuple[JobComment, ...]:
        """For the hook to write. Each is offered again later, unless the hook says it is done."""
        if not self.config.notices.comment or self._journal.paused:
            return ()
        dated = self.dated(now)
        due = self.store.due(COMMENT, dated, _COMMENTS_AT_ONCE)
        for delivery in due:
            self.store.postpone(delivery, dated)
        return tuple(JobComment(d.serial, d.notice.attempt, d.notice.text) for d in due)

    def _record(self, notice: Notice, dated: float) -> None:
        told = not notice.withheld
        messages = self._message_channels(notice.user, dated) if told and not notice.array else []
        comments = [COMMENT] if told and self.config.notices.comment else []
        if not self.store.add(notice, messages + comments, bool(messages), dated):
            return
        log.info("job %s: notice%s: %s", notice.job, "" if told else " (withheld)", notice.text)
        if comments:
            self.store.drop_older(COMMENT, notice.attempt)
        if told and notice.array:
            wait_s = min(_DIGEST_WAIT_S, _DIGEST_WAIT_SHARE * (notice.limit_s or _DIGEST_WAIT_S))
            self.store.plan_digest(notice, dated + wait_s if KINDS[notice.kind].urgent else None)

    def _message_channels(self, user: str, dated: float) -> list[str]:
        """None for a user who has had their fill of messages this hour."""
        settings = self.config.notices
        if self.store.messages_since(user, dated - 3600) >= settings.per_hour:
            return []
        return channel_names(settings)
