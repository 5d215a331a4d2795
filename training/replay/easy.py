"""An EASY backfilling scheduler on one pool of cores, driven by events.

Ties follow pyss, the simulator behind the published figures. Within one second come corrections,
then submissions, then ends in order of start, with a pass after each submission and each end.
"""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from operator import attrgetter
from typing import Protocol

from msgspec.structs import replace

from lastlap.core.jobs import Job
from lastlap.training.replay.predictors import Hindsight, Predictor
from lastlap.training.replay.workload import Task

_OUTLIVED, _SUBMITTED, _ENDED, _CYCLE, _WOKEN, _LOOK = range(6)
#: Slowdown counts a shorter job as this long, so that trivial jobs do not make the mean.
_SHORTEST_S = 10.0


class Extender(Protocol):
    def grant_s(self, task: Task, easy: "Easy") -> float:
        """The time to add for a job that is at its limit and not done."""

    def started(self, task: Task, easy: "Easy") -> None:
        """Told of each start."""

    def replanned(self, easy: "Easy") -> None:
        """Told of each scheduling pass."""

    def look(self, tasks: list[Task], easy: "Easy") -> None:
        """Given the running jobs that it asked to look at now. It may change their limits."""

    def stopped(self, task: Task, now: float) -> None:
        """Told of each attempt that ends or is preempted."""

    def ended(self, task: Task, ran_s: float) -> None:
        """Told of each job's end."""


class Preemptor(Protocol):
    def victims(self, urgent: Task, easy: "Easy") -> tuple[list[Task], float | None]:
        """The jobs to requeue now, or else the time until which to wait for jobs to end."""


class Lifter(Protocol):
    def lift(self, front: list[Task], easy: "Easy") -> Task | None:
        """The job at the front of the queue, if any, that is to start now out of turn."""


@dataclass
class Waits:
    """Totals over the jobs that have ended."""

    jobs: int = 0
    slowdown: float = 0.0
    wait_s: float = 0.0
    max_wait_s: float = 0.0
    error_s: float = 0.0
    urgent_jobs: int = 0
    urgent_wait_s: float = 0.0
    preempted: int = 0
    preempted_core_s: float = 0.0
    preempted_gpu_s: float = 0.0


class Easy:
    """Starts jobs in order, and lets others pass the first that must wait if it loses nothing."""

    def __init__(
        self,
        cores: int,
        predictor: Predictor,
        *,
        shortest_first: bool = False,
        hindsight: Hindsight | None = None,
        extender: Extender | None = None,
        preemptor: Preemptor | None = None,
        lifter: Lifter | None = None,
    ) -> None:
        self.now = -math.inf
        self.free = cores
        self.queue: list[Task] = []
        #: The running jobs as (planned end, serial, task), soonest first.
        self.plan: list[tuple[float, int, Task]] = []
        self.waits = Waits()
        self.scheduler_model = predictor.scheduler_model
        self._predictor = predictor
        self._shortest_first = shortest_first
        self._hindsight = hindsight
        self._extender = extender
        self._preemptor = preemptor
        self._lifter = lifter
        self._events: list[tuple[float, int, int, Task]] = []
        self._serials = count(1)
        #: Waiting jobs that the scheduler plans with their limits, until the hook says otherwise.
        self._unseen: set[Task] = set()
        self._next_cycle = -math.inf
        #: Whether a job that could not start in the last pass might now.
        self._changed = False

    def run(self, tasks: Iterable[Task]) -> Waits:
        """Replays tasks that come in order of submission, until all have ended."""
        for task in tasks:
            self._until((task.submit, _SUBMITTED))
            self.now = task.submit
            self._submit(task)
        self._until((math.inf, 0))
        return self.waits

    def shadow(self) -> tuple[float, int]:
        """When the first waiting job is planned to start, and the cores that it leaves over."""
        spare = self.free - self.queue[0].cores
        start = self.now
        for end, _, task in self.plan:
            if spare >= 0 and end > start:
                break
            spare += task.cores
            start = end
        return start, spare

    def planned_on(self, task: Task) -> Iterator[tuple[Task, float]]:
        """The waiting jobs that count on a running job's cores, and when they are to start."""
        if not self.queue:
            return
        start, spare = self.shadow()
        end = task.start + task.plan_s
        if task.cores > spare and end <= start:
            yield self.queue[0], start
        if self.scheduler_model.plans_deep and end <= self.now:
            for waiting in self.queue:
                passes = waiting.plan_s <= start - self.now or waiting.cores <= spare
                if passes and self.free < waiting.cores <= self.free + task.cores:
                    yield waiting, self.now
                    return

    def look_at(self, task: Task, moment: float) -> None:
        """Has the extender look at a running job in the hook's first cycle from that moment."""
        if cycle_s := self.scheduler_model.cycle_s:
            moment = max(math.ceil(moment / cycle_s) * cycle_s, moment)
        heappush(self._events, (max(moment, self.now), _LOOK, task.serial, task))

    def set_limit(self, task: Task, limit_s: float) -> None:
        """Changes a running job's limit, and its planned end unless that is a shorter estimate."""
        self._vacate(task)
        task.plan_s = min(task.plan_s, limit_s) if task.plan_s < task.limit_s else limit_s
        task.limit_s = limit_s
        self._occupy(task)

    def _until(self, moment: tuple[float, int]) -> None:
        events = self._events
        while events and events[0][:2] < moment:
            self.now, kind, serial, task = event = heappop(events)
            if kind == _CYCLE:
                self._cycle()
            elif kind == _WOKEN:
                self._changed = True
                self._schedule()
            elif serial != task.serial:
                continue  # That attempt has ended, or was preempted.
            elif kind == _LOOK:
                self._look(task)
            elif event is not task.due:
                continue  # Its limit has changed since.
            elif kind == _OUTLIVED:
                self._outlive(task)
            else:
                self._end(task)

    def _look(self, first: Task) -> None:
        events, tasks = self._events, {first: None}
        while events and events[0][:2] == (self.now, _LOOK):
            _, _, serial, task = heappop(events)
            if serial == task.serial:
                tasks[task] = None
        limits_s = [task.limit_s for task in tasks]
        if self._extender:
            self._extender.look(list(tasks), self)
        if limits_s != [task.limit_s for task in tasks]:
            self._schedule()

    def _submit(self, task: Task) -> None:
        if self._hindsight:
            self._hindsight.submitted(task)
        self._predictor.submitted(task)
        self.waits.error_s += abs(task.predicted_s - min(task.needs_s, task.request_s))
        self._enqueue(task)
        self._schedule([task])

    def _await_cycle(self, cause: Task) -> None:
        """Only the hook's first cycle after a change is replayed; the others find nothing new."""
        if self._unseen and self._next_cycle <= self.now:
            cycle_s = self.scheduler_model.cycle_s
            self._next_cycle = (self.now // cycle_s + 1) * cycle_s
            heappush(self._events, (self._next_cycle, _CYCLE, next(self._serials), cause))

    def _cycle(self) -> None:
        front = self.queue[: self._predictor.depth]
        if self._lifter is None:
            seen = [task for task in front if task in self._unseen]
            self._unseen.difference_update(seen)
            for task in seen:
                task.plan_s = self._predictor.waiting_s(task)
            self._schedule(seen)
        elif lifted := self._lifter.lift(front[1:], self):
            self.queue.remove(lifted)
            self._start(lifted)
            # The plan now holds its whole limit, which may open a longer gap for the others.
            self._schedule()

    def _enqueue(self, task: Task) -> None:
        if self.scheduler_model.cycle_s and self._predictor.foreign:
            task.plan_s = task.limit_s
            self._unseen.add(task)
            self._await_cycle(task)
        else:
            task.plan_s = self._predictor.waiting_s(task)
        if self._preemptor is None:
            self.queue.append(task)
        else:
            insort(self.queue, task, key=lambda each: (not each.urgent, each.submit))
            self._changed = True

    def _schedule(self, newcomers: list[Task] | None = None) -> None:
        # A job that ends just as planned frees its cores from the start of that second.
        while self.plan and self.plan[0][0] <= self.now:
            self._release(self.plan.pop(0)[2])
            self._changed = True
        queue = self.queue
        while queue:
            if self._predictor.guard(queue, self.now):
                self._replan()
            first = queue[0]
            if first.cores > self.free and first.urgent and self._preempt_for(first):
                return
            if first.cores > self.free:
                break
            self._start(queue.pop(0))
            self._changed = True
        if len(queue) > 1 and self.free:
            # Time alone helps no job to fit, so without a change only a newcomer can.
            self._backfill(queue if self._changed or newcomers is None else newcomers)
        self._changed = False
        if self._extender:
            self._extender.replanned(self)

    def _replan(self) -> None:
        for task in self.queue:
            if task not in self._unseen:
                task.plan_s = self._predictor.waiting_s(task)
        self._changed = True

    def _backfill(self, waiting: list[Task]) -> None:
        free = self.free
        fitting = [task for task in waiting if task.cores <= free]
        if not fitting:
            return
        shadow, spare = self.shadow()
        gap_s = shadow - self.now
        fitting = [task for task in fitting if task.plan_s <= gap_s or task.cores <= spare]
        if self._shortest_first:
            fitting.sort(key=attrgetter("plan_s"))
        for task in fitting:
            if task.cores > self.free:
                continue
            if task.plan_s > gap_s:
                if task.cores > spare:
                    continue
                spare -= task.cores
            self.queue.remove(task)
            self._start(task)

    def _start(self, task: Task) -> None:
        self._unseen.discard(task)
        task.start = self.now
        task.serial = next(self._serials)
        task.first_plan_s = task.plan_s
        self._occupy(task)
        self._await_cycle(task)
        if self._extender:
            self._extender.started(task, self)

    def _hold(self, task: Task) -> None:
        self.free -= task.cores

    def _release(self, task: Task) -> None:
        self.free += task.cores

    def _expect(self, task: Task, moment: float, kind: int) -> None:
        task.due = (moment, kind, task.serial, task)
        heappush(self._events, task.due)

    def _occupy(self, task: Task) -> None:
        self._hold(task)
        insort(self.plan, (task.start + task.plan_s, task.serial, task))
        if task.needs_s > task.plan_s:
            self._expect(task, task.start + task.plan_s, _OUTLIVED)
        else:
            self._expect(task, task.start + task.needs_s, _ENDED)

    def _vacate(self, task: Task) -> None:
        place = bisect_left(self.plan, (task.start + task.plan_s, task.serial))
        if place < len(self.plan) and self.plan[place][2] is task:
            del self.plan[place]
            self._release(task)
        self._changed = True

    def _outlive(self, task: Task) -> None:
        if task.plan_s < task.limit_s:
            plan_s = self._predictor.outlived_s(task, self.now)
        elif self._extender and (grant_s := self._extender.grant_s(task, self)) > 0:
            plan_s = task.limit_s = task.limit_s + grant_s
        else:
            self._expect(task, self.now, _ENDED)
            return
        self._vacate(task)
        task.plan_s = plan_s
        self._occupy(task)

    def _stop(self, task: Task) -> None:
        self._vacate(task)
        if self._extender:
            self._extender.stopped(task, self.now)
        task.serial, task.due = 0, None

    def _end(self, task: Task) -> None:
        self._stop(task)
        ran_s = min(task.needs_s, task.limit_s)
        wait_s = task.start - task.submit
        waits = self.waits
        waits.jobs += 1
        waits.slowdown += max(1.0, (wait_s + ran_s) / max(ran_s, _SHORTEST_S))
        waits.wait_s += wait_s
        waits.max_wait_s = max(waits.max_wait_s, wait_s)
        if task.urgent:
            waits.urgent_jobs += 1
            waits.urgent_wait_s += wait_s
        if self._extender:
            self._extender.ended(task, ran_s)
        job = _as_ended(task, ran_s)
        self._predictor.ended(job)
        if self._hindsight:
            self._hindsight.ended(job)
        self._schedule()
        self._await_cycle(task)

    def _preempt_for(self, urgent: Task) -> bool:
        """Makes room if it can; true if the free cores are to be kept while jobs finish."""
        if self._preemptor is None:
            return False
        victims, until = self._preemptor.victims(urgent, self)
        for task in victims:
            self._stop(task)
            self.waits.preempted += 1
            self.waits.preempted_core_s += task.cores * (self.now - task.start)
            self.waits.preempted_gpu_s += task.job.gpus * (self.now - task.start)
            task.revisions = 0
            task.limit_s = task.request_s
            self._enqueue(task)
        if until is not None:
            heappush(self._events, (until, _WOKEN, next(self._serials), urgent))
        return until is not None


def _as_ended(task: Task, ran_s: float) -> Job:
    if task.limit_s == task.request_s or not task.overrun_s:
        return task.logged
    state = "timeout" if task.needs_s > ran_s else "completed"
    return replace(task.logged, state=state, elapsed_s=ran_s, limit_s=task.limit_s)
