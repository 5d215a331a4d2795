"""Spends a budget on whole rescues, and a short one on those that save the most."""

import math
from collections import Counter
from collections.abc import Sequence

from lastlap.core.durations import format_duration
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.core.wire.hook import Payer
from lastlap.plugin.policy.budgets import gpu_cost_s, payers
from lastlap.plugin.policy.context import CycleContext
from lastlap.plugin.policy.extend import offer
from lastlap.plugin.policy.extend.cost_benefit import rescued_share
from lastlap.plugin.policy.extend.grant import Grant, covering_units, whole_units

#: Of the outcomes in which a job is rescued, the share that its reserve covers, and the share
#: that the budgets must be able to cover for it to get anything.
_RESERVED, _AFFORDED = 0.8, 0.5


def need_s(forecast: Forecast, left_s: float, room_s: float, share: float) -> float:
    """The extra time that is enough in this share of the outcomes that `room_s` would rescue."""
    low, high = forecast.chance_within(left_s), forecast.chance_within(left_s + room_s)
    if low is None or high is None or high <= low:
        return 0.0
    return min(max(forecast.horizon_s(low + share * (high - low)) - left_s, 0.0), room_s)


def whole(context: CycleContext, job: Job, grant: Grant) -> Grant:
    """Reserves the job's expected need, or refuses a first step that the budgets cannot follow."""
    if (grant.action, grant.cause) != ("extend", "forecast"):
        return grant
    forecast, unit_s = context.forecast(job), context.snapshot.unit_s
    left_s = offer.left_s(context, job)
    allowed_s = whole_units(min(b.room_s for b in grant.bounds if b.cause != "budget"), unit_s)
    tightest = min(grant.bounds, key=lambda bound: bound.room_s)
    room_s = whole_units(tightest.room_s, unit_s)
    least_s = need_s(forecast, left_s, allowed_s, _AFFORDED)
    if room_s < least_s and not context.record(job).in_effect("extend"):
        reason = f"It would need about {format_duration(least_s)} extra, and {tightest.why}."
        return Grant("refuse", 0.0, "budget", reason, grant.chance, grant.bounds)
    reserve_s = covering_units(need_s(forecast, left_s, allowed_s, _RESERVED), unit_s)
    return grant._replace(reserve_s=min(reserve_s, room_s))


def best_first(context: CycleContext, jobs: Sequence[Job]) -> list[Job]:
    """The jobs in their order, but those that compete for a budget by work saved for its cost."""
    costs = {job.raw_id: _cost(context, job) for job in jobs}
    wanting = [job for job in jobs if costs[job.raw_id][0]]
    wanted: Counter[tuple[Payer, str]] = Counter()
    wanted_gpu_s: Counter[tuple[Payer, str]] = Counter()
    for job in wanting:
        core_s = costs[job.raw_id][0]
        wanted.update(dict.fromkeys(payers(job), core_s))
        wanted_gpu_s.update(dict.fromkeys(payers(job), gpu_cost_s(context.config, job, core_s)))

    def competes(job: Job) -> bool:
        use, rules = context.budget_uses[context.observed(job, "extend")], context.rules_for(job)
        return any(
            wanted[payer] > use.left_core_s(*payer, rules)
            or (job.gpus and wanted_gpu_s[payer] > use.left_gpu_s(*payer, rules))
            for payer in payers(job)
        )

    rivals = list(filter(competes, wanting))
    ranked = iter(sorted(rivals, key=lambda job: -costs[job.raw_id][1]))
    places = {job.raw_id for job in rivals}
    return [next(ranked) if job.raw_id in places else job for job in jobs]


def _cost(context: CycleContext, job: Job) -> tuple[float, float]:
    """What its rescue would still draw, and the work that each core-second of that would save."""
    forecast, left_s = context.forecast(job), offer.left_s(context, job)
    if not forecast.quantiles_s or math.isinf(left_s):
        return 0.0, 0.0
    room_s = max(context.cap(job).room_s, 0.0)
    unpaid_s = need_s(forecast, left_s, room_s, _RESERVED) - context.record(job).reserved_s
    if unpaid_s <= 0:
        return 0.0, 0.0
    rescued = rescued_share(forecast, left_s, room_s)
    return unpaid_s * context.rate(job), rescued * forecast.at_risk_s(job.limit_s or 0.0) / unpaid_s
