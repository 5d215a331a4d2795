"""A backfilling scheduler that plans several waiting jobs on named nodes, as Slurm does.

A set of nodes is an integer with a bit for each.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from operator import attrgetter, or_
from typing import Any, NamedTuple

from lastlap.core.errors import LastlapError
from lastlap.training.replay.easy import Easy
from lastlap.training.replay.predictors import Predictor
from lastlap.training.replay.workload import Task, Workload

MOST_NODES = 200_000


class _Slot(NamedTuple):
    task: Task
    start: float
    end: float
    nodes: int


def node_cores(workload: Workload) -> int:
    """The largest node of which the machine and every job take a whole number."""
    return math.gcd(workload.cores, *{job.cores for job in workload.jobs})


class NodePlanner(Easy):
    """Each pass gives the first `depth` jobs that must wait a start and nodes, in order.

    A job starts out of turn only on nodes that none of them is to have before it ends.
    """

    def __init__(self, workload: Workload, predictor: Predictor, depth: int, **options: Any):
        super().__init__(workload.cores, predictor, **options)
        self._depth = depth
        self._node_cores = node_cores(workload)
        nodes = workload.cores // self._node_cores
        if nodes > MOST_NODES:
            raise LastlapError(
                f"--plan-depth takes at most {MOST_NODES:,} nodes, and the sizes of these jobs "
                f"need {nodes:,}"
            )
        self._idle = (1 << nodes) - 1
        #: The plan for the waiting jobs; `None` until it is next needed.
        self._slots: list[_Slot] | None = None

    def planned_on(self, task: Task) -> Iterator[tuple[Task, float]]:
        if self._slots is None:
            self._slots = self._plan(starting=False)
        return ((slot.task, slot.start) for slot in self._slots if slot.nodes & task.nodes)

    def _schedule(self, newcomers: list[Task] | None = None) -> None:
        self._slots = None
        super()._schedule(newcomers)

    def _backfill(self, waiting: list[Task]) -> None:
        if any(task.cores <= self.free for task in waiting):
            self._slots = self._plan(starting=True)

    def _plan(self, *, starting: bool) -> list[_Slot]:
        """With `starting`, the jobs whose turn is now are started."""
        if not self.queue:
            return []
        ends = [end for end, _, _ in self.plan]
        # What is free once so many of the running jobs have ended.
        free = list(accumulate((task.nodes for _, _, task in self.plan), or_, initial=self._idle))
        first, *others = self.queue
        if self._shortest_first:
            others.sort(key=attrgetter("plan_s"))
        taken: list[_Slot] = []
        planned: list[_Slot] = []
        for task in (first, *others):
            if len(planned) < self._depth:
                starts = sorted({self.now, *ends, *(slot.end for slot in taken)})
            elif starting and task.cores <= self.free:
                starts = [self.now]
            else:
                continue
            if slot := self._first_slot(task, starts, ends, free, taken):
                taken.append(slot)
                if starting and slot.start == self.now:
                    self.queue.remove(task)
                    task.nodes = slot.nodes
                    super()._start(task)
                else:
                    planned.append(slot)
        return planned

    def _first_slot(
        self,
        task: Task,
        starts: list[float],
        ends: list[float],
        free: list[int],
        taken: list[_Slot],
    ) -> _Slot | None:
        count = task.cores // self._node_cores
        ended = bisect_left(free, count, key=int.bit_count)
        for start in starts[bisect_left(starts, ends[ended - 1]) if ended else 0 :]:
            nodes, end = free[bisect_right(ends, start)], start + task.plan_s
            for slot in taken:
                if slot.start < end and start < slot.end:
                    nodes &= ~slot.nodes
            if nodes.bit_count() >= count:
                return _Slot(task, start, end, _lowest(nodes, count))
        return None

    def _start(self, task: Task) -> None:
        task.nodes = _lowest(self._idle, task.cores // self._node_cores)
        super()._start(task)

    def _hold(self, task: Task) -> None:
        super()._hold(task)
        self._idle &= ~task.nodes
        self._slots = None

    def _release(self, task: Task) -> None:
        super()._release(task)
        self._idle |= task.nodes
        self._slots = None


def _lowest(nodes: int, count: int) -> int:
    def below(place: int) -> int:
        return nodes & ((1 << place) - 1)

    places = range(nodes.bit_length() + 1)
    return below(bisect_left(places, count, key=lambda place: below(place).bit_count()))
