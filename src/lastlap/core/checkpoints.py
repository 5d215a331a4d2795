"""What is known of a job's checkpoints, and how much of its work they leave at risk."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from lastlap.core.beliefs import Quantity

#: The chance that a job can restart from regular writes, when nothing else says that it can.
GUESS_CHANCE = 0.5


class Checkpoints(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Instants are ages of the job."""

    #: The job said so itself. Otherwise they are a guess from its writes.
    reported: bool = False
    #: The work up to here is saved.
    last_s: Quantity
    period_s: Quantity
    #: How long one takes to write, at most; zero if that is not known.
    write_s: Quantity = 0.0
    #: The next should be complete by then. `None` once it is long overdue.
    next_s: Quantity | None = None
    #: One may be under way.
    writing: bool = False

    def shifted(self, by_s: float) -> "Checkpoints":
        next_s = None if self.next_s is None else max(self.next_s + by_s, 0.0)
        return replace(self, last_s=max(self.last_s + by_s, 0.0), next_s=next_s)

    def unsaved_s(self, age_s: float) -> float:
        """The work that an end at that age loses, if the checkpoints before it come on time."""
        since_s = max(age_s - self.last_s, 0.0)
        if self.next_s is None or age_s < self.next_s or not self.period_s:
            return since_s
        return (age_s - self.next_s) % self.period_s + self.next_s - self.last_s - self.period_s


def of_whole_job(nodes: Sequence[Checkpoints]) -> Checkpoints | None:
    """One node's report speaks for all. Guessed work is saved only when every node has written."""
    writing = any(node.writing for node in nodes)
    if reports := [node for node in nodes if node.reported]:
        return replace(max(reports, key=lambda node: node.last_s), writing=writing)
    if not nodes:
        return None
    oldest = min(nodes, key=lambda node: node.last_s)
    # A node that has not yet seen the latest checkpoint is about to.
    same = (n.next_s for n in nodes if n.next_s and n.last_s < oldest.last_s + oldest.period_s / 2)
    return replace(oldest, next_s=max(same, default=None), writing=writing)
