"""A job as a scheduler reports it, in terms common to all schedulers."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

State = Literal[
    "pending",
    "running",
    "suspended",
    "completing",
    "completed",
    "failed",
    "timeout",
    "cancelled",
    "requeued",
    "preempted",
    "unknown",
]

ENDED: frozenset[State] = frozenset(
    {"completed", "failed", "timeout", "cancelled", "requeued", "preempted"}
)

#: When decoding, the bounds refuse NaN and infinity, which JSON could not store.
Finite = Annotated[float, Meta(ge=-1e300, le=1e300)]


# A job refers to nothing that could refer back, and a queue of them would slow every collection.
class Job(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One attempt at a job. Instants are epoch seconds, and unknown is `None`."""

    #: The id as the scheduler prints it, such as `5200_2`.
    id: str
    #: The id that the job has on its nodes, such as `5217`.
    raw_id: str
    state: State
    name: str = ""
    user: str = ""
    uid: int | None = None
    account: str = ""
    partition: str = ""
    qos: str = ""
    #: The id shared by all tasks of the job's array.
    array: str | None = None
    submit: Finite | None = None
    start: Finite | None = None
    end: Finite | None = None
    #: Time run so far, suspensions aside.
    elapsed_s: Finite = 0.0
    #: The limit in force; `None` when there is none.
    limit_s: Finite | None = None
    #: The walltime that the owner asked for, whatever we have done to the limit since.
    requested_s: Finite | None = None
    nodes: tuple[str, ...] = ()
    cores: int = 1
    #: On all its nodes together.
    gpus: int = 0
    #: Their type; empty if any will do, or if the scheduler does not say.
    gpu_type: str = ""
    #: How many it is sure to have on each of its nodes.
    gpus_per_node: int = 0
    #: What the scheduler bills for it in each unit of time; 0 if it does not say.
    billing: int = 0
    #: On all its nodes together.
    memory_mb: int = 0
    #: How often the job has been requeued.
    restarts: int = 0
    #: The reservation that the job runs in.
    reservation: str = ""
    #: The owner said that the limit is firm.
    firm: bool = False
    #: It stops at a warning signal that is due this long before its limit; 0 if none is known.
    signal_s: Finite = 0.0
    #: The owner wants no notices about it.
    quiet: bool = False
    #: Why the scheduler cannot alter this job; empty if it can.
    fixed: str = ""
    requeueable: bool = True
    #: Higher starts sooner.
    priority: int = 0
    #: How many nodes it asks for or holds.
    node_count: int = 1
    #: It takes whole nodes.
    exclusive: bool = False
    #: Free cores and GPUs may not start it, as when it asks for features, named nodes or licences.
    particular: bool = False
    #: The raw id of the leader, for each part of a heterogeneous job.
    leader: str | None = None
    #: It waits only for resources or its turn: not held, and with no dependency unmet.
    eligible: bool = False
    #: When and where the scheduler means to start a waiting job.
    planned_start: Finite | None = None
    planned_nodes: tuple[str, ...] = ()
    #: The time that the scheduler plans with, if not the limit: `TimeMin` or `soft_walltime`.
    estimate_s: Finite | None = None
    #: Its workflow's step, where the scheduler shows that apart from the name. See `step_of`.
    step: str = ""
    #: Whether it ended with work still to do; `None` unless the controller saw it end.
    unfinished: bool | None = None

    @property
    def attempt(self) -> str:
        """Tells this attempt from a requeue of the job, and from a later job with the same id."""
        return f"{self.raw_id}@{round(self.start or 0)}"

    def rate(self, billing: bool, gpus_counted: bool = False) -> int:
        """The cores that budgets count it for. A job that is billed nothing still has a cost."""
        # A billing weight may have the GPUs in it, and their own budgets pay for those.
        billing = billing and not (gpus_counted and self.gpus)
        return (billing and self.billing) or max(self.cores, 1)

    def size(self, gpu_weight: float) -> float:
        """Its cores, with each GPU counted as so many more."""
        return self.cores + gpu_weight * self.gpus
