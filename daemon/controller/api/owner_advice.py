"""Answers an owner's `advise`, `notices` and `epilog`."""

from itertools import islice

from lastlap.core.durations import format_duration
from lastlap.core.errors import LastlapError
from lastlap.core.escaping import plain_name
from lastlap.core.forecasts import Forecast
from lastlap.core.notices import Occasion, stopped_wording
from lastlap.core.wire import owner
from lastlap.daemon.controller.api.owner_access import find_own
from lastlap.daemon.controller.jobs.attempts import Attempt
from lastlap.daemon.controller.state import ControllerState

_MOST_ADVICE = 50


def advise(
    state: ControllerState, asker: owner.Vouched, ask: owner.AskAdvice, now: float
) -> owner.OwnAdvice:
    _require_login(asker)
    if not state.history.is_current:
        return owner.OwnAdvice(ready=False)
    rows = tuple(
        owner.LimitAdvice(
            name=each.name,
            app=state.archive.app_of(each.last_attempt) or None,
            cores=each.cores,
            runs=each.runs,
            cut_short=each.cut_short,
            typical_s=each.typical_s,
            requested_s=each.requested_s,
            suggested_limit_s=each.suggested_limit_s,
        )
        for each in islice(state.history.advisor.for_user(asker.user), _MOST_ADVICE)
    )
    return owner.OwnAdvice(advice=rows, scheduler=state.config.scheduler)


def choose_notices(
    state: ControllerState, asker: owner.Vouched, ask: owner.ChooseNotices, now: float
) -> owner.NoticeChoice:
    _require_login(asker)
    store = state.notices.store
    if ask.wanted is not None and ask.wanted == store.has_opted_out(asker.user):
        store.set_opted_out(asker.user, not ask.wanted)
        state.db.commit()
    return owner.NoticeChoice(not store.has_opted_out(asker.user))


def epilog(
    state: ControllerState, asker: owner.Vouched, ask: owner.AskEpilog, now: float
) -> owner.Epilog:
    """The hook has seldom seen the job end yet, so only its time shows that it ran out."""
    found = find_own(state, asker, ask.id)
    if isinstance(found, Attempt):
        state.forecasts.assess([found], preview=True)
        job, belief = found.job_at(now), found.belief
        forecast = state.forecasts.forecast(found, now, preview=True)
    else:
        job, belief, forecast = found.job, None, found.forecast or Forecast()
    if not job.limit_s or job.quiet or state.notices.store.has_opted_out(job.user):
        return owner.Epilog(())
    ran, limit = format_duration(job.elapsed_s), format_duration(job.limit_s)
    first = f"Job {job.id} ({plain_name(job.name)}) ran for {ran}, with a limit of {limit}"
    if job.requested_s and job.requested_s < job.limit_s:
        first += f", raised from {format_duration(job.requested_s)}"
    if job.state == "timeout" or (job.state != "completed" and job.elapsed_s >= job.limit_s):
        end = Occasion(job=job, scheduler=state.config.scheduler, forecast=forecast, belief=belief)
        second = stopped_wording(end, "It reached its limit").text
    else:
        used = job.elapsed_s / (job.requested_s or job.limit_s)
        second = f"That is {used:.0%} of what you asked for. `lastlap advise` suggests limits."
    return owner.Epilog((f"{first}.", second))


def _require_login(asker: owner.Vouched) -> None:
    if asker.node is not None:
        raise LastlapError("a compute node answers only for the jobs on it; use a login host")
