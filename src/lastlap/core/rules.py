"""Works out which of the site's rules and settings hold for a job."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from lastlap.core.config import Config
from lastlap.core.config.hook import Budget, BudgetsConfig, GpusConfig, Mode, Patterns, Rule
from lastlap.core.durations import Cap
from lastlap.core.jobs import Job
from lastlap.core.wire.hook import AskUsage, Payer

_HOLDING_BACK = ("off", "observe")


@dataclass(frozen=True, kw_only=True)
class JobRules:
    """The settings for one job."""

    extend: Mode
    end: Mode
    preempt: Mode
    backfill: Mode
    max_extension: Cap
    max_counted_extension: Cap
    max_request: Cap
    user_budget: Budget
    account_budget: Budget
    budgets: BudgetsConfig
    user_gpu_budget: Budget
    account_gpu_budget: Budget
    gpus: GpusConfig
    #: The numbers, from 1, of the rules that match.
    numbers: tuple[int, ...] = ()
    #: The number, from 1, of the rule that says so.
    never: int | None = None
    self_timed: int | None = None
    #: A rule that protects it might match, but its program is not known yet.
    unsure: bool = False

    def cap_s(self, requested_s: float, well_founded: bool) -> float:
        larger = self.max_counted_extension if well_founded else self.max_extension
        return max(self.max_extension.of(requested_s), larger.of(requested_s))

    def budget(self, payer: str, usage_core_s: float = 0.0) -> float:
        """In core-hours, for a payer whose jobs have used so much within the window."""
        amount = self.budgets.array if payer == "array" else getattr(self, f"{payer}_budget")
        return _hours(amount, getattr(self.budgets, f"{payer}_floor"), usage_core_s)

    def gpu_budget(self, payer: str, usage_gpu_s: float = 0.0) -> float:
        """Likewise in GPU-hours."""
        amount = self.gpus.array if payer == "array" else getattr(self, f"{payer}_gpu_budget")
        return _hours(amount, getattr(self.gpus, f"{payer}_floor"), usage_gpu_s)


def usage_question(config: Config, payer: Payer, names: tuple[str, ...]) -> AskUsage:
    """Asks for these payers' use, as this site counts it."""
    return AskUsage(
        payer=payer,
        names=names,
        window_s=float(config.budgets.window),
        billing=config.budgets.billing,
        gpus_counted=config.gpus.counted,
    )


def _hours(amount: Budget, floor: float, usage_s: float) -> float:
    if not isinstance(amount, str):
        return float(amount)
    return max(float(amount.removesuffix("%")) / 100 * usage_s / 3600, floor)


class Rules:
    """The configuration, as it bears on single jobs."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._by_name = any(rule.name for rule in config.rules)
        self._cached_match = lru_cache(maxsize=4096)(self._match)

    def for_job(self, job: Job, app: str = "") -> JobRules:
        name = job.name if self._by_name else ""
        return self._cached_match(job.partition, job.qos, job.account, job.user, name, app)

    def _match(
        self, partition: str, qos: str, account: str, user: str, name: str, app: str
    ) -> JobRules:
        config = self._config
        possible = [
            (number, rule)
            for number, rule in enumerate(config.rules, 1)
            if any(_matches(rule.partition, each) for each in partition.split(","))
            and _matches(rule.qos, qos)
            and _matches(rule.account, account)
            and _matches(rule.user, user)
            and _matches(rule.name, name)
        ]
        matched = [(number, rule) for number, rule in possible if _matches(rule.app, app)]
        defaults: dict[str, Any] = {
            "extend": config.extend.mode,
            "end": config.end.mode,
            "preempt": config.preempt.mode,
            "backfill": config.backfill.mode,
            "max_extension": config.extend.max_extension,
            "max_request": config.extend.max_request,
            "user_budget": config.budgets.user,
            "account_budget": config.budgets.account,
            "user_gpu_budget": config.gpus.user,
            "account_gpu_budget": config.gpus.account,
        }
        settings = {key: _first(matched, key, default) for key, default in defaults.items()}
        never = next((number for number, rule in matched if rule.never), None)
        if never:
            settings |= {"end": "off", "preempt": "off", "backfill": "off"}
        doubtful = [] if app else [rule for _, rule in possible if rule.app]
        if any(rule.end in _HOLDING_BACK for rule in doubtful):
            settings["end"] = "off"
        return JobRules(
            **settings,
            max_counted_extension=_counted_cap(matched) or settings["max_extension"],
            budgets=config.budgets,
            gpus=config.gpus,
            numbers=tuple(number for number, _ in matched),
            never=never,
            self_timed=next((number for number, rule in matched if rule.self_timed), None),
            unsure=any(map(_protects, doubtful)),
        )


def _counted_cap(rules: list[tuple[int, Rule]]) -> Cap | None:
    """The first rule with any cap decides, so that a later one cannot open what it has closed."""
    capping = (rule for _, rule in rules if rule.max_extension or rule.max_counted_extension)
    return next((rule.max_counted_extension for rule in capping), None)


def _protects(rule: Rule) -> bool:
    modes = {rule.preempt, rule.backfill}
    return rule.never or rule.self_timed or not modes.isdisjoint(_HOLDING_BACK)


def _first(rules: list[tuple[int, Rule]], key: str, default: Any) -> Any:
    values = (getattr(rule, key) for _, rule in rules)
    return next((value for value in values if value is not None), default)


def _matches(patterns: Patterns, value: str) -> bool:
    if isinstance(patterns, str):
        return fnmatchcase(value, patterns)
    return not patterns or any(fnmatchcase(value, pattern) for pattern in patterns)
