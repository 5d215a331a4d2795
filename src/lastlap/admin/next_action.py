"""Runs the hook's own policy on a listed job, to say what the hook is likely to do with it next.

It cannot see maxima, reservations, planned starts or the state of a budget, so the hook may still
refuse or put off what is foreseen here.
"""

from dataclasses import replace
from typing import NamedTuple

from lastlap.core.config import Config
from lastlap.core.decisions import VERDICTS, Action
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.core.rules import Rules
from lastlap.core.schedulers import SCHEDULERS
from lastlap.core.wire.admin import JobRow, PolicyInputs
from lastlap.core.wire.hook import HookStatus, LimitTiming
from lastlap.plugin.policy.budgets import payers
from lastlap.plugin.policy.context import CycleContext
from lastlap.plugin.policy.extend import early
from lastlap.plugin.policy.extend.near_limit import extensible, grant_for, is_due, lead_s
from lastlap.plugin.policy.job_record import job_record
from lastlap.plugin.scheduler import Partition, Snapshot

_ANY_USAGE = 1e30


class NextAction(NamedTuple):
    """A decision that is foreseen, or one that has been made on the limit now in force."""

    action: Action
    reason: str
    #: How long until the hook takes it up.
    in_s: float
    #: It will only be recorded.
    observed: bool


def awaits_forecast(row: JobRow, inputs: PolicyInputs | None) -> bool:
    """It has readings, but the controller has not yet made anything of them."""
    return inputs is not None and inputs.outdated and row.data_age_s is None


class NextActions:
    """`hook` is the hook's last report. Without one, the scheduler is taken to give no grace."""

    def __init__(self, config: Config, paused: bool, hook: HookStatus | None) -> None:
        timing = (hook and hook.timing) or LimitTiming(unit_s=SCHEDULERS[config.scheduler].unit_s)
        snapshot = Snapshot(
            jobs=(),
            partitions={name: Partition(grace_s=each) for name, each in timing.grace_s.items()},
            unit_s=timing.unit_s,
            late_s=timing.late_s,
            notice_s=timing.notice_s,
        )
        self._context = CycleContext(
            now=0.0, config=config, rules=Rules(config), snapshot=snapshot, paused=paused
        )

    def next(self, row: JobRow, inputs: PolicyInputs | None) -> NextAction | None:
        """`None` for a job that the hook will not consider for an extension."""
        if inputs is None or row.limit_s is None:
            return None
        context, job = self._context, inputs.job
        context.forecasts[job.attempt] = Forecast(
            quantiles_s=inputs.quantiles_s,
            doubt=inputs.doubt,
            counted=inputs.counted,
            chained=inputs.chained,
            checkpoints=inputs.checkpoints,
            activity=row.activity,
            gpus=row.gpus,
            app=row.app or "",
            # The hook would have the newer readings used, so an old forecast is no sign of silence.
            data_age_s=0.0 if inputs.outdated else row.data_age_s,
        )
        if (mode := context.mode(job, "extend")) == "off":
            return None
        record, observed = context.record(job), mode != "act"
        if inputs.decisions:
            # The marker is not here, but the hook has read the owner's request from it.
            known = job_record(job, None, inputs.decisions)
            base_s, used_s = min(known.base_s, record.base_s), max(known.used_s, record.used_s)
            record = replace(known, base_s=base_s, used_s=used_s)
        context.records[job.raw_id] = record
        # A share of a use that is not known here may be far above its floor.
        use = context.budget_uses[observed]
        for usage in (use.usage, use.gpu_usage):
            usage.update(dict.fromkeys(payers(job), _ANY_USAGE))
        if foreseen := self._early(job, observed):
            return foreseen
        grant = grant_for(context, job, [job], observed)
        barred = not grant.bounds
        for made in () if barred else reversed(record.decisions):
            if made.action == "return" and not made.error:
                break
            on_this_limit = made.before_s == row.limit_s and not (made.by or made.error)
            if on_this_limit and made.action in ("extend", *VERDICTS):
                return NextAction(made.action, made.reason, 0.0, made.observed)
        if not extensible(context, job) or (awaits_forecast(row, inputs) and not barred):
            return None
        in_s = max(row.limit_s - row.elapsed_s - lead_s(context, job), 0.0)
        return NextAction(grant.action, grant.reason, in_s, observed)

    def _early(self, job: Job, observed: bool) -> NextAction | None:
        context, settings = self._context, self._context.config.extend
        if not settings.early or is_due(context, job):
            return None
        in_s = max(settings.early_from.of(job.requested_s or 0.0) - job.elapsed_s, 0.0)
        decisions = (intent.decision for intent in early.decide_on(context, job))
        return next((NextAction(d.action, d.reason, in_s, observed) for d in decisions), None)
