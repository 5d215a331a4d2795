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
    """The hook's cycle."""

    cycle: Duration = Duration(15)
    #: How long one call to the scheduler may take.
    timeout: Duration = Duration(20)
    #: The most changes made to jobs in one cycle.
    max_writes: Count = 200
    #: A forecast from readings older than this is no forecast.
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

    mode: Mode = "observe"
    #: The most that one job may get.
    max_extension: Cap = Cap("25%")
    #: The most extra time that a job may have in all if its owner asks; with 0, owners cannot ask.
    max_request: Cap = Cap("0")
    #: The least that is granted at a time.
    step: Cap = Cap("5%")
    #: What a job with no forecast gets.
    on_unknown: Literal["nothing", "grace"] = "nothing"
    #: Trades rescues against waste: what an hour spent on a job that is killed anyway costs,
    #: in hours of finished work.
    waste_cost: Amount = 1.0
    #: How long before the limit to decide: the shorter of these two.
    lead: Duration = Duration(900)
    short_lead: Cap = Cap("10%")
    #: How far a waiting job's planned start may be put back.
    max_delay: Duration = Duration(0)
    #: How far a limit may pass the maximum of its partition, queue, QOS or association.
    past_maximum: Duration = Duration(0)
    #: Whether an application that has only ever timed out gets the cap on trial, twice.
    trial: bool = False
    #: Whether a job that will overrun gets its time long before its limit, and how far into its
    #: run that may first be.
    early: bool = False
    early_from: Cap = Cap("15%")
    #: The least chance of an overrun for that. Time that proves needless is not used or paid for.
    early_confidence: Annotated[float, Meta(ge=0.1, le=0.99)] = 0.3
    #: The longest warning that a job asks for with `--signal`. No time is given back within it.
    longest_signal: Duration = Duration(3600)
    #: Whether checkpoints count: for the work at risk, victims included, and as a reason to extend.
    checkpoints: bool = False


class EndConfig(Section, frozen=True, kw_only=True):
    """Ending jobs that are past their owner's walltime and clearly not near completion."""

    mode: Mode = "observe"
    #: Whether a job may be cancelled within the site's own grace, where nothing else ends it.
    cancel: bool = False
    #: What counts as near completion where the site's grace has no end.
    near: Cap = Cap("25%")


class PreemptConfig(Section, frozen=True, kw_only=True):
    """Turning preemption away from nearly finished jobs."""

    mode: Mode = "observe"
    #: Whether we requeue the victims ourselves, where the scheduler cannot be steered.
    requeue: bool = False
    #: The longest that an urgent job waits for a nearly finished one, and so a shield's life.
    max_wait: Duration = Duration(600)


class BackfillConfig(Section, frozen=True, kw_only=True):
    """Starting waiting jobs in holes that their requests are too long for."""

    mode: Mode = "observe"
    #: How many waiting jobs are considered, from the front of the queue.
    depth: Count = 200
    #: Whether forecasts are written as Slurm's `TimeMin`. PBS always takes them.
    time_min: bool = False
    #: How long an estimate stands unless it is renewed.
    expiry: Duration = Duration(3600)
    #: Once a job has waited this long, nothing is backfilled on a forecast until it starts.
    guard: Duration = Duration(60 * 3600)
    #: Where to leave estimates for the scheduler's own submission hook.
    estimates_file: Path | None = None


class BudgetsConfig(Section, frozen=True, kw_only=True):
    """Core-hours of extensions, shields and lifts within a rolling window."""

    window: Duration = Duration(30 * 86400)
    array: Budget = 2000
    user: Budget = 5000
    account: Budget = 20000
    #: The least that a budget comes to, where it is a share.
    array_floor: Amount = 2000
    user_floor: Amount = 5000
    account_floor: Amount = 20000
    #: Whether a job counts for its billing weight, where the scheduler has one, or for its cores.
    billing: bool = False

    def __post_init__(self) -> None:
        _check_budgets(self, "array", "user", "account")
        if self.window <= 0:
            raise ValueError("window must be above zero")


class GpusConfig(Section, frozen=True, kw_only=True):
    """How GPUs count in the policy. The budgets are GPU-hours within `budgets.window`."""

    #: Whether budgets, preemption and lifts count GPUs.
    counted: bool = False
    #: How many cores' work one GPU's is worth, where jobs are weighed against each other.
    weight: Annotated[float, Meta(ge=0, le=1e6)] = 16
    array: Budget = "15%"
    user: Budget = "15%"
    account: Budget = "10%"
    array_floor: Amount = 100
    user_floor: Amount = 250
    account_floor: Amount = 1000

    def __post_init__(self) -> None:
        _check_budgets(self, "array", "user", "account", unit="GPU-hours")


class SlurmConfig(Section, frozen=True, kw_only=True):
    """How Slurm is reached."""

    #: `auto` takes pyslurm when a release that matches Slurm is installed.
    client: Literal["auto", "commands", "pyslurm"] = "auto"
    #: The untested Slurm series, such as `26.11`, on which preempt and backfill may act.
    confirmed_version: str = ""
    #: The partitions that this hook and its controller serve; with none, all.
    partitions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in self.partitions:
            if not re.fullmatch(r"[^\s,*?]+", name):
                raise ValueError(f'partitions: {name!r} is not one name; write ["cpu", "gpu"]')
        if not re.fullmatch(r"([0-9]{2}\.[0-9]{2}|unknown)?", self.confirmed_version):
            raise ValueError('confirmed_version must be a series such as "26.11", or "unknown"')


class Rule(Section, frozen=True, kw_only=True):
    """Settings for the jobs that match all of its patterns. The first rule to set one decides."""

    partition: Patterns = ()
    qos: Patterns = ()
    account: Patterns = ()
    user: Patterns = ()
    #: The job's name, and the base name of its program. The owner chooses both.
    name: Patterns = ()
    app: Patterns = ()

    #: Leave these jobs alone, whatever any other rule says.
    never: bool = False
    #: These programs stop by their own clock, so that more time is of no use to them.
    self_timed: bool = False
    extend: Mode | None = None
    end: Mode | None = None
    preempt: Mode | None = None
    backfill: Mode | None = None
    max_extension: Cap | None = None
    #: A larger cap for a job whose forecast rests on steps counted towards a known total.
    max_counted_extension: Cap | None = None
    max_request: Cap | None = None
    user_budget: Budget | None = None
    account_budget: Budget | None = None
    user_gpu_budget: Budget | None = None
    account_gpu_budget: Budget | None = None

    def __post_init__(self) -> None:
        _check_budgets(self, "user_budget", "account_budget")
        _check_budgets(self, "user_gpu_budget", "account_gpu_budget", unit="GPU-hours")
