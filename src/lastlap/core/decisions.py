"""What the hook decided about a job, as the journal keeps it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct

from lastlap.core.jobs import Finite

if TYPE_CHECKING:
    from lastlap.core.config.hook import Feature


class Kind(NamedTuple):
    """What the rest of lastlap needs to know about one action."""

    #: A `note` changes nothing in the scheduler, and a `verdict` is a note that binds nobody. A
    #: `limit` sets the limit to `after_s`. A `hold` or a `call` is made by the `Scheduler` method
    #: of the action's name; a hold stays in the job's marker until it lapses or is released.
    effect: Literal["verdict", "note", "limit", "hold", "call", "pause"]
    #: The table of the configuration whose mode allows it; `None` if every mode does.
    feature: "Feature | None" = None
    #: It counts against the job's cap.
    grants: bool = False


ACTIONS = {
    "extend": Kind("limit", "extend", grants=True),  # raise the limit
    "refuse": Kind("verdict", "extend"),  # let a job run into its limit
    "leave": Kind("verdict", "extend"),  # it should finish within the limit that it has
    "return": Kind("limit", "extend"),  # give back early time that it turns out not to need
    "end": Kind("limit", "end"),  # take our extension back
    "cancel": Kind("call", "end"),  # end it within the site's own grace
    "restore": Kind("limit", "extend"),  # give a requeued job its owner's limit again
    "inherit": Kind("note", grants=True),  # a requeued job started with our extension still on it
    "exempt": Kind("note"),  # leave it alone from now on
    "shield": Kind("hold", "preempt"),  # keep preemption off it
    "steer": Kind("hold", "preempt"),  # name the jobs that this waiting job may preempt
    "requeue": Kind("call", "preempt"),  # preempt it
    "admit": Kind("note", "preempt"),  # others are being requeued for this waiting job
    "lift": Kind("hold", "backfill"),  # put this waiting job first
    "estimate": Kind("hold", "backfill"),  # have the scheduler plan with our forecast
    "release": Kind("call"),  # undo a hold
    "pause": Kind("pause"),
    "resume": Kind("pause"),
}

if TYPE_CHECKING:
    Action = str
else:
    Action = Literal[*ACTIONS]


def _with_effect(*effects: str) -> frozenset[Action]:
    return frozenset(action for action, kind in ACTIONS.items() if kind.effect in effects)


VERDICTS, NOTES = _with_effect("verdict"), _with_effect("verdict", "note")
LIMITS, HOLDS = _with_effect("limit"), _with_effect("hold")
GRANTS = frozenset(action for action, kind in ACTIONS.items() if kind.grants)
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
    #: What it draws from the budgets. A `return` has less than zero, which counts once applied.
    core_s: Finite = 0.0
    #: Likewise from the budgets of GPU-hours.
    gpu_s: Finite = 0.0
    #: The limit that the budgets have then paid for: above `after_s` by what is reserved.
    paid_s: Finite | None = None
    #: The job's cores, and what the budgets count it for. Both are 0 in older journals.
    cores: int = 0
    rate: int = 0
    gpus: int = 0
    #: The attempt has since ended within its owner's walltime.
    unused: bool = False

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
    def early(self) -> bool:
        """It gives time long before the limit."""
        return self.action == "extend" and self.cause == "early"

    @property
    def stands(self) -> bool:
        """It took effect, or may have."""
        if self.action in NOTES:
            return not self.observed and self.action not in VERDICTS
        return self.applied or self.pending or self.error == UNCONFIRMED


class Order(Struct, frozen=True, kw_only=True):
    """An administrator's order or an owner's request (`ask`), for the hook to decide on."""

    serial: int = 0
    attempt: str
    action: Literal["extend", "exempt", "ask"]
    by: str
    extra_s: Finite = 0.0
    #: Of a request: whether it may wait for a gap, when it was placed by the hook's clock, and the
    #: serial of the job's latest decision then.
    waits: bool = False
    placed: Finite = 0.0
    after: int = 0

    def deferral(self, decisions: Iterable[Decision]) -> Decision | None:
        """Among its job's decisions, the note that this request waits for a gap."""
        return next((d for d in decisions if d.cause == "waiting" and d.serial > self.after), None)

    @property
    def raw_id(self) -> str:
        return self.attempt.rpartition("@")[0]
