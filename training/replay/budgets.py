"""The site's rules and rolling budgets in one replay, with the sums that a controller keeps."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

from lastlap.core.config import Config
from lastlap.core.jobs import Job
from lastlap.core.rules import Rules
from lastlap.core.wire.hook import Payer
from lastlap.plugin.policy.budgets import BudgetUse, gpu_cost_s, payers
from lastlap.plugin.scheduler import Partition
from lastlap.training.replay.workload import Task


@dataclass
class Draw:
    """Core-seconds that count for a job's payers until the window has passed."""

    time: float
    job: Job
    core_s: float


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
        #: The running jobs, by payer and name.
        self.running: defaultdict[tuple[Payer, str], dict[Task, None]] = defaultdict(dict)
        self._use = BudgetUse(config, {})
        self._draws: deque[Draw] = deque()
        self._runs: deque[Draw] = deque()
        self._ran: defaultdict[tuple[Payer, str], float] = defaultdict(float)
        self._ran_gpu_s: defaultdict[tuple[Payer, str], float] = defaultdict(float)

    def use_at(self, now: float, jobs: Iterable[Job]) -> BudgetUse:
        """What has been drawn within the window that ends now, and what their payers have run."""
        window_s = self.config.budgets.window
        while self._draws and self._draws[0].time < now - window_s:
            self.lower([self._draws.popleft()], 0.0)
        while self._runs and self._runs[0].time < now - window_s:
            run = self._runs.popleft()
            self._count(run.job, -run.core_s)
        for payer in {payer for job in jobs for payer in payers(job)}:
            core_s, gpu_s = self._ran[payer], self._ran_gpu_s[payer]
            for task in self.running[payer]:
                ran_s = min(now - task.start, window_s)
                core_s += ran_s * self.rate(task.job)
                gpu_s += ran_s * task.job.gpus
            self._use.usage[payer], self._use.gpu_usage[payer] = core_s, gpu_s
        return self._use

    def rate(self, job: Job) -> int:
        return self.config.rate(job)

    def draw(self, job: Job, core_s: float, now: float) -> Draw:
        self._use.draw(job, core_s)
        self._draws.append(Draw(now, job, core_s))
        return self._draws[-1]

    def lower(self, draws: Iterable[Draw], most_core_s: float) -> None:
        """Leaves these draws with so much between them, the oldest keeping theirs."""
        for draw in draws:
            kept = min(draw.core_s, most_core_s)
            most_core_s -= kept
            self._use.draw(draw.job, kept - draw.core_s)
            draw.core_s = kept

    def started(self, task: Task) -> None:
        for payer in payers(task.job):
            self.running[payer][task] = None

    def stopped(self, task: Task, now: float) -> None:
        run = Draw(now, task.job, (now - task.start) * self.rate(task.job))
        self._runs.append(run)
        for payer in payers(task.job):
            del self.running[payer][task]
        self._count(task.job, run.core_s)

    def _count(self, job: Job, core_s: float) -> None:
        for payer in payers(job):
            self._ran[payer] += core_s
            self._ran_gpu_s[payer] += gpu_cost_s(self.config, job, core_s)
