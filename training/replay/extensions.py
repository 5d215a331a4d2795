"""What a replay does with a job at its limit: a flat grace, or lastlap's policy and rules."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from lastlap.core.forecasts import LEVELS, Forecast
from lastlap.plugin.policy.context import CycleContext
from lastlap.plugin.policy.extend.grant import Grant, whole_units
from lastlap.plugin.policy.extend.near_limit import grant_for
from lastlap.plugin.scheduler import Snapshot
from lastlap.training.replay.budgets import ReplayBudgets
from lastlap.training.replay.easy import Easy
from lastlap.training.replay.workload import Task

#: The policy thinks in nodes, and a replay has one pool.
_POOL = ("pool",)


@dataclass
class Rescues:
    """What became of the jobs that reached their limit. Work is in core-seconds."""

    at_limit: int = 0
    at_limit_core_s: float = 0.0
    #: Those that needed no more than the cap.
    possible: int = 0
    rescued: int = 0
    #: The work up to the request that rescues kept, and the extra time that was given in vain.
    saved_core_s: float = 0.0
    wasted_core_s: float = 0.0
    #: The possible rescues that were missed, by the cause of the last refusal.
    blocked: Counter[str] = field(default_factory=Counter)


class NoGrace:
    """Kills each job at its limit, and keeps the count for the policies that do not."""

    def __init__(self, budgets: ReplayBudgets) -> None:
        self.rescues = Rescues()
        self._budgets = budgets
        self._causes: dict[Task, str] = {}

    def grant_s(self, task: Task, easy: Easy) -> float:
        return 0.0

    def ended(self, task: Task, ran_s: float) -> None:
        cause = self._causes.pop(task, None)
        if not task.overrun_s:
            return
        rescues = self.rescues
        rescues.at_limit += 1
        rescues.at_limit_core_s += task.cores * task.request_s
        possible = task.overrun_s <= self._cap_s(task)
        rescues.possible += possible
        if task.request_s < task.needs_s <= ran_s:
            rescues.rescued += 1
            rescues.saved_core_s += task.cores * task.request_s
        else:
            rescues.wasted_core_s += task.cores * max(ran_s - task.request_s, 0.0)
            if possible and cause:
                rescues.blocked[cause] += 1

    def _cap_s(self, task: Task) -> float:
        return self._budgets.rules.for_job(task.job).max_extension.of(task.request_s)


class FlatGrace(NoGrace):
    """Gives every job the whole cap, whoever waits: Slurm's `OverTimeLimit`."""

    def grant_s(self, task: Task, easy: Easy) -> float:
        return self._cap_s(task) if task.limit_s == task.request_s else 0.0


class ByHistory(NoGrace):
    """The hook's policy, on the only forecast that a log allows."""

    def grant_s(self, task: Task, easy: Easy) -> float:
        job = replace(task.running(easy.now), elapsed_s=task.limit_s, nodes=_POOL)
        planned = [
            replace(waiting.job, planned_start=start, planned_nodes=_POOL)
            for waiting, start in _planned_on(task, easy)
        ]
        budgets, unit_s = self._budgets, easy.scheduler_model.unit_s
        context = CycleContext(
            now=easy.now,
            config=budgets.config,
            rules=budgets.rules,
            snapshot=Snapshot(
                jobs=planned, partitions=budgets.partitions, unit_s=unit_s, plan_error_s=1.0
            ),
            forecasts={job.attempt: replace(self._forecast(task), data_age_s=0.0)},
        )
        context.budget_uses = {False: budgets.use_at(easy.now)}
        grant = grant_for(context, job, [job], observed=False)
        if grant.grant_s:
            budgets.draw(job, grant.grant_s, easy.now)
        else:
            self._causes[task] = _cause_of_refusal(grant, task.needs_s - task.limit_s, unit_s)
        return grant.grant_s

    def _forecast(self, task: Task) -> Forecast:
        return task.forecast_at(task.limit_s)


class ByOracle(ByHistory):
    """The same policy and rules on a perfect forecast: the most that counters could add."""

    def _forecast(self, task: Task) -> Forecast:
        return Forecast(quantiles_s=(task.needs_s - task.limit_s,) * len(LEVELS))


def _planned_on(task: Task, easy: Easy) -> Iterator[tuple[Task, float]]:
    """The waiting jobs that count on the cores of a job which is due to end now."""
    if not easy.queue:
        return
    start, spare = easy.shadow()
    if task.cores > spare:
        yield easy.queue[0], start
    if easy.scheduler_model.plans_deep:
        for waiting in easy.queue:
            passes = waiting.plan_s <= start - easy.now or waiting.cores <= spare
            if passes and easy.free < waiting.cores <= easy.free + task.cores:
                yield waiting, easy.now
                return


def _cause_of_refusal(grant: Grant, needed_s: float, unit_s: float) -> str:
    """The tightest rule, if it left less than the job needed; otherwise the forecast."""
    if not grant.bounds:
        return grant.cause
    tightest = min(grant.bounds, key=lambda bound: bound.room_s)
    return tightest.cause if whole_units(tightest.room_s, unit_s) < needed_s else "forecast"


EXTENDERS: dict[str, type[NoGrace]] = {
    "none": NoGrace,
    "flat": FlatGrace,
    "lastlap": ByHistory,
    "oracle": ByOracle,
}
