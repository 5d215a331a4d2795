"""Counts what has been spent of the rolling budgets and of the scheduler's allocations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from lastlap.core.config.hook import BudgetsConfig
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


class BudgetUse:
    """What has been drawn so far."""

    def __init__(self, settings: BudgetsConfig, charges: Mapping[str, Sequence[Charge]]) -> None:
        self._charges = charges
        self._charged: dict[tuple[str, str], float] = defaultdict(float)
        self._billing = settings.billing
        self._window = format_duration(settings.window)
        #: Core-seconds by payer and name.
        self.spent: dict[tuple[Payer, str], float] = defaultdict(float)
        #: What their own jobs have used within the window, likewise. A share is taken of this.
        self.usage: dict[tuple[Payer, str], float] = defaultdict(float)
        #: Attempts that had a trial extension, by user and application.
        self.trials: dict[tuple[str, str], float] = defaultdict(float)

    def left_core_s(self, payer: Payer, name: str, rules: JobRules) -> float:
        budget = rules.budget(payer, self.usage[payer, name])
        return max(budget * 3600 - self.spent[payer, name], 0.0)

    def bounds(
        self, job: Job, rules: JobRules, rate: int, reserved_s: float = 0.0
    ) -> Iterator[Bound]:
        """For how long each of the job's budgets could pay at this rate, with what is reserved."""
        for payer, name in payers(job):
            budget = round(rules.budget(payer, self.usage[payer, name]), 2)
            left = self.left_core_s(payer, name, rules)
            yield Bound(
                left / rate + reserved_s,
                "budget",
                f"{payer} {name} has {left / 3600:.4g} left of its budget of {budget:.10g} "
                f"core-hours in {self._window}",
            )

    def affords(self, job: Job, rules: JobRules, for_s: float) -> bool:
        bounds = self.bounds(job, rules, job.rate(self._billing))
        return all(bound.room_s >= for_s for bound in bounds)

    def draw(self, job: Job, core_s: float) -> None:
        for payer in payers(job):
            self.spent[payer] += core_s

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
