"""What is believed of a job's progress."""

from typing import Literal

from msgspec import Struct

Layer = Literal["reported", "reader", "learned", "guessed"]


class Belief(Struct, frozen=True):
    """How far a job has come. No field holds text of the job's."""

    share: float
    done: float
    total: float
    layer: Layer
    #: Where the total came from, such as "nsteps in GROMACS's log".
    source: str
    unit: str = "step"
    #: The job may stop before its total.
    cap: bool = False
    #: How long earlier runs went on after their last step, where that was learned.
    after_s: float | None = None
    #: Within a revision the share never falls. The next begins when a count proves not to be the
    #: whole job, as when a second program starts. Earlier shares then say nothing of the rate.
    revision: int = 0
    #: The job's age when this share was first believed.
    moved_s: float = 0.0
