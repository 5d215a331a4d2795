"""Counts what has been spent of the rolling budgets and of the scheduler's allocations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from lastlap.core.config import Config
from lastlap.core.decisions import Decision
from lastlap.core.durations import format_duration
from lastlap.core.jobs import Job
from lastlap.core.rules import JobRules
from lastlap.core.wire.hook import Payer
from lastlap.plugin.policy.extend.bounds import Bound
from lastlap.plugin.scheduler import Charge


def payers(job: Job) -> Iterator[tuple[Payer, str]]:
    if job.array:
        yield "array", job.array
    if job.user:
        yield "user", job.user
    if job.account:
        yield "account", job.account


def gpu_cost_s(config: Config, job: Job, core_s: float) -> float:
    """The GPU-seconds of the time that costs the job so many core-seconds."""
    return core_s * config.gpu_rate(job) / config.rate(job)


class BudgetUse:
    """What has been drawn so far."""

    def __init__(self, config: Config, charges: Mapping[str, Sequence[Charge]]) -> None:
        self._charges = charges
        self._charged: dict[tuple[str, str], float] = defaultdict(float)
        self._config = config
        self._window = format_duration(config.budgets.window)
        #: Core-seconds by payer and name.
        self.spent: dict[tuple[Payer, str], float] = defaultdict(float)
        #: What their own jobs have used within the window, likewise. A share is taken of this.
        self.usage: dict[tuple[Payer, str], float] = defaultdict(float)
        #: The same two in GPU-seconds.
        self.gpu_spent: dict[tuple[Payer, str], float] = defaultdict(float)
        self.gpu_usage: dict[tuple[Payer, str], float] = defaultdict(float)
        #: Attempts that had a trial extension, by user and program.
        self.trials: dict[tuple[str, str], float] = defaultdict(float)

    def left_core_s(self, payer: Payer, name: str, rules: JobRules) -> float:
        budget = rules.budget(payer, self.usage[payer, name])
        return max(budget * 3600 - self.spent[payer, name], 0.0)

    def left_gpu_s(self, payer: Payer, name: str, rules: JobRules) -> float:
        budget = rules.gpu_budget(payer, self.gpu_usage[payer, name])
        return max(budget * 3600 - self.gpu_spent[payer, name], 0.0)

    def bounds(
        self, job: Job, rules: JobRules, parts: Sequence[Job], reserved_s: float = 0.0
    ) -> Iterator[Bound]:
        """For how long each of the job's budgets could pay for `parts`, with what is reserved."""
        rate, gpus = sum(map(self._config.rate, parts)), sum(map(self._config.gpu_rate, parts))

        def bound(who: str, left: float, budget: float, rate: int, unit: str) -> Bound:
            why = f"{who} has {left / 3600:.4g} left of its budget of {round(budget, 2):.10g}"
            return Bound(left / rate + reserved_s, "budget", f"{why} {unit} in {self._window}")

        for payer, name in payers(job):
            who, budget = f"{payer} {name}", rules.budget(payer, self.usage[payer, name])
            yield bound(who, self.left_core_s(payer, name, rules), budget, rate, "core-hours")
            if self._config.gpu_rate(job):
                budget = rules.gpu_budget(payer, self.gpu_usage[payer, name])
                yield bound(who, self.left_gpu_s(payer, name, rules), budget, gpus, "GPU-hours")

    def affords(self, job: Job, rules: JobRules, for_s: float) -> bool:
        return all(bound.room_s >= for_s for bound in self.bounds(job, rules, [job]))

    def draw(self, job: Job, core_s: float) -> None:
        """Draws its GPUs too, for the same time."""
        for payer in payers(job):
            self.spent[payer] += core_s
            self.gpu_spent[payer] += gpu_cost_s(self._config, job, core_s)

    def allocation_bounds(self, parts: Sequence[Job]) -> Iterator[Bound]:
        """What the scheduler's accounting limits leave to jobs that all get the same extra time."""
        rates: dict[tuple[str, str], float] = defaultdict(float)
        left = {}
        for job in parts:
            if job.raw_id not in self._charges:
                yield Bound(0.0, "allocation", "its accounting limits could not be read")
            for key, charge in self._charges_on(job):
                rates[key] += charge.rate
                left[key] = charge.left - self._charged[key]
        for key, rate in rates.items():
            room_s = max(left[key] / rate, 0.0)
            pays = f"only {format_duration(room_s)} more" if room_s else "nothing more"
            yield Bound(room_s, "allocation", f"{key[0]} leaves it {pays}")

    def spend(self, decision: Decision, job: Job) -> None:
        # What is given back counts only once the journal has it as applied.
        self.draw(job, max(decision.core_s, 0.0))
        self.trials[job.user, decision.app] += decision.cause == "trial"
        if decision.action == "extend":
            extra_s = (decision.after_s or 0.0) - (job.limit_s or 0.0)
            for key, charge in self._charges_on(job):
                self._charged[key] += charge.rate * extra_s

    def _charges_on(self, job: Job) -> Iterator[tuple[tuple[str, str], Charge]]:
        for charge in self._charges.get(job.raw_id, ()):
            yield (charge.allocation, "" if charge.shared else job.raw_id), charge
