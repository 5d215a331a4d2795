"""Answers an owner's `status` and `explain`."""

from collections.abc import Sequence

from msgspec.structs import replace

from lastlap.core.decisions import Decision
from lastlap.core.durations import format_duration
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.core.overruns import overrun
from lastlap.core.rules import Rules, usage_question
from lastlap.core.wire import owner
from lastlap.core.wire.hook import Payer
from lastlap.daemon.controller.api import cluster, jobs
from lastlap.daemon.controller.api.owner_access import (
    find_own,
    may_see,
    own_decision,
    without_others,
)
from lastlap.daemon.controller.api.owner_listings import bare_row
from lastlap.daemon.controller.api.site_policy import SitePolicy
from lastlap.daemon.controller.jobs.attempts import Attempt
from lastlap.daemon.controller.state import ControllerState
from lastlap.daemon.controller.store import journal_queries
from lastlap.daemon.controller.store.archive import ArchivedAttempt

_MOST_DECISIONS = 100


def list_jobs(
    state: ControllerState, asker: owner.Vouched, ask: owner.AskOwnJobs, now: float
) -> owner.OwnJobs:
    policy, left_out = _policy(state), 0

    def make(found: Attempt | ArchivedAttempt, newest: bool) -> owner.OwnJob:
        return _described(state, policy, found, newest, now)[0]

    if ask.id is not None:
        rows = [make(find_own(state, asker, ask.id), True)]
    else:
        own = [a for a in state.attempts.of_user(asker.user) if may_see(asker, a.job)]
        own.sort(key=lambda attempt: (attempt.job.state != "running") + attempt.ended)
        rows = state.owner_listings.rows(asker.user, own[: ask.most], make, now)
        ended = [
            row for job, row in state.owner_listings.ended(asker.user, now) if may_see(asker, job)
        ]
        left_out = max(len(own) + len(ended) - ask.most, 0)
        rows += ended
    return owner.OwnJobs(
        jobs=tuple(rows[: ask.most]),
        now=now,
        left_out=left_out,
        hook_silent=hook_is_silent(state, now),
        node=asker.node,
    )


def explain(
    state: ControllerState, asker: owner.Vouched, ask: owner.AskOwnExplanation, now: float
) -> owner.OwnExplanation:
    found, policy = find_own(state, asker, ask.id), _policy(state)
    row, forecast, next_reason = _described(state, policy, found, True, now)
    belief = found.belief if isinstance(found, Attempt) else None
    sources = sorted((s for s in forecast.sources if s.answered), key=lambda s: -s.weight)
    return owner.OwnExplanation(
        job=row,
        progress=belief.sentence() if belief else None,
        sources=tuple(each.source for each in sources),
        lacked_s=forecast.remaining_s() if row.state == "timeout" else None,
        next_reason=next_reason,
        decisions=tuple(map(own_decision, decisions_on(state, found.job)[-_MOST_DECISIONS:])),
        budgets=tuple(_budgets(state, found, now)),
        budget_window_s=float(state.config.budgets.window),
    )


def hook_is_silent(state: ControllerState, now: float) -> bool:
    age_s = state.queue.age_s(now)
    return age_s is None or age_s > state.config.hook_silent_s


def decisions_on(state: ControllerState, job: Job) -> Sequence[Decision]:
    made = jobs.own_decisions(job, journal_queries.by_raw_id(state.db, [job])[job.raw_id])
    return [decision for decision in made if decision.user == job.user]


def _policy(state: ControllerState) -> SitePolicy | None:
    make = state.site_policy
    return make(state.config, state.journal.paused, state.queue.status) if make else None


def _described(
    state: ControllerState,
    policy: SitePolicy | None,
    found: Attempt | ArchivedAttempt,
    newest: bool,
    now: float,
) -> tuple[owner.OwnJob, Forecast, str | None]:
    """Its row, its latest forecast, and the reason for its next action."""
    if not isinstance(found, Attempt):
        return bare_row(found.job, now, found.app), found.forecast or Forecast(), None
    if newest or not state.forecasts.log(found, preview=True).windows:
        state.forecasts.assess([found], preview=True)
    decisions = decisions_on(state, found.job) if found.job.state == "running" else ()
    record = jobs.record_of(state, found, now, decisions)
    job, forecast = record.job, record.forecast or Forecast()
    row = bare_row(job, now, record.app)
    if job.state not in ("running", "pending"):
        return row, forecast, None
    outdated, age_s = state.forecasts.is_outdated(found, preview=True), forecast.data_age_s or 0.0
    if age_s > state.config.hook.stale and not outdated:
        doubt = f"its newest readings are {format_duration(age_s)} old"
        forecast = Forecast(doubt=doubt, data_age_s=age_s)
        record = replace(record, forecast=forecast)
    listed, foreseen, missed, asked_s = jobs.row_of(record), None, None, []
    if job.state == "running":
        asked_s = [o.extra_s for o in state.journal.orders(job.raw_id) if o.action == "ask"]
        missed = overrun(forecast, job.elapsed_s, job.limit_s, job.signal_s)
        foreseen = policy and policy.next(listed, jobs.policy_inputs(record, decisions, outdated))
    row = replace(
        row,
        remaining_s=listed.remaining_s,
        remaining_low_s=listed.remaining_low_s,
        remaining_high_s=listed.remaining_high_s,
        p_finish=listed.p_finish,
        activity=forecast.activity,
        gpus=forecast.gpus,
        open_request_s=asked_s[-1] if asked_s else None,
        doubt=without_others(forecast.doubt) or None,
        warning=missed.sentence(state.config.scheduler) if missed else None,
        suggested_limit_s=missed.suggested_limit_s if missed else None,
    )
    if not foreseen:
        return row, forecast, None
    action, reason, _, observed = foreseen
    return replace(row, next_action=action, observed=observed), forecast, without_others(reason)


def _budgets(
    state: ControllerState, found: Attempt | ArchivedAttempt, now: float
) -> list[owner.BudgetLeft]:
    """Not the account's, which would tell of other users' jobs."""
    job, table, budgets = found.job, state.config.budgets, []
    payers: dict[Payer, str | None] = {"user": job.user, "array": job.array}
    for payer, name in payers.items():
        if not name:
            continue
        ask = usage_question(state.config, payer, (name,))
        used = cluster.usage(state, ask, now, state.attempts.of_user(job.user))
        spent = state.journal.drawn(payer, state.journal.dated(now) - table.window, [name])
        rules = Rules(state.config).for_job(job, found.app)
        core_s = 3600 * rules.budget(payer, used.amounts[name])
        gpu_s = 3600 * rules.gpu_budget(payer, used.gpu_s.get(name, 0.0))
        counted = state.config.gpu_rate(job)
        budgets.append(
            owner.BudgetLeft(
                payer=payer,
                name=name,
                budget_core_s=core_s,
                left_core_s=max(core_s - spent.amounts.get(name, 0.0), 0.0),
                budget_gpu_s=gpu_s if counted else None,
                left_gpu_s=max(gpu_s - spent.gpu_s.get(name, 0.0), 0.0) if counted else None,
            )
        )
    return budgets
