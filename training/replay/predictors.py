"""The runtimes that a replayed scheduler plans with: lastlap's own, and three to compare with."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from lastlap.core.jobs import Job
from lastlap.forecast.sources.history import History, Runtimes
from lastlap.plugin.policy.backfill.estimate import (
    BackfillSettings,
    estimate,
    excluded,
    revise,
    starving,
)
from lastlap.plugin.policy.backfill.lift import LIFT_LEVEL
from lastlap.training.replay.budgets import ReplayBudgets
from lastlap.training.replay.workload import Task


def _halve_the_rest(task: Task) -> float:
    return task.plan_s + max(60.0, (task.limit_s - task.plan_s) / 2)


def _add_the_first(task: Task) -> float:
    return task.plan_s + task.first_plan_s


@dataclass(frozen=True)
class SchedulerModel:
    """What a scheduler lets us do with an estimate."""

    #: How it uses forecasts, for the list of assumptions.
    says: str
    unit_s: float = 1.0
    #: A new job has no estimate until the hook's next cycle; zero is at once.
    cycle_s: float = 0.0
    #: The scheduler's own answer to an outlived estimate, where we cannot give ours.
    correction: Callable[[Task], float] | None = None
    #: It takes no estimates. We lift a job into a gap, and it is planned with its whole limit.
    lifts: bool = False
    #: Whether it plans for the jobs behind the first that waits, too.
    plans_deep: bool = False


SCHEDULER_MODELS = {
    "ideal": SchedulerModel("an ideal scheduler, which takes and revises any estimate at once"),
    "slurm": SchedulerModel(
        "Slurm with estimates as TimeMin", 60.0, 15.0, _halve_the_rest, plans_deep=True
    ),
    "slurm-lift": SchedulerModel(
        "Slurm, with jobs lifted into gaps", 60.0, 15.0, lifts=True, plans_deep=True
    ),
    "pbs": SchedulerModel("PBS with estimates as soft_walltime", 1.0, 15.0),
    "pbs-unrevised": SchedulerModel(
        "PBS, left to correct soft_walltime", 1.0, 15.0, _add_the_first
    ),
}


class Predictor:
    """Plans with the request, as a scheduler does by itself."""

    #: Whether its estimates have to pass through the hook.
    foreign = False

    def __init__(self, scheduler_model: SchedulerModel, budgets: ReplayBudgets) -> None:
        self.scheduler_model = scheduler_model
        #: How many waiting jobs the hook looks at.
        self.depth = budgets.config.backfill.depth
        self._budgets = budgets
        settings = BackfillSettings(guard_wait_s=budgets.config.backfill.guard)
        self._settings = (
            replace(settings, level=LIFT_LEVEL)
            if scheduler_model.lifts
            else replace(settings, unit_s=scheduler_model.unit_s)
        )

    def submitted(self, task: Task) -> None:
        """Makes the first estimate."""
        task.predicted_s = self._fitted(task, self._first_s(task) * task.noise)

    def waiting_s(self, task: Task) -> float:
        """The estimate that a waiting job should have now."""
        return task.predicted_s

    def outlived_s(self, task: Task, now: float) -> float:
        """The next estimate for a job that has just outlived one."""
        correction = self.scheduler_model.correction if self.foreign else None
        task.revisions += 1
        return self._fitted(task, correction(task) if correction else self._next_s(task, now))

    def guard(self, queue: Sequence[Task], now: float) -> bool:
        """Looks at the queue; true if `waiting_s` may have changed for the jobs in it."""
        return False

    def ended(self, job: Job) -> None:
        """Learns from a job that has just ended."""

    def _first_s(self, task: Task) -> float:
        return task.request_s

    def _next_s(self, task: Task, now: float) -> float:
        return task.limit_s

    def _fitted(self, task: Task, runtime_s: float) -> float:
        unit_s = self._settings.unit_s
        return min(task.limit_s, max(1, math.ceil(runtime_s / unit_s)) * unit_s)


class Oracle(Predictor):
    """Knows each runtime."""

    foreign = True

    def _first_s(self, task: Task) -> float:
        return task.needs_s

    def _next_s(self, task: Task, now: float) -> float:
        return task.needs_s


class LastTwo(Predictor):
    """The mean of the user's last two runtimes, corrected by a ladder of steps (EASY++)."""

    foreign = True
    _LADDER_S = tuple(60 * m for m in (1, 5, 15, 30, 60, 120, 300, 600, 1200, 3000, 6000))

    def __init__(self, scheduler_model: SchedulerModel, budgets: ReplayBudgets) -> None:
        super().__init__(scheduler_model, budgets)
        self._last: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=2))

    def ended(self, job: Job) -> None:
        self._last[job.user].append(job.elapsed_s)

    def _first_s(self, task: Task) -> float:
        last = self._last[task.job.user]
        return sum(last) // 2 if len(last) == 2 else task.request_s

    def _next_s(self, task: Task, now: float) -> float:
        if task.revisions > len(self._LADDER_S):
            return task.limit_s
        return task.first_plan_s + self._LADDER_S[task.revisions - 1]


class Lastlap(Predictor):
    """The backfill policy, on the forecasts that `Hindsight` gave each job."""

    foreign = True
    _starved: Job | None = None

    def waiting_s(self, task: Task) -> float:
        if self._starved is None:
            return task.predicted_s
        proposal = estimate(task.job, task.forecast, self._settings, self._starved)
        return proposal.runtime_s or task.limit_s

    def guard(self, queue: Sequence[Task], now: float) -> bool:
        # The queue is in order of arrival, but for the urgent jobs at its front.
        oldest = queue[0]
        if oldest.urgent:
            oldest = next((task for task in queue if not task.urgent), oldest)
        if self._starved is None and now - oldest.submit <= self._settings.guard_wait_s:
            return False  # Nearly every pass ends here, which spares the policy a call.
        before, self._starved = self._starved, starving((oldest.job,), now, self._settings)
        return (before is None) != (self._starved is None)

    def _first_s(self, task: Task) -> float:
        rules = self._budgets.rules.for_job(task.job)
        # A program that stops by its own clock could read an estimate, but not a lift.
        # A program can read an estimate, but not a lift.
        if rules.backfill == "off" if self.scheduler_model.lifts else excluded(task.job, rules):
            return task.limit_s
        task.forecast = task.forecast_at(0.0)
        return estimate(task.job, task.forecast, self._settings).runtime_s or task.limit_s

    def _next_s(self, task: Task, now: float) -> float:
        job = task.running(now)
        # The lead only absorbs rounding in the job's age.
        revised = revise(job, task.forecast_at(job.elapsed_s), self._settings, lead_s=1.0)
        return (revised.runtime_s if revised else None) or task.limit_s


class Hindsight:
    """The history source, fed with jobs as they end in the replay, and never sooner."""

    def __init__(self) -> None:
        self._history = History()

    def submitted(self, task: Task) -> None:
        answer = self._history.distribution(task.job)
        task.runtimes = answer if isinstance(answer, Runtimes) else None

    def ended(self, job: Job) -> None:
        self._history.observe(job)


PREDICTORS: dict[str, type[Predictor]] = {
    "requested": Predictor,
    "last2": LastTwo,
    "lastlap": Lastlap,
    "oracle": Oracle,
}
