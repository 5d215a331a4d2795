"""Counts what becomes of the jobs that reach their limit, with no extension or a flat grace."""

from collections import Counter
from dataclasses import dataclass, field

from lastlap.training.replay.budgets import ReplayBudgets
from lastlap.training.replay.easy import Easy
from lastlap.training.replay.workload import Task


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
    #: The work at the limit, saved and wasted, in GPU-seconds.
    at_limit_gpu_s: float = 0.0
    saved_gpu_s: float = 0.0
    wasted_gpu_s: float = 0.0
    #: The possible rescues that were missed, by the cause of the last refusal.
    blocked: Counter[str] = field(default_factory=Counter)
    #: The part of the first two, and of the work saved, that belongs to chains.
    chained: int = 0
    chained_core_s: float = 0.0
    chained_saved_core_s: float = 0.0
    #: The attempts that got time early, and those of them that would have finished without it.
    early: int = 0
    needless: int = 0


class NoGrace:
    """Kills each job at its limit, and keeps the count for the policies that do not."""

    def __init__(self, budgets: ReplayBudgets) -> None:
        self.rescues = Rescues()
        self._budgets = budgets
        self._causes: dict[Task, str] = {}

    def grant_s(self, task: Task, easy: Easy) -> float:
        return 0.0

    def started(self, task: Task, easy: Easy) -> None:
        self._budgets.started(task)

    def replanned(self, easy: Easy) -> None:
        pass

    def look(self, tasks: list[Task], easy: Easy) -> None:
        pass

    def stopped(self, task: Task, now: float) -> None:
        self._budgets.stopped(task, now)

    def ended(self, task: Task, ran_s: float) -> None:
        cause = self._causes.pop(task, None)
        if not task.overrun_s:
            return
        rescues, work_core_s = self.rescues, task.cores * task.request_s
        rescues.at_limit += 1
        rescues.at_limit_core_s += work_core_s
        rescues.at_limit_gpu_s += task.job.gpus * task.request_s
        rescues.chained += task.chained
        rescues.chained_core_s += task.chained * work_core_s
        possible = task.overrun_s <= self._cap_s(task, counted=True)
        rescues.possible += possible
        if task.request_s < task.needs_s <= ran_s:
            rescues.rescued += 1
            rescues.saved_core_s += work_core_s
            rescues.saved_gpu_s += task.job.gpus * task.request_s
            rescues.chained_saved_core_s += task.chained * work_core_s
        else:
            extra_s = max(ran_s - task.request_s, 0.0)
            rescues.wasted_core_s += task.cores * extra_s
            rescues.wasted_gpu_s += task.job.gpus * extra_s
            if possible and cause:
                rescues.blocked[cause] += 1

    def _cap_s(self, task: Task, *, counted: bool) -> float:
        return self._budgets.rules.for_job(task.job).cap_s(task.request_s, counted)


class FlatGrace(NoGrace):
    """Gives every job the whole cap, whoever waits: Slurm's `OverTimeLimit`."""

    def grant_s(self, task: Task, easy: Easy) -> float:
        return self._cap_s(task, counted=False) if task.limit_s == task.request_s else 0.0
