"""The tables that govern the hook and its policy."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from lastlap.core.config.section import Section
from lastlap.core.durations import LONGEST_WAIT_S, Cap, Duration

Feature = Literal["extend", "end", "preempt", "backfill"]
Mode = Literal["off", "observe", "act"]
# The bounds also refuse NaN and infinity.
Amount = Annotated[float, Meta(ge=0, le=1e15)]
#: Core-hours or GPU-hours, or a share of the payer's own recent use, such as `10%`.
Budget = Amount | str
Count = Annotated[int, Meta(ge=1, le=1000)]
Patterns = str | tuple[str, ...]


def _check_budgets(section: Section, *keys: str, unit: str = "core-hours") -> None:
    for key in keys:
        text = getattr(section, key)
        if isinstance(text, str) and not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6})? ?%", text):
            raise ValueError(f'{key} must be {unit} without quotes, or a share such as "10%"')


class HookConfig(Section, frozen=True, kw_only=True):
    """How often the hook looks at the queue, and how much it does each time."""

    #: Time between readings of the queue; at most ten minutes.
    cycle: Duration = Duration(15)
    #: How long one call to the scheduler may take; at most 24 days.
    timeout: Duration = Duration(20)
    #: The most changes to jobs in one cycle.
    max_writes: Count = 200
    #: A forecast counts as missing if its readings are older than this. Keep it above
    #: `node.cruise`.
    stale: Duration = Duration(120)

    def __post_init__(self) -> None:
        if not 0.01 <= self.cycle <= 600:
            raise ValueError("cycle must lie between 10ms and 10m")
        if self.timeout <= 0 or self.stale <= 0:
            raise ValueError("timeout and stale must be above zero")
        if self.timeout > LONGEST_WAIT_S:
            raise ValueError("timeout must be at most 24d")


class ExtendConfig(Section, frozen=True, kw_only=True):
    """When and by how much a limit is raised."""

    #: Whether limits are raised.
    mode: Mode = "observe"
    #: The most extra time that one job may get.
    max_extension: Cap = Cap("25%")
    #: The most extra time that a job may have in all if its owner asks. With `"0"`, owners cannot
    #: ask.
    max_request: Cap = Cap("0")
    #: The least that is granted at a time.
    step: Cap = Cap("5%")
    #: What a job with no forecast gets: `"nothing"`, or `"grace"` for extra time up to the cap.
    on_unknown: Literal["nothing", "grace"] = "nothing"
    #: What an hour spent on a job that times out anyway costs, in hours of finished work. A higher
    #: value wastes less time, and saves fewer jobs.
    waste_cost: Amount = 1.0
    #: How long before the limit to decide.
    lead: Duration = Duration(900)
    #: The lead for a short job. The shorter of this and `lead` is used.
    short_lead: Cap = Cap("10%")
    #: How far a waiting job's planned start may be put back.
    max_delay: Duration = Duration(0)
    #: How far a limit may pass the maximum of its partition, queue, QOS or association.
    past_maximum: Duration = Duration(0)
    #: Whether a program that has only ever timed out gets the whole cap on trial, twice.
    trial: bool = False
    #: Whether a job that will overrun gets its time long before its limit.
    early: bool = False
    #: How far into its walltime a job may first get time early.
    early_from: Cap = Cap("15%")
    #: How likely an overrun must be for an early extension, from 0.1 to 0.99. A higher value
    #: changes fewer limits, and saves less work.
    early_confidence: Annotated[float, Meta(ge=0.1, le=0.99)] = 0.3
    #: The longest warning that your users ask for with `--signal`. Early time is given back only
    #: while the job keeps at least this long.
    longest_signal: Duration = Duration(3600)
    #: Whether checkpoints count, in extension and in the choice of victims.
    checkpoints: bool = False


class EndConfig(Section, frozen=True, kw_only=True):
    """Ending jobs that are past their owner's walltime and clearly not near completion."""

    #: Whether a job that is past its owner's walltime, and far from done, is ended.
    mode: Mode = "observe"
    #: Whether such a job may be cancelled within the site's own grace, where nothing else ends it.
    cancel: bool = False
    #: What counts as near completion where the site's grace has no end.
    near: Cap = Cap("25%")


class PreemptConfig(Section, frozen=True, kw_only=True):
    """Turning preemption away from nearly finished jobs."""

    #: Whether preemption is turned away from nearly finished jobs.
    mode: Mode = "observe"
    #: Whether lastlap requeues the victims itself, where the scheduler cannot be steered.
    requeue: bool = False
    #: The longest that an urgent job waits for a nearly finished one, and so the longest that a
    #: shield lasts.
    max_wait: Duration = Duration(600)


class BackfillConfig(Section, frozen=True, kw_only=True):
    """Starting waiting jobs in gaps that their walltimes are too long for."""

    #: Whether waiting jobs are backfilled on their forecasts.
    mode: Mode = "observe"
    #: How many waiting jobs are considered, from the front of the queue.
    depth: Count = 200
    #: Whether estimates are written as Slurm's `TimeMin`. PBS always takes estimates.
    time_min: bool = False
    #: How long an estimate stands unless it is renewed.
    expiry: Duration = Duration(3600)
    #: Once a job has waited this long, nothing is backfilled on a forecast until that job starts.
    guard: Duration = Duration(60 * 3600)
    #: Where estimates are left for the scheduler's submission hook. Under the units, put it in
    #: `/var/lib/lastlap-hook`.
    estimates_file: Path | None = None


class BudgetsConfig(Section, frozen=True, kw_only=True):
    """Core-hours of extensions, shields and lifts within a rolling window."""

    #: The rolling period that each budget covers.
    window: Duration = Duration(30 * 86400)
    #: One array's budget: core-hours, or a share of its own use in that period.
    array: Budget = 2000
    #: One user's budget, in the same form.
    user: Budget = 5000
    #: One account's budget, in the same form.
    account: Budget = 20000
    #: The least core-hours that a share gives an array.
    array_floor: Amount = 2000
    #: The least core-hours that a share gives a user.
    user_floor: Amount = 5000
    #: The least core-hours that a share gives an account.
    account_floor: Amount = 20000
    #: Whether a job counts for its Slurm billing weight instead of its cores.
    billing: bool = False

    def __post_init__(self) -> None:
        _check_budgets(self, "array", "user", "account")
        if self.window <= 0:
            raise ValueError("window must be above zero")


class GpusConfig(Section, frozen=True, kw_only=True):
    """How GPUs count in the policy. The budgets are GPU-hours within `budgets.window`."""

    #: Whether budgets, preemption and lifts count GPUs.
    counted: bool = False
    #: How many cores one GPU is worth when victims are compared.
    weight: Annotated[float, Meta(ge=0, le=1e6)] = 16
    #: One array's budget: GPU-hours, or a share of its own use of GPUs.
    array: Budget = "15%"
    #: One user's budget, in the same form.
    user: Budget = "15%"
    #: One account's budget, in the same form.
    account: Budget = "10%"
    #: The least GPU-hours that a share gives an array.
    array_floor: Amount = 100
    #: The least GPU-hours that a share gives a user.
    user_floor: Amount = 250
    #: The least GPU-hours that a share gives an account.
    account_floor: Amount = 1000

    def __post_init__(self) -> None:
        _check_budgets(self, "array", "user", "account", unit="GPU-hours")


class SlurmConfig(Section, frozen=True, kw_only=True):
    """How Slurm is reached."""

    #: How Slurm is reached: `"commands"`, `"pyslurm"`, or `"auto"` for pyslurm where a matching
    #: release is installed.
    client: Literal["auto", "commands", "pyslurm"] = "auto"
    #: The untested Slurm series on which `preempt` and `backfill` may act, such as `"26.11"`.
    confirmed_version: str = ""
    #: The partitions that this controller serves, where several share one Slurm. With none named,
    #: it serves all.
    partitions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in self.partitions:
            if not re.fullmatch(r"[^\s,*?]+", name):
                raise ValueError(f'partitions: {name!r} is not one name; write ["cpu", "gpu"]')
        if not re.fullmatch(r"([0-9]{2}\.[0-9]{2}|unknown)?", self.confirmed_version):
            raise ValueError('confirmed_version must be a series such as "26.11", or "unknown"')


class Rule(Section, frozen=True, kw_only=True):
    """Settings for the jobs that match all of a rule's patterns."""

    #: The job's partition or queue.
    partition: Patterns = ()
    #: Its QOS.
    qos: Patterns = ()
    #: Its account.
    account: Patterns = ()
    #: Its owner.
    user: Patterns = ()
    #: Its name, which the owner chooses.
    name: Patterns = ()
    #: The base name of its program, which the owner chooses too.
    app: Patterns = ()

    #: Leave these jobs alone, whatever any other rule says.
    never: bool = False
    #: These programs stop by their own clock, so more time is of no use.
    self_timed: bool = False
    #: A mode in place of `extend.mode`.
    extend: Mode | None = None
    #: A mode in place of `end.mode`.
    end: Mode | None = None
    #: A mode in place of `preempt.mode`.
    preempt: Mode | None = None
    #: A mode in place of `backfill.mode`.
    backfill: Mode | None = None
    #: A cap in place of `extend.max_extension`.
    max_extension: Cap | None = None
    #: A larger cap for a job whose forecast rests on steps counted towards a known total.
    max_counted_extension: Cap | None = None
    #: A cap in place of `extend.max_request`.
    max_request: Cap | None = None
    #: Core-hours or a share, in place of `budgets.user`.
    user_budget: Budget | None = None
    #: Core-hours or a share, in place of `budgets.account`.
    account_budget: Budget | None = None
    #: GPU-hours or a share, in place of `gpus.user`.
    user_gpu_budget: Budget | None = None
    #: GPU-hours or a share, in place of `gpus.account`.
    account_gpu_budget: Budget | None = None

    def __post_init__(self) -> None:
        _check_budgets(self, "user_budget", "account_budget")
        _check_budgets(self, "user_gpu_budget", "account_gpu_budget", unit="GPU-hours")
