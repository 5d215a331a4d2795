"""A profile: everything measured about one run of a program."""

from msgspec import Struct, field

from lastlap.core.beliefs import ProgressHistory
from lastlap.core.jobs import State
from lastlap.core.machine import Machine
from lastlap.core.series import Series


class Profile(Struct, frozen=True, kw_only=True):
    """One run. Only a `completed` run has a natural ending; any other is a lower bound."""

    app: str
    #: Names the input, so that evaluation can hold all its runs out together.
    input: str = ""
    user: str = ""
    outcome: State = "completed"
    duration_s: float
    period_s: float
    recorded_at: float | None = None
    machine: Machine = field(default_factory=Machine)
    #: One for each node or MPI rank; a job's totals are their sum.
    series: tuple[Series, ...]
    #: Instruction-level metrics by name, from bursts early in the run.
    mica: dict[str, float] = {}
    #: Share of the time that each multiplexed event was really counted.
    coverage: dict[str, float] = {}
    #: Why a channel or `mica` is missing, by its name.
    absent: dict[str, str] = {}
    #: Labels from the recorder, such as `dwarf` or `negative`.
    tags: dict[str, str] = {}
    #: From `record` alone, since it holds the numbers that the job stated.
    progress: ProgressHistory | None = None
