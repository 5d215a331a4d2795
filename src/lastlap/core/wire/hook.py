"""What the hook tells and asks the controller."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from lastlap.core.decisions import Decision, Order
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job
from lastlap.core.wire.codec import Message

MAX_JOBS = 2000
#: The most forecasts, decisions or budgets in one message.
MAX_BATCH = 250
#: How many forecasts to ask for at once: the controller reads no windows while it makes them.
FORECASTS_AT_ONCE = 50
#: The most deferred extensions that are remembered: those with the nearest deadlines.
MAX_DEFERRED = 5000

Name = Annotated[str, Meta(max_length=512)]
Names = Annotated[tuple[Name, ...], Meta(max_length=MAX_BATCH)]
# The bounds also refuse NaN and infinity.
Seconds = Annotated[float, Meta(ge=0, le=1e12)]
Serial = Annotated[int, Meta(ge=0, le=2**62)]


class LimitTiming(Struct, frozen=True, kw_only=True):
    """How the scheduler enforces limits. The fields are those of the hook's `Snapshot`."""

    unit_s: Annotated[float, Meta(gt=0, le=1e12)]
    late_s: float = 0.0
    notice_s: float = 0.0
    #: By partition; may be infinite.
    grace_s: dict[str, float] = {}


class HookStatus(Struct, frozen=True, kw_only=True):
    """How the hook is doing. The counts run from its start."""

    #: Records of the latest listing that could not be read.
    unreadable: int = 0
    cycles: int = 0
    failed_cycles: int = 0
    scheduler_calls: int = 0
    writes: int = 0
    failed_writes: int = 0
    #: Jobs that reached their limit while their extension waited its turn.
    missed_deadlines: int = 0
    #: The digest of the configuration that it runs with.
    settings: str = ""
    timing: LimitTiming | None = None


class SnapshotChunk(Message, frozen=True, kw_only=True):
    """Part of what changed in the queue since the last cycle. Answered with `Synced`.

    Every cycle sends at least one. A running job is not sent again while its `elapsed_s` grows
    with the clock. A job that starts is a new attempt, and its waiting one is `gone`.
    """

    #: When the queue was read, by the hook's clock: `elapsed_s` is as of then.
    read_at: Seconds
    jobs: Annotated[tuple[Job, ...], Meta(max_length=MAX_JOBS)] = ()
    #: Attempts that have left the queue. One that had not ended has an unknown outcome.
    gone: Annotated[tuple[Name, ...], Meta(max_length=MAX_JOBS)] = ()
    #: The chunks from `first` to `last` hold the whole queue, so any other attempt is gone.
    full: bool = False
    first: bool = True
    last: bool = True
    status: HookStatus | None = None


class Synced(Message, frozen=True, kw_only=True):
    """The answer to a chunk."""

    #: The controller has not had the `first` chunk of a `full` snapshot since it started.
    wants_full: bool = False


class AskStarted(Message, frozen=True):
    """Asks for the started attempts as the last hook reported them. Answered with `Started`."""

    #: The `more_after` of the page before.
    after: Serial = 0


class Started(Message, frozen=True):
    """Attempts that have not ended, without their nodes, and with `elapsed_s` as of now."""

    jobs: tuple[Job, ...]
    #: Where this page left off, if there may be more.
    more_after: int | None = None


class AskForecasts(Message, frozen=True, kw_only=True):
    """Answered with `Forecasts`. That of a waiting job is its whole runtime, from history."""

    attempts: Names
    #: A decision on these is near, so their nodes should sample continuously for `near_s`.
    near: bool = False
    near_s: Seconds = 60.0


class Forecasts(Message, frozen=True):
    """By attempt. One that is left out has no forecast."""

    forecasts: dict[str, Forecast]


class Lease(Message, frozen=True, kw_only=True):
    """Asks to be the one hook that acts; `for_s` 0 gives that up. Answered with `LeaseState`."""

    holder: Name
    for_s: Seconds
    #: A holder that the asker knows to be dead.
    replaces: Name = ""
    #: How far back this hook's budgets count, so that the journal keeps those grants.
    window_s: Seconds | None = None


class JobComment(Struct, frozen=True):
    """A notice, to be left in the comment of a job."""

    serial: Serial
    attempt: str
    text: str


class CloseComments(Message, frozen=True):
    """Names the comments that were written, or never can be. Answered with `Done`."""

    serials: Annotated[tuple[Serial, ...], Meta(max_length=MAX_BATCH)]


#: Fewer than the hook looks at in a cycle for early grants, so that others still get their turn.
OVERRUNNING_AT_ONCE = 200


class LeaseState(Message, frozen=True, kw_only=True, tag="Standing"):
    """Who holds the lease, and what waits for that hook."""

    holder: str
    #: Differs whenever anyone else may have written the journal since the last answer.
    term: str = ""
    paused: bool = False
    pending: tuple[Decision, ...] = ()
    orders: tuple[Order, ...] = ()
    #: Owners' requests. They travel apart, so that no hook takes one for an administrator's order.
    requests: tuple[Order, ...] = ()
    #: As the last `Defer` gave them.
    deferred: dict[str, float] = {}
    comments: tuple[JobComment, ...] = ()
    #: Raw ids whose renewed forecasts say that they may miss their limits. Each is given once.
    overrunning: tuple[str, ...] = ()


class AskLedger(Message, frozen=True, kw_only=True):
    """Asks for the decisions on these raw ids. Answered with `Entries`."""

    raw_ids: Annotated[tuple[Name, ...], Meta(max_length=MAX_JOBS)]


class AppendDecisions(Message, frozen=True, kw_only=True, tag="Record"):
    """Journals decisions, all or none. Answered with `Entries`, which have their serials."""

    holder: Name
    decisions: Annotated[tuple[Decision, ...], Meta(max_length=MAX_BATCH)]
    #: The orders that these carry out.
    orders: Annotated[tuple[Serial, ...], Meta(max_length=MAX_BATCH)] = ()


class Entries(Message, frozen=True):
    """Decisions, oldest first."""

    decisions: tuple[Decision, ...]


class Outcome(Struct, frozen=True):
    """What became of a pending decision: applied, unless there is an error."""

    serial: Serial
    error: Name = ""


class CloseDecisions(Message, frozen=True, kw_only=True, tag="Settle"):
    """Closes pending decisions. Answered with `Done`."""

    holder: Name
    outcomes: Annotated[tuple[Outcome, ...], Meta(max_length=MAX_BATCH)]


class Defer(Message, frozen=True, kw_only=True):
    """Names the jobs whose extension waits its turn, replacing the last. Answered with `Done`."""

    holder: Name
    #: Their limits, by raw id.
    limits_s: Annotated[dict[Name, Seconds], Meta(max_length=MAX_DEFERRED)]


Payer = Literal["user", "account", "array"]


class AskSpent(Message, frozen=True, kw_only=True):
    """Asks for the core-seconds drawn within a window. Answered with `Spent`."""

    payer: Payer
    names: Names
    window_s: Seconds
    #: Also count what `observe` mode would have drawn.
    observed: bool = False


class AskUsage(Message, frozen=True, kw_only=True):
    """Asks for the core-seconds that jobs have run within a window. Answered with `Spent`."""

    payer: Payer
    names: Names
    window_s: Seconds
    #: Count each job for its billing weight.
    billing: bool = False
    #: But count a job with GPUs for its cores.
    gpus_counted: bool = False


class AskTrials(Message, frozen=True, kw_only=True):
    """Asks how many attempts had a trial extension. Answered with `Spent`, by program."""

    user: Name
    apps: Names
    observed: bool = False


class Spent(Message, frozen=True):
    """By name; one that is left out has drawn nothing."""

    amounts: dict[str, float]
    #: The GPU-seconds, where `amounts` are core-seconds.
    gpu_s: dict[str, float] = {}


JournalRequest = Lease | AskLedger | AppendDecisions | CloseDecisions | Defer | AskSpent | AskTrials
HookRequest = SnapshotChunk | AskStarted | AskForecasts | AskUsage | CloseComments | JournalRequest
