"""What the hook decided about a job, as the journal keeps it."""

from typing import Literal

from msgspec import Struct

from lastlap.core.jobs import Finite

Action = Literal[
    "extend",  # raise the limit
    "refuse",  # let a job run into its limit
    "leave",  # it should finish within the limit that it has
    "end",  # take our extension back
    "cancel",  # end it within the site's own grace
    "restore",  # give a requeued job its owner's limit again
    "inherit",  # a requeued job started with our extension still on it
    "exempt",  # leave it alone from now on
    "shield",  # keep preemption off it
    "steer",  # name the jobs that this waiting job may preempt
    "requeue",  # preempt it
    "admit",  # others are being requeued for this waiting job
    "lift",  # put this waiting job first
    "estimate",  # have the scheduler plan with our forecast
    "release",  # undo a shield, steer, lift or estimate
    "pause",
    "resume",
]

#: These tell of something, and change nothing in the scheduler.
NOTES: frozenset[Action] = frozenset({"refuse", "leave", "inherit", "exempt", "admit"})
#: These set the limit to `after_s`.
LIMITS: frozenset[Action] = frozenset({"extend", "end", "restore"})
#: The error of a change whose fate was never learned. It stays charged to the budgets.
UNCONFIRMED = "it could not be confirmed"


class Decision(Struct, frozen=True, kw_only=True):
    """One decision. A change is journalled as `pending` before it is made, and settled after."""

    #: Its place in the journal; 0 until it is there.
    serial: int = 0
    time: Finite
    #: The id as the scheduler prints it.
    job: str
    attempt: str
    action: Action
    #: One sentence.
    reason: str
    #: The reason in a word, for counting: `forecast`, `unknown`, `cap`, `budget`, `reservation`...
    cause: str = ""
    #: The scheduler has taken the change.
    applied: bool = False
    #: Whether it has is not known yet.
    pending: bool = False
    #: Decided in `observe` mode, so never tried.
    observed: bool = False
    #: Why a change that was tried is not applied.
    error: str = ""
    #: Who asked, if a person did.
    by: str = ""
    #: The serial of the order that it answers, if any.
    order: int | None = None

    requested_s: Finite | None = None
    #: The limit before and after. An estimate has its own value as `after_s`.
    before_s: Finite | None = None
    after_s: Finite | None = None
    #: The chance that the job finishes in the time on offer.
    chance: Finite | None = None
    #: When a shield, steer, lift or estimate lapses.
    until: Finite | None = None
    #: What it draws from the budgets.
    core_s: Finite = 0.0

    user: str = ""
    account: str = ""
    array: str = ""
    app: str = ""
    submit: Finite | None = None
    restarts: int = 0

    @property
    def raw_id(self) -> str:
        return self.attempt.rpartition("@")[0]

    @property
    def stands(self) -> bool:
        """It took effect, or may have."""
        if self.action in NOTES:
            return not self.observed and self.action not in ("refuse", "leave")
        return self.applied or self.pending or self.error == UNCONFIRMED


class Order(Struct, frozen=True, kw_only=True):
    """An administrator's request, waiting for the hook to turn it into a decision."""

    serial: int = 0
    attempt: str
    action: Literal["extend", "exempt"]
    by: str
    extra_s: Finite = 0.0

    @property
    def raw_id(self) -> str:
        return self.attempt.rpartition("@")[0]
