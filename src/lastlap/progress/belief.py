"""What is believed of a job's progress, and how one belief follows another."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

Layer = Literal["reported", "reader", "learned", "guessed"]

#: A share that slips by less than this is held, whichever count it comes from.
_SLIP = 0.05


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


def share_of(done: float, total: float) -> float | None:
    """None if this cannot be the total. The last step may overshoot a little."""
    return min(done / total, 1.0) if 0 < total < 1e18 and 0 <= done <= 1.02 * total else None


def has_stalled(began_s: float, moved_s: float, age_s: float) -> bool:
    """A count that was brief, and long ago, was part of the start-up."""
    return age_s > 2 * moved_s and age_s - moved_s > 4 * (moved_s - began_s)


class Succession:
    """Holds a share against small slips, and starts a revision at a real fall."""

    def __init__(self) -> None:
        self._last: Belief | None = None

    def follow(self, belief: Belief | None, age_s: float) -> Belief | None:
        if belief is None:
            return None
        last = self._last
        revision, moved_s = last.revision if last else 0, age_s
        if last and belief.share <= last.share:
            same = (belief.source, belief.total) == (last.source, last.total)
            if last.share - belief.share <= _SLIP or (same and belief.share >= last.share / 2):
                belief = replace(belief, share=last.share, done=last.done if same else belief.done)
                moved_s = last.moved_s
            else:
                revision += 1
        self._last = replace(belief, revision=revision, moved_s=moved_s)
        return self._last
