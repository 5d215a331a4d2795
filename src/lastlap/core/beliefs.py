"""What is believed of a job's progress, and how the beliefs went over a recorded run."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from lastlap.core.run_numbers import RunNumbers

Layer = Literal["reported", "reader", "learned", "guessed"]
#: Who keeps a job's output from being read, if anyone does.
UnreadBy = Literal["", "site", "owner"]
Source = Annotated[str, Meta(max_length=128)]
Unit = Annotated[str, Meta(max_length=32)]
# The bounds also refuse NaN and infinity.
Quantity = Annotated[float, Meta(ge=0, le=1e19)]


class Belief(Struct, frozen=True, omit_defaults=True):
    """How far a job has come. No field holds text of the job's."""

    share: Annotated[float, Meta(ge=0, le=1)]
    done: Quantity
    total: Quantity
    layer: Layer
    #: Where the total came from, such as "nsteps in GROMACS's log".
    source: Source
    unit: Unit = "step"
    #: The job may stop before its total.
    cap: bool = False
    #: How long earlier runs went on after their last step, where that was learned.
    after_s: Quantity | None = None
    #: Within a revision the share never falls. The next begins when a count proves not to be the
    #: whole job, as when a second program starts. Earlier shares then say nothing of the rate.
    revision: Annotated[int, Meta(ge=0)] = 0
    #: The job's age when this share was first believed.
    moved_s: Quantity = 0.0
    #: The chance of reaching a cap, where earlier runs have shown it.
    reached: Annotated[float, Meta(ge=0, le=1)] | None = None

    def sentence(self) -> str:
        """As in "step 6,300 of 10,000, from nsteps in GROMACS's log"."""
        total = f"{'at most ' * self.cap}{self.total:,.10g}"
        done = float(f"{self.done:.6g}") if self.done % 1 else self.done
        return f"{self.unit} {done:,.10g} of {total}, from {self.source}"


class LayerBeliefs(Struct, frozen=True, omit_defaults=True):
    """What the layers that need no earlier run believed, from this age on."""

    age_s: float
    reported: Belief | None = None
    reader: Belief | None = None
    guessed: Belief | None = None
    #: False while a reader rules out guesses.
    allows_guesses: bool = True


class ProgressHistory(Struct, frozen=True):
    """All that replaying a run's progress takes. It holds stated numbers, so is never sent."""

    numbers: RunNumbers
    changes: tuple[LayerBeliefs, ...]
