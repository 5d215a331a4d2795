"""Finds the array tasks that squeue leaves out.

squeue folds a waiting task that has a record of its own, such as a requeued one, into its array's
range of unstarted tasks. It lists the task when asked for it by id.
"""

from collections.abc import Callable, Iterable, Sequence

from lastlap.core.jobs import ENDED, Job

#: A search has squeue print a line for every waiting task, so between searches we go by memory.
_SEARCH_EVERY_S = 300.0


class FoldedTasks:
    """`search` gives the raw ids of all waiting jobs, folded or not."""

    def __init__(self, search: Callable[[], Iterable[str]]) -> None:
        self._search = search
        self._search_due = -_SEARCH_EVERY_S
        #: The array of each unfinished task that was last seen, by raw id.
        self._arrays: dict[str, str] = {}

    def missing_from(self, jobs: Sequence[Job], now: float) -> list[str]:
        """The raw ids to ask for, beyond this listing."""
        ranges = {job.array for job in jobs if job.array and job.id.endswith("]")}
        if not ranges:
            return []
        wanted = {raw_id for raw_id, array in self._arrays.items() if array in ranges}
        if now >= self._search_due:
            wanted.update(self._search())
        return sorted(wanted.difference(job.raw_id for job in jobs))

    def remember(self, jobs: Sequence[Job], now: float) -> None:
        """Takes the listing once it is whole."""
        self._arrays = {j.raw_id: j.array for j in jobs if j.array and j.state not in ENDED}
        if now >= self._search_due:
            self._search_due = now + _SEARCH_EVERY_S
