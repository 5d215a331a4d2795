"""How a replay backfills where the scheduler takes no estimates: by lifting a job into a gap."""

import math
from bisect import bisect_left

from lastlap.plugin.policy.backfill.lift import GAP_LEVEL, Fit, job_to_lift
from lastlap.training.replay.budgets import ReplayBudgets
from lastlap.training.replay.easy import Easy
from lastlap.training.replay.predictors import Predictor
from lastlap.training.replay.workload import Task


class ShortestThatFits:
    """The hook's choice, on one pool of cores."""

    def __init__(self, predictor: Predictor, budgets: ReplayBudgets) -> None:
        self._predictor = predictor
        self._budgets = budgets

    def lift(self, front: list[Task], easy: Easy) -> Task | None:
        fitting = [task for task in front if task.cores <= easy.free]
        if not fitting:
            return None
        shadow, _ = easy.shadow()
        planned_s = shadow - easy.now
        short = [task for task in fitting if task.predicted_s <= planned_s < task.limit_s]
        if not short:
            return None
        gap_s, budgets = _gap_s(shadow, easy), self._budgets
        use = budgets.use_at(easy.now, (task.job for task in short))
        fit = job_to_lift(
            (Fit(task.job, self._predictor.waiting_s(task), gap_s) for task in short),
            lambda job, for_s: use.affords(job, budgets.rules.for_job(job), for_s),
        )
        if fit is None:
            return None
        budgets.draw(fit.job, fit.runtime_s * budgets.rate(fit.job), easy.now)
        return next(task for task in short if task.job is fit.job)


def _gap_s(shadow: float, easy: Easy) -> float:
    """How long the idle cores should stay so, by the forecasts of the jobs in the way."""
    gap_s = 0.0
    for end, _, task in reversed(easy.plan[: bisect_left(easy.plan, (shadow, math.inf))]):
        if end - easy.now <= gap_s:
            break
        age_s = easy.now - task.start
        total_s = task.runtimes.quantile(GAP_LEVEL, age_s) if task.runtimes else math.inf
        gap_s = max(gap_s, min(total_s - age_s, end - easy.now))
    return gap_s
