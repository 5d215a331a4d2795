"""Keeps what one cycle decides within the rolling budgets."""

from collections import defaultdict
from collections.abc import Iterator

from lastlap.core.config.hook import BudgetsConfig
from lastlap.core.durations import format_duration
from lastlap.core.jobs import Job
from lastlap.core.wire.hook import Payer
from lastlap.plugin.policy.extend.bounds import Bound
from lastlap.plugin.policy.rules import JobRules


def payers(job: Job) -> Iterator[tuple[Payer, str]]:
    if job.array:
        yield "array", job.array
    if job.user:
        yield "user", job.user
    if job.account:
        yield "account", job.account


class BudgetUse:
    """What has been drawn so far."""

    def __init__(self, settings: BudgetsConfig) -> None:
        self._window = format_duration(settings.window)
        #: Core-seconds by payer and name.
        self.spent: dict[tuple[Payer, str], float] = defaultdict(float)
        #: Attempts that had a trial extension, by user and application.
        self.trials: dict[tuple[str, str], float] = defaultdict(float)

    def bounds(self, job: Job, rules: JobRules, cores: int) -> Iterator[Bound]:
        """For how long each of the job's budgets could pay for so many cores."""
        for payer, name in payers(job):
            budget = rules.budget(payer)
            left = max(budget * 3600 - self.spent[payer, name], 0.0)
            yield Bound(
                left / max(cores, 1),
                "budget",
                f"{payer} {name} has {left / 3600:.4g} left of its budget of {budget:g} "
                f"core-hours in {self._window}",
            )

    def affords(self, job: Job, rules: JobRules, for_s: float) -> bool:
        return all(bound.room_s >= for_s for bound in self.bounds(job, rules, job.cores))

    def draw(self, job: Job, core_s: float) -> None:
        for payer in payers(job):
            self.spent[payer] += core_s
