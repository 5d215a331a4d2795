"""Answers an administrator's questions about the cluster as a whole, and takes their orders."""

import sqlite3
from collections import defaultdict
from typing import get_args

from msgspec.structs import replace

from lastlap import __version__
from lastlap.core.clock import stepped_s
from lastlap.core.decisions import Order
from lastlap.core.durations import format_duration
from lastlap.core.errors import LastlapError
from lastlap.core.machine import short_name
from lastlap.core.wire.admin import (
    AskBudgets,
    AskEndings,
    AskNodes,
    AskStatus,
    Budgets,
    BudgetUseRow,
    ClusterRequest,
    EndedJob,
    EndingsPage,
    NodeRow,
    Nodes,
    Ordered,
    PlaceOrder,
    SetPaused,
    Status,
)
from lastlap.core.wire.codec import Message
from lastlap.core.wire.hook import Payer
from lastlap.daemon.controller.api.jobs import JobQueries
from lastlap.daemon.controller.ingest.join import WindowJoiner
from lastlap.daemon.controller.jobs.attempts import Attempt, Attempts
from lastlap.daemon.controller.jobs.queue_sync import QueueSync
from lastlap.daemon.controller.store import journal_queries
from lastlap.daemon.controller.store.archive import Archive
from lastlap.daemon.controller.store.journal import Journal

#: A node daemon that has missed three heartbeats is silent.
SILENT_S = 100.0
#: Ended jobs in one answer, so that a report on a year never holds the controller up.
_PAGE = 1000


class ClusterQueries:
    """It changes nothing but the journal."""

    def __init__(
        self,
        db: sqlite3.Connection,
        attempts: Attempts,
        archive: Archive,
        queue: QueueSync,
        joiner: WindowJoiner,
        journal: Journal,
        job_queries: JobQueries,
    ) -> None:
        self._db = db
        self._attempts = attempts
        self._archive = archive
        self._queue = queue
        self._joiner = joiner
        self._journal = journal
        self._job_queries = job_queries

    def answer(self, request: ClusterRequest, now: float) -> Message:
        match request:
            case AskStatus():
                return self.status(now)
            case AskNodes():
                return Nodes(self.nodes(now))
            case AskBudgets():
                return Budgets(self._budget_use(self._journal.dated(now) - request.window_s))
            case AskEndings():
                return self._endings(request)
            case SetPaused():
                before = self.status(now)
                if request.paused != before.paused:
                    self._journal.set_paused(request.paused, request.by, now)
                return before
            case PlaceOrder():
                return self._order(request, now)

    def status(self, now: float) -> Status:
        heard_at = self._queue.heard_at
        skew_s = self._queue.skew_s
        return Status(
            version=__version__,
            time=now + stepped_s(),
            paused=self._journal.paused,
            queue_age_s=None if heard_at is None else now - heard_at,
            hook_skew_s=None if skew_s is None else skew_s + stepped_s(),
            hook=self._queue.status,
        )

    def node_counts(self, now: float) -> dict[str, int]:
        """How many of `nodes` are in each state, at a small part of the cost."""
        known = self._joiner.nodes
        up = sum(now - node.heard_at < SILENT_S for node in known.values())
        missing = len(self._attempts.busy_nodes(known.keys()))
        return {"up": up, "silent": len(known) - up, "missing": missing}

    def nodes(self, now: float) -> tuple[NodeRow, ...]:
        """Those whose daemon has reported, and those that run a job without one."""
        running: defaultdict[str, list[Attempt]] = defaultdict(list)
        for attempt in self._attempts:
            if attempt.job.state == "running":
                for name in attempt.job.nodes:
                    running[short_name(name)].append(attempt)
        seen = {
            (part.node, attempt)
            for attempt in self._attempts
            for part in attempt.node_readings.values()
            if now - part.heard_at < SILENT_S
        }
        rows = []
        for name in self._joiner.nodes.keys() | running.keys():
            node, jobs = self._joiner.nodes.get(name), running.get(name, ())
            row = NodeRow(
                name=name,
                state="missing",
                jobs=len(jobs),
                watched=sum((name, attempt) in seen for attempt in jobs),
            )
            if node is not None:
                row = replace(
                    row,
                    state="up" if now - node.heard_at < SILENT_S else "silent",
                    heard_s=now - node.heard_at,
                    skew_s=node.skew_s + stepped_s() - node.stepped_s,
                    machine=node.machine and node.machine.kind,
                    absent=node.absent,
                )
            rows.append(row)
        return tuple(rows)

    def _budget_use(self, since: float) -> tuple[BudgetUseRow, ...]:
        rows = []
        for payer in get_args(Payer):
            real = self._journal.spent(payer, since)
            for name, core_s in self._journal.spent(payer, since, observed=True).items():
                rows.append(
                    BudgetUseRow(payer, name, real.get(name, 0.0), core_s - real.get(name, 0.0))
                )
        return tuple(rows)

    def _endings(self, ask: AskEndings) -> EndingsPage:
        rows = self._archive.settled_page(ask.since, ask.after, ask.until, _PAGE)
        records = [record for _, record in rows]
        decisions = journal_queries.by_raw_id(self._db, [record.job for record in records])
        endings = tuple(
            EndedJob(
                job=replace(r.job, nodes=(), planned_nodes=()),
                app=r.app,
                windows=r.windows,
                quantiles_s=r.forecast.quantiles_s if r.forecast else (),
                outlooks=r.outlooks,
                decisions=tuple(d for d in decisions[r.job.raw_id] if d.attempt == r.job.attempt),
            )
            for r in records
        )
        if len(rows) < _PAGE:
            return EndingsPage(endings, None)
        return EndingsPage(
            endings, AskEndings(since=records[-1].read_at, after=rows[-1][0], until=ask.until)
        )

    def _order(self, request: PlaceOrder, now: float) -> Ordered:
        found = self._job_queries.find(request.id)
        job = found.job
        if not isinstance(found, Attempt) or found in self._queue.leaving:
            raise LastlapError(f"job {job.id} has ended")
        if request.action == "extend" and job.state != "running":
            raise LastlapError(f"job {job.id} is {job.state}; only a running job can be extended")
        waiting = self._journal.orders(job.raw_id)
        order = Order(
            attempt=job.attempt, action=request.action, by=request.by, extra_s=request.extra_s
        )
        for other in waiting:
            if order.action == "extend" and order == replace(other, serial=0, by=order.by):
                raise LastlapError(
                    f"an order by {other.by} to give job {job.id} {format_duration(order.extra_s)} "
                    "more is still waiting for the hook, so this one was not placed"
                )
        earlier = journal_queries.by_raw_id(self._db, [job])[job.raw_id]
        return Ordered(
            id=job.id,
            after=earlier[-1].serial if earlier else 0,
            status=self.status(now),
            serial=self._journal.order(order).serial,
            ahead=len(waiting),
        )
