"""Whom a replay requeues for an urgent job: the youngest, or those that lastlap's policy names."""

from lastlap.plugin.policy.preempt.victims import Candidate, choose
from lastlap.training.replay.easy import Easy
from lastlap.training.replay.workload import Task


class YoungestFirst:
    """What PBS does, and Slurm with `preempt_youngest_first`."""

    def __init__(self, max_wait_s: float, gpu_weight: float = 0.0) -> None:
        self._max_wait_s = max_wait_s
        self._gpu_weight = gpu_weight

    def victims(self, urgent: Task, easy: Easy) -> tuple[list[Task], float | None]:
        need = urgent.cores - easy.free
        running = [task for _, _, task in easy.plan if not task.urgent]
        if sum(task.cores for task in running) < need:
            return [], None
        return self._among(running, need, urgent, easy.now)

    def _among(
        self, running: list[Task], need: int, urgent: Task, now: float
    ) -> tuple[list[Task], float | None]:
        victims = []
        for task in sorted(running, key=lambda task: -task.serial):
            if need > 0:
                victims.append(task)
                need -= task.cores
        # Both schedulers spare a job whose cores turn out not to be needed.
        for task in reversed(victims[:-1]):
            if task.cores <= -need:
                victims.remove(task)
                need += task.cores
        return victims, None


class LeastLoss(YoungestFirst):
    """The preemption policy, on forecasts from history."""

    def _among(
        self, running: list[Task], need: int, urgent: Task, now: float
    ) -> tuple[list[Task], float | None]:
        candidates = [
            Candidate(
                task.running(now), task.forecast_at(now - task.start), task.cores, self._gpu_weight
            )
            for task in running
        ]
        deadline = urgent.submit + self._max_wait_s
        patience_s = self._max_wait_s - (now - urgent.submit) if now < deadline else 0.0
        choice = choose(candidates, need, patience_s)
        if choice.awaited:
            return [], deadline
        chosen = set(map(id, choice.victims))
        pairs = zip(running, candidates, strict=True)
        return [task for task, candidate in pairs if id(candidate.job) in chosen], None


PREEMPTORS: dict[str, type[YoungestFirst]] = {"youngest": YoungestFirst, "lastlap": LeastLoss}
