"""The hook's cycle: read the queue, ask for forecasts, decide, journal, apply, journal again."""

import contextlib
import dataclasses
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from lastlap.core.config import Config
from lastlap.core.decisions import UNCONFIRMED, Decision, Order
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import Job
from lastlap.core.wire.client import Client
from lastlap.core.wire.hook import (
    FORECASTS_AT_ONCE,
    AskForecasts,
    Forecasts,
    HookStatus,
    LeaseState,
    Outcome,
)
from lastlap.plugin.hook.apply import carry_out
from lastlap.plugin.hook.estimates_file import write_estimates
from lastlap.plugin.hook.journal_client import PATIENCE_S, JournalClient, batched
from lastlap.plugin.hook.queue_sync import QueueSender
from lastlap.plugin.policy import reconcile
from lastlap.plugin.policy.context import CycleContext, Intent, IntentGroup
from lastlap.plugin.policy.extend import near_limit
from lastlap.plugin.policy.job_record import ledger
from lastlap.plugin.policy.plan import CyclePlan
from lastlap.plugin.policy.rules import Rules
from lastlap.plugin.scheduler import RejectedError, Scheduler, Snapshot

log = logging.getLogger(__name__)

#: Refusals journalled for one limit of one attempt, so that a wavering forecast fills no disk.
_MOST_REFUSALS = 6
#: The longest pause, in cycles, after the scheduler has failed again and again.
_MOST_BACKOFF = 4
#: After so many changes in a row with no answer, the scheduler is left alone for the cycle.
_MOST_UNCONFIRMED = 3
#: How soon a reload is noticed between cycles.
_GLANCE_S = 0.25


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
        self._scheduler_failures = 0
        self._looked_at: dict[str, float] = {}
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
            if stop.wait(min(left_s, _GLANCE_S)):
                return

    def cycle(self, stop: threading.Event | None = None) -> list[Decision]:
        """Runs one cycle, and returns the decisions that it journalled or settled."""
        self._counts["cycles"] += 1
        settings = self._config.hook
        lease_s = 3 * settings.cycle + 2 * settings.timeout
        standing = self._journal.take_lease(lease_s, float(self._config.budgets.window))
        self._scheduler_failures += 1
        snapshot = self._scheduler.snapshot()
        self._scheduler_failures = 0
        now = self._clock()
        self._journal.follow({job.raw_id for job in snapshot.jobs})
        self._queue_sender.recall(standing.term, now)

        context = self._context(snapshot, standing, now)
        made = self._catch_up(context, standing)
        if made:
            context = self._context(snapshot, standing, now)
        status = HookStatus(
            unreadable=snapshot.unreadable,
            scheduler_calls=self._scheduler.calls,
            settings=self._config.digest,
            **self._counts,
        )
        self._queue_sender.send(context.snapshot, now, status)

        plan = CyclePlan(context, self._looked_at)
        others = plan.others
        self._ask_forecasts(context, plan.near, near=True)
        self._ask_forecasts(context, others, near=False)
        self._journal.fetch_budget_use(context, plan.near + others)
        if chargeable := near_limit.chargeable(context, plan.near, standing.orders):
            context.charges.update(self._scheduler.charges(chargeable))
        steps = [*self._orders(context, standing.orders), *plan.steps()]
        made += self._take(context, self._admitted(context, steps), stop)
        self._leave_estimates(plan, now)
        return made

    def _leave_estimates(self, plan: CyclePlan, now: float) -> None:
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

    def _context(self, snapshot: Snapshot, standing: LeaseState, now: float) -> CycleContext:
        entries, markers = self._journal.entries, snapshot.markers
        jobs, ledgers = [], {}
        for job in snapshot.jobs:
            requested_s = job.limit_s
            if job.raw_id in entries or job.raw_id in markers:
                known = ledger(job, markers.get(job.raw_id), entries.get(job.raw_id, ()))
                ledgers[job.raw_id], requested_s = known, known.requested_s
            jobs.append(replace(job, requested_s=requested_s))
        return CycleContext(
            now=now,
            config=self._config,
            rules=self._rules,
            snapshot=dataclasses.replace(snapshot, jobs=jobs),
            ledgers=ledgers,
            paused=standing.paused,
        )

    def _catch_up(self, context: CycleContext, standing: LeaseState) -> list[Decision]:
        """Brings the journal level with the queue. Open intents come first: the rest reads them."""
        resolved = [(intent, reconcile.resolve(context, intent)) for intent in standing.pending]
        made = self._journal.settle([(d, end) for d, end in resolved if isinstance(end, Outcome)])
        retries = [intent for _, intent in resolved if isinstance(intent, Intent)]
        made += self._apply(context, retries[: self._config.hook.max_writes])

        # A cut must be in the journal before the mirror forgets the limit that it replaced.
        lowered = self._queue_sender.lowered(context.snapshot.jobs)
        notes = [intent.decision for step in reconcile.notes(context, lowered) for intent in step]
        missed = list(reconcile.missed(context, standing.deferred))
        made += self._journal.record(notes + missed)
        self._counts["missed_deadlines"] += len(missed)
        _tell(made)
        return made

    def _ask_forecasts(self, context: CycleContext, jobs: Sequence[Job], near: bool) -> None:
        near_s = 3 * self._config.hook.cycle + 2
        for batch in batched([job.attempt for job in jobs], FORECASTS_AT_ONCE):
            request = AskForecasts(attempts=batch, near=near, near_s=near_s)
            context.forecasts |= self._client.ask(request, Forecasts, PATIENCE_S).forecasts

    def _orders(self, context: CycleContext, orders: Iterable[Order]) -> Iterator[IntentGroup]:
        for order in orders:
            if self._queue_sender.may_be_unreadable(order.attempt):
                continue
            job = context.by_raw_id.get(order.raw_id)
            if job is None or order.attempt not in (job.attempt, f"{job.raw_id}@0"):
                reason = f"{order.by} asked to {order.action} it, but it has left the queue."
                job = Job(id=order.raw_id, raw_id=order.raw_id, state="unknown")
                details = {"cause": "manual", "by": order.by, "attempt": order.attempt}
                decision = context.decide(job, "refuse", reason, observed=False, **details)
                yield [Intent(replace(decision, order=order.serial), job)]
            elif not any(decision.pending for decision in context.ledger(job).decisions):
                decision = near_limit.manual_order(context, order, job).decision
                yield [Intent(replace(decision, order=order.serial), job)]

    def _admitted(
        self, context: CycleContext, steps: Iterable[IntentGroup]
    ) -> Iterator[IntentGroup]:
        """Leaves out repeated refusals, and a second change to one job."""
        changed: set[str] = set()
        for step in steps:
            if not step or not all(_is_news(context, intent) for intent in step):
                continue
            if any(intent.job.raw_id in changed for intent in step):
                continue
            changed.update(i.job.raw_id for i in step if i.decision.pending or i.decision.order)
            yield step

    def _take(
        self, context: CycleContext, steps: Iterable[IntentGroup], stop: threading.Event | None
    ) -> list[Decision]:
        """Journals each change just before it is made, until the cycle's writes or time are up."""
        settings = self._config.hook
        made: list[Decision] = []
        notes: list[Intent] = []
        deferred: list[Job] = []
        writes, unconfirmed, until = 0, 0, time.monotonic() + max(settings.cycle, 5.0)
        for step in steps:
            changes = sum(intent.decision.pending for intent in step)
            if not changes:
                notes += step
            elif (
                (writes and writes + changes > settings.max_writes)
                or time.monotonic() > until
                or unconfirmed >= _MOST_UNCONFIRMED
                or (stop is not None and stop.is_set())
            ):
                deferred += [intent.job for intent in step if intent.decision.action == "extend"]
            else:
                writes += changes
                intents = self._record(step)
                made += [intent.decision for intent in intents if not intent.decision.pending]
                tried = self._apply(context, [i for i in intents if i.decision.pending])
                unconfirmed = unconfirmed + 1 if tried[-1].pending else 0
                made += tried
        made += [intent.decision for batch in batched(notes) for intent in self._record(batch)]
        self._scheduler.flush()
        self._journal.defer(deferred)
        _tell(made)
        return made

    def _record(self, intents: Sequence[Intent]) -> list[Intent]:
        decisions = self._journal.record([intent.decision for intent in intents])
        return [dataclasses.replace(i, decision=d) for i, d in zip(intents, decisions, strict=True)]

    def _apply(self, context: CycleContext, intents: Sequence[Intent]) -> list[Decision]:
        """An intent whose fate is unknown stays open, for the next cycle to look into."""
        settled, unknown = [], []
        for intent in intents:
            decision = intent.decision
            # If we were stopped for a while, the rules were checked too long ago.
            if abs(self._clock() - context.now) > self._config.hook.stale:
                expired = UNCONFIRMED if decision.time < context.now else "it expired unsent"
                settled.append((decision, Outcome(decision.serial, expired)))
                continue
            self._journal.keep_lease()
            self._counts["writes"] += 1
            marker = context.snapshot.markers.get(intent.job.raw_id)
            try:
                carry_out(self._scheduler, intent, marker)
                settled.append((decision, Outcome(decision.serial)))
                continue
            except RejectedError as error:
                settled.append((decision, Outcome(decision.serial, str(error)[:500] or "rejected")))
            except LastlapError as error:
                log.warning("job %s: %s is unconfirmed: %s", decision.job, decision.action, error)
                unknown.append(decision)
            self._counts["failed_writes"] += 1
        return self._journal.settle(settled) + unknown


def _is_news(context: CycleContext, intent: Intent) -> bool:
    decision = intent.decision
    if decision.action not in ("refuse", "leave") or decision.order:
        return True
    earlier = [
        (each.action, each.cause)
        for each in context.ledger(intent.job).decisions
        if each.action in ("refuse", "leave") and each.before_s == decision.before_s
    ]
    return len(earlier) < _MOST_REFUSALS and earlier[-1:] != [(decision.action, decision.cause)]


def _tell(decisions: Iterable[Decision]) -> None:
    for decision in decisions:
        state = " (observed)" if decision.observed else ""
        state = f" (failed: {decision.error})" if decision.error else state
        log.info("job %s: %s%s: %s", decision.job, decision.action, state, decision.reason)
