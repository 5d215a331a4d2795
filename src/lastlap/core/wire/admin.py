"""What an administrator's commands ask the controller."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from lastlap.core.checkpoints import Checkpoints
from lastlap.core.decisions import Action, Decision, Order
from lastlap.core.forecasts import Activity, Forecast, Verdict
from lastlap.core.gpus import GpuUse
from lastlap.core.jobs import Job, State
from lastlap.core.notices import Notice
from lastlap.core.wire.codec import Message
from lastlap.core.wire.hook import HookStatus, Name, Payer, Seconds

MAX_NAMES = 10_000
Names = Annotated[frozenset[Name], Meta(max_length=MAX_NAMES)]
Count = Annotated[int, Meta(ge=1, le=1_000_000)]


class JobRow(Struct, frozen=True, kw_only=True):
    """One line of `lastlap jobs`."""

    id: str
    state: State
    user: str
    name: str
    partition: str
    app: str | None
    windows: int
    elapsed_s: float
    limit_s: float | None
    requested_s: float | None
    #: The median, and the range from 10% to 90%.
    remaining_s: float | None
    remaining_low_s: float | None
    remaining_high_s: float | None
    #: The chance of finishing within the limit in force.
    p_finish: float | None
    last_phase: Verdict
    activity: Activity
    data_age_s: float | None = None
    gpus: GpuUse | None = None


class PolicyInputs(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What it takes to work out a running job's next action."""

    job: Job
    quantiles_s: tuple[float, ...] = ()
    decisions: tuple[Decision, ...] = ()
    #: There are readings that the listing had no time to forecast from.
    outdated: bool = False
    #: Why there is no forecast.
    doubt: str = ""
    counted: bool = False
    chained: bool = False
    checkpoints: Checkpoints | None = None


class AskJobs(Message, frozen=True, kw_only=True):
    """Asks for the queue and the jobs that ended lately. Answered with `JobRows`."""

    #: A job must have one of each set that is not empty.
    users: Names = frozenset()
    partitions: Names = frozenset()
    nodes: Names = frozenset()
    ended_within_s: Annotated[float, Meta(ge=0, le=1e12)] = 3600.0
    #: The `more_after` of the page before.
    after: int = 0


class JobRows(Message, frozen=True, kw_only=True):
    """Jobs, in the order in which the controller heard of them."""

    jobs: tuple[JobRow, ...]
    #: How long ago the hook last reported; `None` if it has not since the controller started.
    queue_age_s: float | None
    paused: bool = False
    #: By id, for the jobs that are running.
    footings: dict[str, PolicyInputs] = {}
    #: Where this page left off, if there may be more.
    more_after: int | None = None


class AskExplanation(Message, frozen=True):
    """Asks about the latest attempt with this id, printed or raw. Answered with `Explanation`."""

    id: Name


class ForecastSample(Struct, frozen=True, array_like=True):
    """The time that a job was thought to need at one age: 10%, median and 90%."""

    age_s: float
    low_s: float
    middle_s: float
    high_s: float


class Explanation(Message, frozen=True, kw_only=True):
    """All that is known about one attempt."""

    row: JobRow
    job: Job
    #: Of an ended job, the last one made while it ran.
    forecast: Forecast
    decisions: tuple[Decision, ...]
    #: The main channels' rates (gauges' values) over equal spans of the job's life.
    rates: dict[str, tuple[float | None, ...]]
    outlooks: tuple[ForecastSample, ...] = ()
    footing: PolicyInputs | None = None
    #: Those that wait for the hook, oldest first.
    orders: tuple[Order, ...] = ()
    #: Buffered output seems to hide the running job's progress.
    buffered: bool = False


class AskDecisions(Message, frozen=True, kw_only=True):
    """Asks for the latest decisions, of one job or of all. Answered with `Entries`."""

    id: Name | None = None
    user: Name | None = None
    action: Action | None = None
    within_s: Seconds | None = None
    limit: Count = 1000


class SourceScore(Struct, frozen=True, kw_only=True):
    """How a source's forecasts, or the combined ones, compare with the endings that followed."""

    source: str
    endings: int
    #: The share of endings inside the 10-90% range; 0.8 is calibrated.
    covered: float | None
    #: The median error in the share of the run done, over all endings and the latest fifth.
    error: float | None
    recent_error: float | None
    #: The users' programs and the arrays for which it is now ignored.
    distrusted: tuple[str, ...]


class BundleRow(Struct, frozen=True, kw_only=True):
    """A bundle in use."""

    path: str
    version: str
    machines: tuple[str, ...]
    events: tuple[str, ...]
    #: Held-out scores, by part.
    scores: dict[str, dict[str, float | None]]
    #: Why the version now on disk was not loaded.
    problem: str | None


class AskModels(Message, frozen=True):
    """Answered with `ModelsStatus`."""


class ModelsStatus(Message, frozen=True, kw_only=True, tag="Models"):
    """What forecasts are made from, and how they have done."""

    bundles: tuple[BundleRow, ...]
    #: How many finished runs pace holds, by program.
    learned: dict[str, int]
    sources: tuple[SourceScore, ...]


class AskStatus(Message, frozen=True):
    """Answered with `Status`."""


class Status(Message, frozen=True, kw_only=True):
    """The controller's release and clock, and what it knows of the hook."""

    version: str
    time: float
    paused: bool
    queue_age_s: float | None
    #: How far the controller's clock is ahead of the hook's.
    hook_skew_s: float | None
    hook: HookStatus | None

    def hook_differs(self, digest: str) -> bool:
        """Whether the hook is known to run with other settings than those with this digest."""
        return self.hook is not None and self.hook.settings not in ("", digest)


class NodeRow(Struct, frozen=True, kw_only=True):
    """One line of `lastlap nodes`."""

    name: str
    #: `missing` runs a job, but no daemon of that name has reported.
    state: Literal["up", "silent", "missing"]
    jobs: int
    #: How many of those it has reported on lately.
    watched: int
    heard_s: float | None = None
    #: How far the controller's clock is ahead of the node's.
    skew_s: float | None = None
    machine: str | None = None
    #: What it cannot measure, and why.
    absent: dict[str, str] = {}
    #: The GPUs and MIG instances that it can read.
    gpus: int = 0
    gpu_models: str | None = None


class AskNodes(Message, frozen=True):
    """Answered with `Nodes`."""


class Nodes(Message, frozen=True):
    """In no particular order."""

    nodes: tuple[NodeRow, ...]


class AskBudgets(Message, frozen=True):
    """Asks what has been drawn within a window. Answered with `Budgets`."""

    window_s: Seconds
    billing: bool = False
    #: These are listed even if they have drawn nothing.
    also: Annotated[dict[Payer, Name], Meta(max_length=3)] = {}
    gpus_counted: bool = False


class BudgetUseRow(Struct, frozen=True):
    """What one user, account or array has drawn, and what `observe` mode would have on top."""

    payer: Payer
    name: str
    core_s: float
    observed_core_s: float
    #: What its own jobs have run within the window.
    usage_core_s: float = 0.0
    gpu_s: float = 0.0
    observed_gpu_s: float = 0.0
    usage_gpu_s: float = 0.0


class Budgets(Message, frozen=True):
    """One that has drawn nothing is left out."""

    drawn: tuple[BudgetUseRow, ...]


class SetPaused(Message, frozen=True):
    """Answered with the `Status` from before it."""

    paused: bool
    by: Name


class ResetTrust(Message, frozen=True, kw_only=True):
    """Forgets the sources' misses on a user's jobs. Answered with `TrustRestored`."""

    user: Name
    #: `None` for all the user's programs.
    app: Name | None = None
    by: Name


class TrustRestored(Message, frozen=True):
    """Each source that was ignored and is no longer, and for what."""

    sources: tuple[str, ...]


class PlaceOrder(Message, frozen=True, kw_only=True):
    """Leaves an order for the hook's next cycle. Answered with `Ordered`."""

    id: Name
    action: Literal["extend", "exempt"]
    by: Name
    extra_s: Seconds = 0.0


class Ordered(Message, frozen=True):
    """The decision that answers the order will have `serial` as its `order`."""

    id: str
    #: The serial of the job's latest decision, which the first release's commands wait on.
    after: int
    status: Status
    serial: int = 0
    #: How many orders for the job come first. The hook takes one in each cycle.
    ahead: int = 0


class AskEndings(Message, frozen=True, kw_only=True):
    """Asks for the attempts that ended within a period. Answered with `EndingsPage`."""

    since: Seconds
    until: Seconds
    #: Where the page before left off, among those that ended just at `since`.
    after: Annotated[int, Meta(ge=0, le=2**62)] = 0


class EndedJob(Struct, frozen=True, kw_only=True):
    """An ended attempt, with what was foreseen and decided."""

    job: Job
    app: str = ""
    windows: int = 0
    #: The last forecast that was made while it ran.
    quantiles_s: tuple[float, ...] = ()
    chained: bool = False
    outlooks: tuple[ForecastSample, ...] = ()
    decisions: tuple[Decision, ...] = ()
    notices: tuple[Notice, ...] = ()


class EndingsPage(Message, frozen=True):
    """Oldest first, and the request for the rest, if there is more."""

    endings: tuple[EndedJob, ...]
    rest: AskEndings | None


#: These are journalled with who asked.
Signed = SetPaused | PlaceOrder | ResetTrust
_ClusterQuery = AskStatus | AskNodes | AskModels | AskBudgets | AskEndings
AdminRequest = AskJobs | AskExplanation | AskDecisions | _ClusterQuery | Signed
