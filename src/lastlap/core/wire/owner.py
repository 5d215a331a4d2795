"""What a job's owner asks. The daemon on the owner's host vouches for who is asking."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from lastlap.core.forecasts import Activity
from lastlap.core.gpus import GpuUse
from lastlap.core.jobs import State
from lastlap.core.wire.codec import Message
from lastlap.core.wire.hook import Payer, Seconds, Serial

#: Where the two units serve. A host may run both, and the login daemon sees more.
LOGIN_SOCKET, NODE_SOCKET = Path("/run/lastlap-login/socket"), Path("/run/lastlap-node/socket")
MAX_REQUEST_BYTES = 1024
MAX_ANSWER_BYTES = 8 << 20
#: Each user may make so many requests a second, and so many at once after a rest.
REQUESTS_PER_S, REQUEST_BURST = 10, 50
TOO_OFTEN = f"you may make {REQUESTS_PER_S} requests a second; try again soon"
TIME_REQUESTS_PER_HOUR = 100
MAX_LISTED = 1000

Name = Annotated[str, Meta(max_length=256)]


class OwnJob(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One line of `lastlap status`."""

    id: str
    state: State
    #: When this was true, by the controller's clock.
    as_of: float
    name: str = ""
    app: str | None = None
    elapsed_s: float = 0.0
    limit_s: float | None = None
    requested_s: float | None = None
    #: The median, and the range from 10% to 90%.
    remaining_s: float | None = None
    remaining_low_s: float | None = None
    remaining_high_s: float | None = None
    p_finish: float | None = None
    activity: Activity = "unknown"
    #: Why there is no forecast.
    doubt: str | None = None
    #: A sentence, if it will miss its limit, and the limit that it needs.
    warning: str | None = None
    suggested_limit_s: float | None = None
    #: What the hook is likely to do at the limit, and whether it will only record that.
    next_action: str | None = None
    observed: bool = False
    #: The time that its owner has asked for, while that request is open.
    open_request_s: float | None = None
    gpus: GpuUse | None = None


class AskOwnJobs(Message, frozen=True, kw_only=True):
    """Asks for the owner's jobs, or for one of them. Answered with `OwnJobs`."""

    id: Name | None = None
    most: Annotated[int, Meta(ge=1, le=MAX_LISTED)] = MAX_LISTED


class OwnJobs(Message, frozen=True, kw_only=True):
    """Running jobs first, then waiting ones, then those that ended within the hour."""

    jobs: tuple[OwnJob, ...]
    now: float
    #: How many more there are.
    left_out: int = 0
    #: Set if the hook has stopped reporting the queue, so that `jobs` may be out of date.
    hook_silent: bool = False
    #: The compute node that was asked, which knows only of its own jobs.
    node: str | None = None


class AskOwnExplanation(Message, frozen=True):
    """Answered with `OwnExplanation`."""

    id: Name


class OwnDecision(Struct, frozen=True, kw_only=True):
    """A decision as its job's owner may see it: it names no other job."""

    time: float
    action: str
    reason: str
    after_s: float | None
    applied: bool
    observed: bool
    pending: bool
    #: It notes that a request waits for a gap.
    waiting: bool


class BudgetLeft(Struct, frozen=True, kw_only=True):
    """One of the budgets that pay for a job's extra time."""

    payer: Payer
    name: str
    budget_core_s: float
    left_core_s: float
    #: `None` unless the job's GPUs are counted.
    budget_gpu_s: float | None = None
    left_gpu_s: float | None = None


class OwnExplanation(Message, frozen=True, kw_only=True):
    """What an owner may know about one job."""

    job: OwnJob
    #: How far the job says that it has come.
    progress: str | None
    #: The forecast's sources that answered, the weightiest first.
    sources: tuple[str, ...]
    #: For a job that timed out: how much longer it was last thought to need.
    lacked_s: float | None
    next_reason: str | None
    decisions: tuple[OwnDecision, ...]
    budgets: tuple[BudgetLeft, ...]
    budget_window_s: float


class AskTime(Message, frozen=True, kw_only=True):
    """Leaves a request for the hook's next cycle. Answered with `TimeAnswer`."""

    id: Name
    extra_s: Seconds
    #: It may wait for a gap.
    waits: bool = False


class AskTimeOutcome(Message, frozen=True):
    """Answered with `TimeAnswer`."""

    id: Name
    serial: Serial


class TimeAnswer(Message, frozen=True, kw_only=True):
    """A request is `open` until the hook has looked at it."""

    outcome: Literal["open", "waiting", "granted", "refused"]
    says: str = ""
    limit_s: float | None = None
    #: Of a new request: its serial, and how soon the hook should have answered.
    serial: int = 0
    within_s: float = 0.0


class AskAdvice(Message, frozen=True):
    """Answered with `OwnAdvice`."""


class LimitAdvice(Struct, frozen=True, kw_only=True):
    """One line of `lastlap advise`."""

    name: str
    app: str | None
    cores: int
    runs: int
    #: How many of the runs ran out of time.
    cut_short: int
    typical_s: float | None
    requested_s: float
    #: `None` if too many ran out of time to tell what they needed.
    suggested_limit_s: float | None


class OwnAdvice(Message, frozen=True, kw_only=True):
    """The job that ran last comes first."""

    advice: tuple[LimitAdvice, ...] = ()
    scheduler: str = ""
    #: False while the controller is reading its history.
    ready: bool = True


class ChooseNotices(Message, frozen=True):
    """With `None` it only asks. Answered with `NoticeChoice`."""

    wanted: bool | None


class NoticeChoice(Message, frozen=True):
    wanted: bool


class AskEpilog(Message, frozen=True):
    """Answered with `Epilog`."""

    id: Name


class Epilog(Message, frozen=True):
    """For the end of a job's output; none for an owner who wants no notices."""

    lines: tuple[str, ...]


OwnerRequest = (
    AskTime
    | AskTimeOutcome
    | AskOwnJobs
    | AskOwnExplanation
    | AskAdvice
    | ChooseNotices
    | AskEpilog
)
ANSWER: Any = TimeAnswer | OwnJobs | OwnExplanation | OwnAdvice | NoticeChoice | Epilog


class Vouched(Message, frozen=True, kw_only=True):
    """An owner's request, with who the kernel says that they are. Answered as the request is."""

    uid: Annotated[int, Meta(ge=0, lt=2**32)]
    user: Name
    #: The compute node that vouches, for the jobs that it holds. Only a login key may leave it out.
    node: Name | None
    request: OwnerRequest
