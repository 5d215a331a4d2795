"""Tells a share from a count, and how one belief follows another."""

from msgspec.structs import replace

from lastlap.core.beliefs import Belief

#: A share that slips by less than this is held, whichever count it comes from.
_SLIP = 0.05


def share_of(done: float, total: float) -> float | None:
    """None if this cannot be the total. The last step may overshoot a little."""
    return min(done / total, 1.0) if 0 < total < 1e18 and 0 <= done <= 1.02 * total else None


def has_stalled(began_s: float, moved_s: float, age_s: float) -> bool:
    """A count that was brief, and long ago, was part of the start-up."""
    return age_s > 2 * moved_s and age_s - moved_s > 4 * (moved_s - began_s)


class RevisionTracker:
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
