"""Has the hook's own policy extend the jobs of a replay, on one of three kinds of forecast."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from lastlap.core.decisions import Decision
from lastlap.core.forecasts import LEVELS, Forecast
from lastlap.core.jobs import Job
from lastlap.plugin.policy.context import CycleContext, IntentGroup
from lastlap.plugin.policy.extend import early, funding, near_limit, offer
from lastlap.plugin.policy.extend.grant import Grant, whole_units
from lastlap.plugin.policy.job_record import job_record
from lastlap.plugin.scheduler import Snapshot
from lastlap.training.replay.budgets import Draw, ReplayBudgets
from lastlap.training.replay.easy import Easy
from lastlap.training.replay.extensions import NoGrace
from lastlap.training.replay.forecast_errors import forecast_with, shipped_errors
from lastlap.training.replay.workload import Task

#: A job's forecast is renewed each time that it has run this share of its request.
_LOOK_EVERY = 0.05


@dataclass
class _Journal:
    """The changes to one attempt's limit, and what they drew from the budgets."""

    decisions: list[Decision] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)


class ByHistory(NoGrace):
    """On the only forecast that a log allows. That says nothing until a job is at its limit."""

    def __init__(self, budgets: ReplayBudgets) -> None:
        super().__init__(budgets)
        self._journals: dict[Task, _Journal] = {}
        self._next_looks: dict[Task, float] = {}
        #: The jobs that should get time early but have not, with the planned start in their way.
        self._waiting: dict[Task, float] = {}

    def grant_s(self, task: Task, easy: Easy) -> float:
        return self._near_limit(task, easy, task.limit_s) - task.limit_s

    def started(self, task: Task, easy: Easy) -> None:
        super().started(task, easy)
        settings = self._budgets.config.extend
        if settings.early and self._watches(task):
            self._look_again(task, easy, max(settings.early_from.of(task.request_s), 1.0))

    def replanned(self, easy: Easy) -> None:
        for task, start in list(self._waiting.items()):
            if _planned_start(task, easy) > start:
                del self._waiting[task]
                easy.look_at(task, easy.now)

    def look(self, tasks: list[Task], easy: Easy) -> None:
        """One cycle of the hook, for these jobs alone."""
        context = self._context(tasks, easy)
        task_of = {str(task.serial): task for task in tasks}
        near = {job.raw_id for job in context.running if near_limit.within_lead(context, job)}
        far = {job.raw_id for job in early.candidates(context)} - near
        wanting = {each for each in far if early.will_overrun(context, context.by_raw_id[each])}
        asking = [job for job in context.running if job.raw_id in near or job.raw_id in wanting]
        if len(asking) > 1:
            self._add_budgets(context)
            asking = funding.best_first(context, asking)
        holding = [job for job in context.running if job.raw_id in far - wanting]
        for task in tasks:
            self._waiting.pop(task, None)
        for job in asking + [job for job in holding if job.raw_id in context.records]:
            task = task_of[job.raw_id]
            if job.raw_id in near:
                limit_s = self._near_limit(task, easy, job.elapsed_s)
            else:
                limit_s = self._early(task, easy)
            if limit_s != task.limit_s:
                easy.set_limit(task, limit_s)
            elif job.raw_id in wanting:
                self._waiting[task] = _planned_start(task, easy)
        for task in tasks:
            if easy.now >= self._next_looks[task]:
                self._look_again(task, easy, easy.now - task.start + self._look_every_s(task))

    def stopped(self, task: Task, now: float) -> None:
        super().stopped(task, now)
        self._next_looks.pop(task, None)
        self._waiting.pop(task, None)
        if journal := self._journals.pop(task, None):
            extra_s = max(now - task.start - task.request_s, 0.0)
            self._budgets.lower(journal.draws, extra_s * self._budgets.rate(task.job))
            if any(decision.early for decision in journal.decisions):
                self.rescues.early += 1
                self.rescues.needless += not task.overrun_s

    def _watches(self, task: Task) -> bool:
        """Whether its forecast could ever speak for time before its limit."""
        return False

    def _forecast(self, task: Task, age_s: float) -> Forecast:
        return task.forecast_at(age_s)

    def _look_every_s(self, task: Task) -> float:
        return max(_LOOK_EVERY * task.request_s, self._budgets.config.hook.cycle)

    def _look_again(self, task: Task, easy: Easy, age_s: float) -> None:
        """At `age_s` or when its lead begins. Looks that could change nothing are left out."""
        config = self._budgets.config
        # A second inside the lead, so that rounding cannot leave the job outside it.
        near_s = task.limit_s - near_limit.walltime_lead_s(config, task.request_s) + 1
        if task not in self._journals:
            while age_s < min(near_s, task.needs_s) and not self._wants_time(task, age_s):
                age_s += self._look_every_s(task)
        if easy.now < task.start + near_s:
            age_s = min(age_s, near_s)
        self._next_looks[task] = task.start + age_s
        if age_s < task.needs_s:
            easy.look_at(task, task.start + age_s)

    def _wants_time(self, task: Task, age_s: float) -> bool:
        forecast = self._forecast(task, age_s)
        cap_s = self._cap_s(task, counted=forecast.well_founded)
        confidence = self._budgets.config.extend.early_confidence
        return early.can_be_saved(forecast, task.limit_s - age_s, cap_s, confidence)

    def _early(self, task: Task, easy: Easy) -> float:
        context, job = self._deciding(task, easy, easy.now - task.start)
        return self._apply(task, early.decide_on(context, job))

    def _near_limit(self, task: Task, easy: Easy, age_s: float) -> float:
        context, job = self._deciding(task, easy, age_s)
        grant = near_limit.grant_for(context, job, [job], observed=False)
        if not grant.grant_s:
            needed_s = task.needs_s - task.limit_s
            self._causes[task] = _cause_of_refusal(grant, needed_s, context.snapshot.unit_s)
            return task.limit_s
        return self._apply(task, offer.intents(context, grant, [job], observed=False))

    def _apply(self, task: Task, group: IntentGroup) -> float:
        """Journals the change, if there is one, and returns the job's limit."""
        if not group:
            return task.limit_s
        decision = replace(group[0].decision, pending=False, applied=True)
        limit_s = decision.after_s or 0.0
        journal = self._journals.setdefault(task, _Journal())
        journal.decisions.append(decision)
        if decision.action == "return":
            self._budgets.lower(journal.draws, (limit_s - task.request_s) * decision.rate)
        else:
            journal.draws.append(self._budgets.draw(task.job, decision.core_s, decision.time))
        return limit_s

    def _deciding(self, task: Task, easy: Easy, age_s: float) -> tuple[CycleContext, Job]:
        """All that bears on one job, after every change that has been made so far."""
        context = self._context([task], easy, age_s)
        self._add_budgets(context)
        return context, context.running[0]

    def _add_budgets(self, context: CycleContext) -> None:
        budgets, jobs = self._budgets, context.running
        context.budget_uses = {False: budgets.use_at(context.now, jobs)}
        arrays = {job.array for job in jobs if job.array}
        context.array_sizes = Counter({a: len(budgets.running["array", a]) for a in arrays})

    def _context(
        self, tasks: Sequence[Task], easy: Easy, deciding_at_s: float | None = None
    ) -> CycleContext:
        """Each running job is shown on one node of its own, named after its attempt."""
        jobs, records, forecasts = [], {}, {}
        for task in tasks:
            name = str(task.serial)
            age_s = easy.now - task.start if deciding_at_s is None else deciding_at_s
            job = replace(task.running(easy.now), raw_id=name, elapsed_s=age_s, nodes=(name,))
            jobs.append(job)
            forecast = self._forecast(task, age_s)
            forecasts[job.attempt] = replace(forecast, data_age_s=0.0, chained=task.chained)
            if journal := self._journals.get(task):
                records[name] = job_record(job, None, journal.decisions)
            if deciding_at_s is not None:
                jobs += [
                    replace(waiting.job, raw_id="", planned_start=start, planned_nodes=job.nodes)
                    for waiting, start in easy.planned_on(task)
                ]
        budgets, unit_s = self._budgets, easy.scheduler_model.unit_s
        return CycleContext(
            now=easy.now,
            config=budgets.config,
            rules=budgets.rules,
            snapshot=Snapshot(
                jobs=jobs, partitions=budgets.partitions, unit_s=unit_s, plan_error_s=1.0
            ),
            records=records,
            forecasts=forecasts,
        )


class ByForecast(ByHistory):
    """On forecasts that err and abstain as those of the rescue benchmark did."""

    def _watches(self, task: Task) -> bool:
        return True

    def _forecast(self, task: Task, age_s: float) -> Forecast:
        return forecast_with(shipped_errors().drawn(task.lot), task.needs_s, age_s)


class ByOracle(ByHistory):
    """On a perfect forecast: the most that counters could add."""

    def _watches(self, task: Task) -> bool:
        return task.overrun_s > 0

    def _forecast(self, task: Task, age_s: float) -> Forecast:
        return Forecast(quantiles_s=(task.needs_s - age_s,) * len(LEVELS), counted=True)


def _planned_start(task: Task, easy: Easy) -> float:
    return min((start for _, start in easy.planned_on(task)), default=math.inf)


def _cause_of_refusal(grant: Grant, needed_s: float, unit_s: float) -> str:
    """The tightest rule, if it left less than the job needed; otherwise the forecast."""
    if not grant.bounds:
        return grant.cause
    tightest = min(grant.bounds, key=lambda bound: bound.room_s)
    return tightest.cause if whole_units(tightest.room_s, unit_s) < needed_s else "forecast"
