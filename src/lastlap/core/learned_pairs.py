"""What ended runs have shown of which rising number ends at which stated number."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from lastlap.core.beliefs import Quantity
from lastlap.core.run_numbers import StatedNumber

MAX_PAIRS = 24
MAX_DIGESTS = 4
#: A pair that has been overshot is dropped, until it has held this many times as often.
HELD_PER_MISLED = 4

Natural = Annotated[int, Meta(ge=0, le=1 << 48)]
#: The counter ends at the first number, or at the product, quotient or sum of two.
Form = Literal["", "*", "/", "+"]


class SlotPair(Struct, frozen=True, array_like=True):
    """Slots only: no number of the job's."""

    counter: Natural
    stated: Natural
    form: Form = ""
    second: Natural = 0
    #: Between the units of the two, as from picoseconds to femtoseconds.
    scale: Annotated[float, Meta(ge=1e-18, le=1e18)] = 1.0

    def total(self, stated: Mapping[int, StatedNumber]) -> float | None:
        first, second = stated.get(self.stated), stated.get(self.second)
        if first is None or not self.form:
            return self.scale * first.value if first else None
        return self.scale * combined(first.value, self.form, second.value) if second else None


def combined(first: float, form: Form, second: float) -> float:
    return first * second if form == "*" else first / second if form == "/" else first + second


class PairEvidence(Struct, frozen=True, array_like=True):
    """What runs have shown of one pair."""

    pair: SlotPair
    #: Runs whose counter ended at the total, short of it, and beyond it.
    held: Natural = 0
    early: Natural = 0
    misled: Natural = 0
    #: How unlike a coincidence it looked, by its names, its precision and its form.
    score: Annotated[float, Meta(ge=-1e6, le=1e6)] = 0.0
    #: One-byte digests of the totals at which it held, to tell whether they differed.
    digests: Annotated[tuple[Natural, ...], Meta(max_length=MAX_DIGESTS)] = ()
    #: 1 for a counter from 0; -1 for one that is printed as its step begins.
    shift: Annotated[int, Meta(ge=-8, le=8)] = 0
    relative: bool = False
    after_s: Quantity | None = None
    #: Chance could well have given it, so it is not used until it holds at a second total.
    doubtful: bool = False
    #: Of the runs that held and that ended early, those whose total a reader took for a cap.
    capped_held: Natural = 0
    capped_early: Natural = 0

    def of_one_run(self) -> "PairEvidence":
        """A node's word counts as one run, whatever it says."""
        held, early = min(self.held, 1), min(self.early, 1)
        return replace(
            self,
            held=held,
            early=early,
            misled=min(self.misled, 1),
            capped_held=min(self.capped_held, held),
            capped_early=min(self.capped_early, early),
        )

    @property
    def rank(self) -> tuple[bool, float]:
        """Holding over different totals outweighs any one run's score."""
        kept = self.held >= HELD_PER_MISLED * self.misled
        reached = self.held / max(1, self.held + self.early)
        return kept, self.score + 6 * len(self.digests) * reached


class LearnedPairs(Struct, frozen=True):
    """What is known of one program. It holds no text and no stated number."""

    #: One run's may hold a verdict on each known pair, and as many new ones.
    pairs: Annotated[tuple[PairEvidence, ...], Meta(max_length=2 * MAX_PAIRS + 1)] = ()


class RunPairs(Struct, frozen=True):
    """What one run has shown, if it proves to have completed."""

    app: str
    key_id: int
    pairs: LearnedPairs
