"""The hook's side of the journal: the lease, and a copy of the decisions on jobs in the queue."""

import os
import secrets
import socket
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from lastlap.core.decisions import Decision
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import Job
from lastlap.core.rules import usage_question
from lastlap.core.wire.client import Client
from lastlap.core.wire.codec import Done
from lastlap.core.wire.hook import (
    MAX_BATCH,
    MAX_DEFERRED,
    MAX_JOBS,
    AppendDecisions,
    AskLedger,
    AskSpent,
    AskTrials,
    CloseDecisions,
    Defer,
    Entries,
    Lease,
    LeaseState,
    Outcome,
    Payer,
    Spent,
)
from lastlap.plugin.policy.budgets import payers
from lastlap.plugin.policy.context import CycleContext

T = TypeVar("T")

#: How long the controller may take over one request.
PATIENCE_S = 30.0


def batched(items: Sequence[T], size: int = MAX_BATCH) -> Iterator[tuple[T, ...]]:
    return (tuple(items[i : i + size]) for i in range(0, len(items), size))


class JournalClient:
    """Only the holder of the lease writes the journal, so its copy stays true while it holds it."""

    def __init__(self, client: Client, clock: Callable[[], float]) -> None:
        self._client = client
        self._clock = clock
        self._lease_s = self._leased_at = self._window_s = 0.0
        self.holder = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"
        #: By raw id, for jobs that have any.
        self.entries: dict[str, list[Decision]] = {}
        self._asked: set[str] = set()
        self._attempts: dict[str, str] = {}
        self._term = ""
        self._deferred: dict[str, float] = {}

    def take_lease(self, for_s: float, window_s: float) -> LeaseState:
        self._lease_s, self._window_s, self._leased_at = for_s, window_s, self._clock()
        request = Lease(holder=self.holder, for_s=for_s, window_s=window_s)
        lease = self._client.ask(request, LeaseState, 5)
        if lease.holder != self.holder and _dead(lease.holder):
            lease = self._client.ask(replace(request, replaces=lease.holder), LeaseState, 5)
        if lease.term != self._term:
            self.entries, self._asked, self._term = {}, set(), lease.term
        if lease.holder != self.holder:
            raise LastlapError(f"standing by: the hook at {lease.holder} is the active one")
        self._deferred = lease.deferred
        return lease

    def keep_lease(self) -> None:
        """Raises if another hook may have acted since this cycle began."""
        if abs(self._clock() - self._leased_at) > self._lease_s / 3:
            term = self._term
            if self.take_lease(self._lease_s, self._window_s).term != term:
                raise LastlapError("another hook took over during this cycle")

    def give_up_lease(self) -> None:
        if self._term:
            self._term = ""
            self._client.ask(Lease(holder=self.holder, for_s=0), LeaseState, 1)

    def follow(self, jobs: Sequence[Job]) -> None:
        """Fetches the decisions on jobs that are new to us, and forgets the jobs that have left."""
        raw_ids = {job.raw_id for job in jobs}
        # The controller notes what an attempt left unused, which counts once the next one runs.
        attempts = {j.raw_id: j.attempt for j in jobs if j.restarts and j.raw_id in self.entries}
        kept = raw_ids - {raw_id for raw_id, _ in attempts.items() - self._attempts.items()}
        self._attempts = attempts
        self.entries = {key: each for key, each in self.entries.items() if key in kept}
        self._asked &= kept
        for batch in batched(list(raw_ids - self._asked), MAX_JOBS):
            self._keep(self._client.ask(AskLedger(raw_ids=batch), Entries, PATIENCE_S).decisions)
            self._asked.update(batch)

    def record(self, decisions: Sequence[Decision]) -> list[Decision]:
        """Journals the decisions, and returns them with their serials."""
        # If an answer is lost we cannot tell what the journal holds, so the copy is fetched anew.
        term, self._term = self._term, "unsure"
        recorded: list[Decision] = []
        for batch in batched(decisions):
            orders = tuple(decision.order for decision in batch if decision.order is not None)
            request = AppendDecisions(holder=self.holder, decisions=batch, orders=orders)
            recorded += self._client.ask(request, Entries, PATIENCE_S).decisions
        self._keep(recorded)
        self._term = term
        return recorded

    def settle(self, settled: Sequence[tuple[Decision, Outcome]]) -> list[Decision]:
        """Closes pending decisions, and returns them as they now stand."""
        term, self._term = self._term, "unsure"
        for batch in batched([outcome for _, outcome in settled]):
            self._client.ask(CloseDecisions(holder=self.holder, outcomes=batch), Done, PATIENCE_S)
        closed = [
            replace(decision, pending=False, applied=not outcome.error, error=outcome.error)
            for decision, outcome in settled
        ]
        for decision in closed:
            entries = self.entries.get(decision.raw_id, [])
            entries[:] = [decision if each.serial == decision.serial else each for each in entries]
        self._term = term
        return closed

    def defer(self, jobs: Sequence[Job]) -> None:
        """Leaves word for the next cycle, whichever hook runs it, of the extensions that wait."""
        limits_s = {job.raw_id: job.limit_s or 0.0 for job in jobs[:MAX_DEFERRED]}
        if limits_s != self._deferred:
            self._client.ask(Defer(holder=self.holder, limits_s=limits_s), Done, PATIENCE_S)

    def fetch_budget_use(self, context: CycleContext, jobs: Collection[Job]) -> None:
        """Fetches what these jobs' users, accounts and arrays have drawn."""
        names: dict[Payer, set[str]] = {}
        apps: dict[str, set[str]] = {}
        for job in jobs:
            for payer, name in payers(job):
                names.setdefault(payer, set()).add(name)
            if context.config.extend.trial and context.forecast(job).always_times_out:
                apps.setdefault(job.user, set()).add(context.app(job))
        window_s = float(context.config.budgets.window)
        self._fetch_usage(context, names, any(map(context.config.gpu_rate, jobs)))
        for observed, budget_use in context.budget_uses.items():
            for payer, each in names.items():
                for batch in batched(list(each)):
                    ask = AskSpent(payer=payer, names=batch, window_s=window_s, observed=observed)
                    spent = self._client.ask(ask, Spent, PATIENCE_S)
                    budget_use.spent |= _by_payer(payer, spent.amounts)
                    budget_use.gpu_spent |= _by_payer(payer, spent.gpu_s)
            for user, each in apps.items():
                for batch in batched(list(each)):
                    trials = AskTrials(user=user, apps=batch, observed=observed)
                    for app, count in self._client.ask(trials, Spent, PATIENCE_S).amounts.items():
                        budget_use.trials[user, app] = count

    def _fetch_usage(self, context: CycleContext, names: dict[Payer, set[str]], gpus: bool) -> None:
        config = context.config
        for payer, each in names.items():
            for batch in batched(list(each)) if gpus or config.has_share(payer) else ():
                used = self._client.ask(usage_question(config, payer, batch), Spent, PATIENCE_S)
                for budget_use in context.budget_uses.values():
                    budget_use.usage |= _by_payer(payer, used.amounts)
                    budget_use.gpu_usage |= _by_payer(payer, used.gpu_s)

    def _keep(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            self.entries.setdefault(decision.raw_id, []).append(decision)


def _by_payer(payer: Payer, amounts: dict[str, float]) -> dict[tuple[Payer, str], float]:
    return {(payer, name): amount for name, amount in amounts.items()}


def _dead(holder: str) -> bool:
    """Whether the holder ran on this host and is gone, so that its lease need not run out."""
    host, _, rest = holder.partition(":")
    pid = rest.partition(":")[0]
    if host != socket.gethostname() or not pid.isdecimal() or len(pid) > 9:
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
