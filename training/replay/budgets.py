"""The site's rules and rolling budgets, as one replay draws on them."""

from collections import deque
from collections.abc import Iterable

from lastlap.core.config import Config
from lastlap.core.jobs import Job
from lastlap.core.rules import Rules
from lastlap.plugin.policy.budgets import BudgetUse
from lastlap.plugin.scheduler import Partition


class ReplayBudgets:
    """A partition's maximum walltime is taken to be the longest that one of `jobs` asked for."""

    def __init__(self, config: Config, jobs: Iterable[Job]) -> None:
        self.config = config
        self.rules = Rules(config)
        longest: dict[str, float] = {}
        for job in jobs:
            name = job.partition.partition(",")[0]
            longest[name] = max(longest.get(name, 0.0), job.requested_s or 0.0)
        self.partitions = {name: Partition(max_s=max_s) for name, max_s in longest.items()}
        self._use = BudgetUse(config.budgets, {})
        self._draws: deque[tuple[float, Job, float]] = deque()

    def use_at(self, now: float) -> BudgetUse:
        """What has been drawn within the window that ends now."""
        while self._draws and self._draws[0][0] < now - self.config.budgets.window:
            _, payer, core_s = self._draws.popleft()
            self._use.draw(payer, -core_s)
        return self._use

    def draw(self, job: Job, for_s: float, now: float) -> None:
        self._use.draw(job, for_s * job.cores)
        self._draws.append((now, job, for_s * job.cores))
