"""Works out which rules hold for a job, and what the hook is likely to do with it next.

This runs the hook's own policy on the present forecast. It cannot see reservations, planned
starts or other jobs' claims on a budget, so the hook may still refuse what is foreseen here.
"""

from typing import Literal, NamedTuple

from msgspec.structs import replace

from lastlap.core.config import Config
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.core.wire.admin import JobRow, PolicyInputs
from lastlap.plugin.policy.extend.grant import cap_bound, extension, lead_s
from lastlap.plugin.policy.job_record import ledger
from lastlap.plugin.policy.rules import JobRules, Rules

#: Slurm counts limits in minutes, and PBS in seconds.
_UNIT_S = {"slurm": 60.0, "pbs": 1.0, "local": 0.01}


class NextAction(NamedTuple):
    """A decision that is foreseen, or one that has been made on the limit now in force."""

    action: Literal["extend", "refuse", "leave"]
    reason: str
    #: How long until the hook takes it up.
    in_s: float
    #: It will only be recorded.
    observed: bool


def awaits_forecast(row: JobRow, footing: PolicyInputs | None) -> bool:
    """It has readings, but the controller has not yet made anything of them."""
    return footing is not None and footing.outdated and row.data_age_s is None


class NextActions:
    """The configuration, as it bears on the jobs of a listing."""

    def __init__(self, config: Config, paused: bool = False) -> None:
        self._config = config
        self._paused = paused
        self._rules = Rules(config)

    def terms(self, job: Job, app: str = "") -> JobRules:
        return self._rules.terms(job, app)

    def rule_numbers(self, job: Job, app: str) -> list[int]:
        """The rules that match, from 1. A rule that says `never` reports that it matched."""
        return [
            number
            for number, rule in enumerate(self._config.rules, 1)
            if Rules(replace(self._config, rules=(replace(rule, never=True),)))
            .terms(job, app)
            .never
        ]

    def budget(self, payer: str, job: Job, app: str = "") -> float:
        """In core-hours."""
        terms = self.terms(job, app)
        budgets = {"user": terms.user_budget, "account": terms.account_budget}
        return budgets.get(payer, self._config.budgets.array)

    def next(self, row: JobRow, footing: PolicyInputs | None) -> NextAction | None:
        """`None` for a job that is not running under a limit, or where extension is off."""
        if footing is None or row.limit_s is None:
            return None
        job, config = footing.job, self._config
        terms = self.terms(job, row.app or "")
        if terms.extend == "off":
            return None
        observed = self._paused or terms.extend != "act"
        known = ledger(job, None, footing.decisions)
        requested_s = job.requested_s or row.limit_s
        lead = lead_s(config.extend, requested_s, config.hook.cycle, 0.0)
        in_s = max(row.limit_s - row.elapsed_s - lead, 0.0)
        for barred, reason in (
            (terms.never or terms.self_timed, f"Rule {terms.never or terms.self_timed} bars it."),
            (job.firm, "Its owner said that its limit is firm."),
            (job.fixed, f"It cannot be extended: {job.fixed}."),
            (known.exempt, known.exempt),
        ):
            if barred:
                return NextAction("refuse", reason, in_s, observed)
        for made in reversed(known.decisions):
            on_this_limit = made.before_s == row.limit_s and not (made.by or made.error)
            if on_this_limit and made.action in ("extend", "refuse", "leave"):
                return NextAction(made.action, made.reason, 0.0, made.observed)
        if awaits_forecast(row, footing):
            return None
        forecast = Forecast(doubt="it has no fresh one")
        # The hook would have the newer readings used, so an old forecast is no sign of silence.
        if footing.outdated or (row.data_age_s is not None and row.data_age_s <= config.hook.stale):
            forecast = Forecast(
                quantiles_s=footing.quantiles_s, doubt=footing.doubt, activity=row.activity
            )
        unit_s = _UNIT_S[config.scheduler]
        used_s = max(known.used_s, row.limit_s - requested_s)
        grant = extension(
            forecast,
            config.extend,
            elapsed_s=row.elapsed_s,
            limit_s=row.limit_s,
            requested_s=requested_s,
            unit_s=unit_s,
            bounds=[cap_bound(terms.max_extension.of(requested_s), used_s, unit_s)],
        )
        return NextAction(grant.action, grant.reason, in_s, observed)
