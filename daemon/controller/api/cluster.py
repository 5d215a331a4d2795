"""Answers an administrator's questions about the cluster as a whole."""

from collections import defaultdict
from collections.abc import Iterable
from typing import get_args

from msgspec.structs import replace

from lastlap import __version__
from lastlap.core.clock import stepped_s
from lastlap.core.gpus import inventory
from lastlap.core.machine import short_name
from lastlap.core.wire import admin
from lastlap.core.wire.hook import AskUsage, Payer, Spent
from lastlap.daemon.controller.jobs.attempts import Attempt
from lastlap.daemon.controller.state import ControllerState
from lastlap.daemon.controller.store import journal_queries

#: A node daemon that has missed three heartbeats is silent.
SILENT_S = 100.0
#: Ended jobs in one answer, so that a report on a year never holds the controller up.
_PAGE = 1000


def status(state: ControllerState, _: admin.AskStatus, now: float) -> admin.Status:
    skew_s = state.queue.skew_s
    return admin.Status(
        version=__version__,
        time=now + stepped_s(),
        paused=state.journal.paused,
        queue_age_s=state.queue.age_s(now),
        hook_skew_s=None if skew_s is None else skew_s + stepped_s(),
        hook=state.queue.status,
    )


def node_counts(state: ControllerState, now: float) -> dict[str, int]:
    """How many of `nodes` are in each state, at a small part of the cost."""
    known = state.joiner.nodes
    up = sum(now - node.heard_at < SILENT_S for node in known.values())
    missing = len(state.attempts.busy_nodes(known.keys()))
    return {"up": up, "silent": len(known) - up, "missing": missing}


def nodes(state: ControllerState, _: admin.AskNodes, now: float) -> admin.Nodes:
    """Those whose daemon has reported, and those that run a job without one."""
    running: defaultdict[str, list[Attempt]] = defaultdict(list)
    for attempt in state.attempts:
        if attempt.job.state == "running":
            for name in attempt.job.nodes:
                running[short_name(name)].append(attempt)
    seen = {
        (readings.node, attempt)
        for attempt in state.attempts
        for readings in attempt.node_readings.values()
        if now - readings.heard_at < SILENT_S
    }
    rows = []
    for name in state.joiner.nodes.keys() | running.keys():
        node, jobs = state.joiner.nodes.get(name), running.get(name, ())
        row = admin.NodeRow(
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
                gpus=len(node.gpus),
                gpu_models=inventory(node.gpus) or None,
            )
        rows.append(row)
    return admin.Nodes(tuple(rows))


def models(state: ControllerState, _: admin.AskModels, now: float) -> admin.ModelsStatus:
    return admin.ModelsStatus(
        bundles=state.bundles.rows(),
        learned=state.pace_runs.runs.counts(),
        sources=state.source_scores.summary(),
    )


def budgets(state: ControllerState, ask: admin.AskBudgets, now: float) -> admin.Budgets:
    since, rows = state.journal.dated(now) - ask.window_s, []
    for payer in get_args(Payer):
        real = state.journal.drawn(payer, since)
        both = state.journal.drawn(payer, since, observed=True)
        drawn = ({ask.also[payer]: 0.0} if payer in ask.also else {}) | both.amounts
        theirs = AskUsage(
            payer=payer,
            names=(*drawn,),
            window_s=ask.window_s,
            billing=ask.billing,
            gpus_counted=ask.gpus_counted,
        )
        used = usage(state, theirs, now)
        for name, core_s in drawn.items():
            real_s, gpu_s = real.amounts.get(name, 0.0), real.gpu_s.get(name, 0.0)
            of_cores = (real_s, core_s - real_s, used.amounts[name])
            of_gpus = (gpu_s, both.gpu_s.get(name, 0.0) - gpu_s, used.gpu_s.get(name, 0.0))
            rows.append(admin.BudgetUseRow(payer, name, *of_cores, *of_gpus))
    return admin.Budgets(tuple(rows))


def usage(
    state: ControllerState, ask: AskUsage, now: float, among: Iterable[Attempt] | None = None
) -> Spent:
    """Jobs that still run count too, so that a newcomer's one large job has a budget to match."""
    since = state.journal.dated(now) - ask.window_s
    ended = state.usage.ended(ask, since)
    amounts, gpu_s = dict.fromkeys(ask.names, 0.0) | ended.amounts, ended.gpu_s
    for attempt in state.attempts if among is None else among:
        if (name := getattr(attempt.job, ask.payer)) in amounts:
            ran_s = min(attempt.job_at(now).elapsed_s, ask.window_s)
            amounts[name] += ran_s * attempt.job.rate(ask.billing, ask.gpus_counted)
            if attempt.job.gpus:
                gpu_s[name] = gpu_s.get(name, 0.0) + ran_s * attempt.job.gpus
    return Spent(amounts, gpu_s)


def ended_jobs(state: ControllerState, ask: admin.AskEndings, now: float) -> admin.EndingsPage:
    rows = state.archive.closed_page(ask.since, ask.after, ask.until, _PAGE)
    records = [record for _, record in rows]
    decisions = journal_queries.by_raw_id(state.db, [record.job for record in records])
    notices = state.notices.store.by_attempt([record.job.attempt for record in records])
    ended = tuple(
        admin.EndedJob(
            job=replace(r.job, nodes=(), planned_nodes=()),
            app=r.app,
            windows=r.windows,
            quantiles_s=r.forecast.quantiles_s if r.forecast else (),
            chained=r.chained,
            outlooks=r.samples,
            decisions=tuple(d for d in decisions[r.job.raw_id] if d.attempt == r.job.attempt),
            notices=tuple(notices[r.job.attempt]),
        )
        for r in records
    )
    if len(rows) < _PAGE:
        return admin.EndingsPage(ended, None)
    return admin.EndingsPage(ended, replace(ask, since=records[-1].read_at, after=rows[-1][0]))
