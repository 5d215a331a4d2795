"""The hook's cycle: read the queue, ask for forecasts, decide, journal, apply, journal again."""

import contextlib
import dataclasses
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from lastlap.core.config import Config
from lastlap.core.decisions import Decision
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import Job
from lastlap.core.rules import Rules
from lastlap.core.wire.client import Client
from lastlap.core.wire.hook import (
    FORECASTS_AT_ONCE,
    AskForecasts,
    Forecasts,
    HookStatus,
    LeaseState,
    LimitTiming,
    Outcome,
)
from lastlap.plugin.hook.apply import Applier, log_decisions
from lastlap.plugin.hook.comments import commented_jobs, leave_notices
from lastlap.plugin.hook.estimates_file import write_estimates
from lastlap.plugin.hook.journal_client import PATIENCE_S, JournalClient, batched
from lastlap.plugin.hook.queue_sync import QueueSender
from lastlap.plugin.policy import reconcile
from lastlap.plugin.policy.context import CycleContext, Intent
from lastlap.plugin.policy.extend import early, near_limit, owner_requests
from lastlap.plugin.policy.job_record import job_record
from lastlap.plugin.policy.plan import CyclePlan
from lastlap.plugin.scheduler import Scheduler, Snapshot

log = logging.getLogger(__name__)

#: The longest pause, in cycles, after the scheduler has failed again and again.
_MOST_BACKOFF = 4
#: How soon a reload is noticed between cycles.
_RELOAD_CHECK_S = 0.25


class Hook:
    """Acts on one scheduler. Of several hooks on one controller, one acts and the rest stand by."""

    def __init__(
        self,
        config: Config,
        scheduler: Scheduler,
        client: Client,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._config = config
        self._scheduler = scheduler
        self._client = client
        self._clock = clock
        self._rules = Rules(config)
        self._journal = JournalClient(client, clock)
        self._queue_sender = QueueSender(client)
        self._counts: Counter[str] = Counter()
        self._applier = Applier(scheduler, self._journal, clock, self._counts)
        self._scheduler_failures = 0
        self._looked_at: dict[str, dict[str, float]] = {}
        self._estimates_trouble = ""
        self._reconfigured = False

    def reconfigure(self, config: Config) -> None:
        """Takes new settings from the next cycle on, and brings that cycle forward."""
        self._config, self._rules = config, Rules(config)
        self._reconfigured = True

    def run(self, stop: threading.Event) -> None:
        """Cycles until told to stop. A cycle that fails has done nothing that it cannot resume."""
        trouble = ""
        while not stop.is_set():
            began, pause_s = time.monotonic(), float(self._config.hook.cycle)
            self._reconfigured = False
            try:
                self.cycle(stop)
                if trouble:
                    log.info("working again")
                trouble = ""
            except Exception as error:
                self._counts["failed_cycles"] += 1
                if str(error) != trouble:
                    expected = isinstance(error, LastlapError)
                    log.warning("no action: %s", error, exc_info=not expected)
                trouble = str(error)
                if not self._scheduler_failures:
                    pause_s = min(pause_s, 3.0)
            if self._scheduler_failures:
                began = time.monotonic()
                pause_s *= min(self._scheduler_failures, _MOST_BACKOFF)
            self._rest(stop, max(pause_s - (time.monotonic() - began), pause_s / 10))
        with contextlib.suppress(LastlapError):
            self._journal.give_up_lease()

    def _rest(self, stop: threading.Event, for_s: float) -> None:
        until = time.monotonic() + for_s
        while (left_s := until - time.monotonic()) > 0 and not self._reconfigured:
            if stop.wait(min(left_s, _RELOAD_CHECK_S)):
                return

    def cycle(self, stop: threading.Event | None = None) -> list[Decision]:
        """Runs one cycle, and returns the decisions that it journalled or settled."""
        self._counts["cycles"] += 1
        settings = self._config.hook
        lease_s = 3 * settings.cycle + 2 * settings.timeout
        lease = self._journal.take_lease(lease_s, float(self._config.budgets.window))
        self._scheduler_failures += 1
        snapshot = self._scheduler.snapshot()
        self._scheduler_failures = 0
        now = self._clock()
        self._journal.follow(snapshot.jobs)
        self._queue_sender.recall(lease.term, now)

        context = self._context(snapshot, lease, now)
        made = self._catch_up(context, lease)
        if made:
            context = self._context(snapshot, lease, now)
        status = HookStatus(
            unreadable=snapshot.unreadable,
            scheduler_calls=self._scheduler.calls,
            settings=self._config.digest,
            timing=LimitTiming(
                unit_s=snapshot.unit_s,
                late_s=snapshot.late_s,
                notice_s=snapshot.notice_s,
                grace_s={name: each.grace_s for name, each in snapshot.partitions.items()},
            ),
            **self._counts,
        )
        self._queue_sender.send(context.snapshot, now, status)

        plan = CyclePlan(context, self._looked_at, set(lease.overrunning))
        others = plan.others
        orders, requests = (
            [order for order in each if not self._queue_sender.may_be_unreadable(order.attempt)]
            for each in (lease.orders, lease.requests)
        )
        asking = owner_requests.jobs_of(context, requests)
        self._ask_forecasts(context, plan.near, near=True)
        # Only a forecast names the program, on which a rule may depend.
        commented = (
            [*commented_jobs(context, lease.comments).values()] if self._config.rules else []
        )
        self._ask_forecasts(context, others + plan.early + asking + commented, near=False)
        wanting = plan.near + [job for job in plan.early if early.will_overrun(context, job)]
        wanting += asking
        parts = [part for job in wanting for part in context.parts(job)]
        self._journal.fetch_budget_use(context, parts + others)
        if chargeable := near_limit.chargeable(context, wanting, lease.orders):
            context.charges.update(self._scheduler.charges(chargeable))
        made += self._applier.take(context, plan.groups(orders, requests), stop)
        self._write_estimates(plan, now)
        leave_notices(self._scheduler, self._client, context, lease.comments, made)
        return made

    def _write_estimates(self, plan: CyclePlan, now: float) -> None:
        """A file that cannot be written expires by itself, and is no reason to fail the cycle."""
        settings, trouble = self._config.backfill, ""
        try:
            if settings.estimates_file:
                write_estimates(settings.estimates_file, plan.estimates(), now, settings.expiry)
        except LastlapError as error:
            trouble = str(error)
        if trouble and trouble != self._estimates_trouble:
            log.warning("new jobs get no estimates: %s", trouble)
        self._estimates_trouble = trouble

    def _context(self, snapshot: Snapshot, lease: LeaseState, now: float) -> CycleContext:
        entries, markers = self._journal.entries, snapshot.markers
        jobs, records = [], {}
        for job in snapshot.jobs:
            requested_s = job.limit_s
            if job.raw_id in entries or job.raw_id in markers:
                known = job_record(job, markers.get(job.raw_id), entries.get(job.raw_id, ()))
                records[job.raw_id], requested_s = known, known.requested_s
            as_it_is = job.requested_s == requested_s
            jobs.append(job if as_it_is else replace(job, requested_s=requested_s))
        return CycleContext(
            now=now,
            config=self._config,
            rules=self._rules,
            snapshot=dataclasses.replace(snapshot, jobs=jobs),
            records=records,
            paused=lease.paused,
        )

    def _catch_up(self, context: CycleContext, lease: LeaseState) -> list[Decision]:
        """Brings the journal level with the queue. Open intents come first: the rest reads them."""
        resolved = [(intent, reconcile.resolve(context, intent)) for intent in lease.pending]
        made = self._journal.settle([(d, end) for d, end in resolved if isinstance(end, Outcome)])
        retries = [intent for _, intent in resolved if isinstance(intent, Intent)]
        made += self._applier.apply(context, retries[: self._config.hook.max_writes])

        # A cut must be in the journal before the queue sender forgets the limit that it replaced.
        alterable = context.snapshot.jobs if context.snapshot.others_set_limits else ()
        lowered = self._queue_sender.lowered(alterable)
        notes = [intent.decision for intent in reconcile.notes(context, lowered)]
        missed = list(reconcile.missed(context, lease.deferred))
        made += self._journal.record(notes + missed)
        self._counts["missed_deadlines"] += len(missed)
        log_decisions(made)
        return made

    def _ask_forecasts(self, context: CycleContext, jobs: Sequence[Job], near: bool) -> None:
        near_s = 3 * self._config.hook.cycle + 2
        for batch in batched([job.attempt for job in jobs], FORECASTS_AT_ONCE):
            request = AskForecasts(attempts=batch, near=near, near_s=near_s)
            context.forecasts |= self._client.ask(request, Forecasts, PATIENCE_S).forecasts
