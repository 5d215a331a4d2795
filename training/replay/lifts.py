"""How a replay backfills where the scheduler takes no estimates: by lifting a job into a hole."""

import math
from bisect import bisect_left

from lastlap.plugin.policy.backfill.estimate import HOLE_LEVEL
from lastlap.training.replay.budgets import ReplayBudgets
from lastlap.training.replay.easy import Easy
from lastlap.training.replay.predictors import Predictor
from lastlap.training.replay.workload import Task


class ShortestThatFits:
    """The hook's choice, on one pool of cores."""

    def __init__(self, predictor: Predictor, site: ReplayBudgets) -> None:
        self._predictor = predictor
        self._site = site

    def lift(self, front: list[Task], easy: Easy) -> Task | None:
        fitting = [task for task in front if task.cores <= easy.free]
        if not fitting:
            return None
        shadow, _ = easy.shadow()
        gap_s = shadow - easy.now
        hopefuls = [task for task in fitting if task.hope_s <= gap_s < task.limit_s]
        hole_s = _hole_s(shadow, easy) if hopefuls else 0.0
        for task in sorted(hopefuls, key=lambda task: task.hope_s):
            runtime_s = self._predictor.waiting_s(task)
            if runtime_s > hole_s:
                break
            if all(each.room_s >= runtime_s for each in self._site.budgets(task.job, easy.now)):
                self._site.draw(task.job, runtime_s, easy.now)
                return task
        return None


def _hole_s(shadow: float, easy: Easy) -> float:
    """How long the idle cores should stay so, by the forecasts of the jobs in the way."""
    hole_s = 0.0
    for end, _, task in reversed(easy.plan[: bisect_left(easy.plan, (shadow, math.inf))]):
        if end - easy.now <= hole_s:
            break
        age_s = easy.now - task.start
        total_s = task.runtimes.quantile(HOLE_LEVEL, age_s) if task.runtimes else math.inf
        hole_s = max(hole_s, min(total_s - age_s, end - easy.now))
    return hole_s
