"""Journals the cycle's decisions, and carries each change out on the scheduler."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from lastlap.core.decisions import HOLDS, LIMITS, UNCONFIRMED, Decision
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import Job
from lastlap.core.wire.hook import Outcome
from lastlap.plugin.hook.journal_client import JournalClient
from lastlap.plugin.policy.context import CycleContext, Intent, IntentGroup
from lastlap.plugin.policy.job_record import same_limit
from lastlap.plugin.scheduler import Marker, RejectedError, Scheduler

log = logging.getLogger(__name__)

#: After so many changes in a row with no answer, the scheduler is left alone for the cycle.
_MOST_UNCONFIRMED = 3


@dataclass(frozen=True)
class Applier:
    """The only part of the hook that changes jobs or spends budgets."""

    scheduler: Scheduler
    journal: JournalClient
    clock: Callable[[], float]
    counts: Counter[str]

    def take(
        self, context: CycleContext, groups: Iterable[IntentGroup], stop: threading.Event | None
    ) -> list[Decision]:
        """Journals each change just before it is made, until the cycle's writes or time are up."""
        settings = context.config.hook
        made: list[Decision] = []
        notes: list[Decision] = []
        deferred: list[Job] = []
        writes, unconfirmed, until = 0, 0, time.monotonic() + max(settings.cycle, 5.0)
        for group in groups:
            decisions = [intent.decision for intent in group]
            changes = sum(decision.pending for decision in decisions)
            if not changes:
                notes += decisions
            elif (
                (writes and writes + changes > settings.max_writes)
                or time.monotonic() > until
                or unconfirmed >= _MOST_UNCONFIRMED
                or (stop is not None and stop.is_set())
            ):
                deferred += [
                    i.job for i in group if i.decision.action == "extend" and not i.decision.early
                ]
                continue
            else:
                writes += changes
                recorded = list(zip(group, self.journal.record(decisions), strict=True))
                made += [decision for _, decision in recorded if not decision.pending]
                pending = [replace(intent, decision=d) for intent, d in recorded if d.pending]
                tried = self.apply(context, pending)
                unconfirmed = unconfirmed + 1 if tried[-1].pending else 0
                made += tried
            for intent in group:
                # What is only observed is weighed against real spending too, but not the reverse.
                for observed in {True, intent.decision.observed}:
                    context.budget_uses[observed].spend(intent.decision, intent.job)
        made += self.journal.record(notes)
        self.scheduler.flush()
        self.journal.defer(deferred)
        log_decisions(made)
        return made

    def apply(self, context: CycleContext, intents: Sequence[Intent]) -> list[Decision]:
        """An intent whose fate is unknown stays open, for the next cycle to look into."""
        settled, unknown = [], []
        for intent in intents:
            decision = intent.decision
            # If we were stopped for a while, the rules were checked too long ago.
            if abs(self.clock() - context.now) > context.config.hook.stale:
                expired = UNCONFIRMED if decision.time < context.now else "it expired unsent"
                settled.append((decision, Outcome(decision.serial, expired)))
                continue
            self.journal.keep_lease()
            self.counts["writes"] += 1
            try:
                self._change(intent, context.snapshot.markers.get(intent.job.raw_id) or Marker())
                settled.append((decision, Outcome(decision.serial)))
                continue
            except RejectedError as error:
                settled.append((decision, Outcome(decision.serial, str(error)[:500] or "rejected")))
            except LastlapError as error:
                log.warning("job %s: %s is unconfirmed: %s", decision.job, decision.action, error)
                unknown.append(decision)
            self.counts["failed_writes"] += 1
        return self.journal.settle(settled) + unknown

    def _change(self, intent: Intent, marker: Marker) -> None:
        """`marker` is the one that the job has now."""
        job, decision = intent.job, intent.decision
        if decision.action != "release":
            marker = replace(marker, reason=decision.reason)
        if decision.action in HOLDS:
            marker = replace(marker, hold=decision.action, until=decision.until)
        if intent.urgent is not None:
            self.scheduler.confirm(intent.urgent)
        if decision.action in LIMITS and decision.after_s is not None:
            self.scheduler.set_limit(job, decision.after_s, _with_limit(marker, decision))
        else:
            getattr(self.scheduler, decision.action)(job, *intent.arguments, marker)


def _with_limit(marker: Marker, decision: Decision) -> Marker:
    if decision.action == "restore" and same_limit(decision.after_s, decision.requested_s):
        return replace(marker, requested_s=None, limit_s=None)
    return replace(marker, requested_s=decision.requested_s, limit_s=decision.after_s)


def log_decisions(decisions: Iterable[Decision]) -> None:
    for decision in decisions:
        state = " (observed)" if decision.observed else ""
        state = f" (failed: {decision.error})" if decision.error else state
        log.info("job %s: %s%s: %s", decision.job, decision.action, state, decision.reason)
