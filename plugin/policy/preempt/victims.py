"""Chooses which of the jobs that may be preempted should make room, at the least expected loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lastlap.core.checkpoints import GUESS_CHANCE
from lastlap.core.durations import format_duration
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job

#: A job is waited for, or shielded, only with at least this chance of ending in time.
FINISH_CHANCE = 0.5
# A job that will hit its limit may be checkpointing, so its work never counts for less than this.
_LEAST_WORTH = 0.5
# Past this many cells the exact search would hold up the hook's cycle, and a greedy one serves.
_MOST_CELLS = 20_000_000


@dataclass(frozen=True)
class Candidate:
    """A running job that the site's rules allow to be preempted."""

    job: Job
    forecast: Forecast
    #: What its end frees, in the unit of the need: cores, GPUs or nodes.
    frees: int
    #: How many cores' work one of its GPUs does.
    gpu_weight: float = 0.0

    @property
    def loss_core_s(self) -> float:
        return self.job.size(self.gpu_weight) * lost_s(self.job, self.forecast)


@dataclass(frozen=True, kw_only=True)
class VictimChoice:
    """Preempt `victims` now, or else wait for `awaited` and choose again. Never both."""

    victims: tuple[Job, ...] = ()
    awaited: tuple[Job, ...] = ()
    #: The work that is expected to be lost, in core-seconds.
    loss_core_s: float = 0.0
    reason: str


def lost_s(job: Job, forecast: Forecast) -> float:
    """The time that preempting the job throws away, discounted if it would time out anyway."""
    chance = None if job.limit_s is None else forecast.chance_within(job.limit_s - job.elapsed_s)
    worth = 1.0 if chance is None else max(chance, _LEAST_WORTH)
    whole_s = job.elapsed_s * worth
    if forecast.checkpoints is None:
        return whole_s
    # One that is due may not have been written, so only those that were seen count.
    unsaved_s = min(max(job.elapsed_s - forecast.checkpoints.last_s, 0.0), whole_s)
    restarts = 1.0 if forecast.restart_point else GUESS_CHANCE
    return restarts * unsaved_s + (1 - restarts) * whole_s


def chance_of_ending(job: Job, forecast: Forecast, within_s: float) -> float:
    """The chance that the job frees its nodes in time, by finishing or at its limit."""
    if within_s <= 0:
        return 0.0
    if job.limit_s is not None and job.limit_s - job.elapsed_s <= within_s:
        return 1.0
    return forecast.chance_within(within_s) or 0.0


def choose(candidates: Sequence[Candidate], need: int, patience_s: float) -> VictimChoice:
    """Frees `need` for a job that may wait `patience_s` more. Ask again in each cycle."""
    if need <= 0:
        return VictimChoice(reason="There is room already.")
    candidates = [candidate for candidate in candidates if candidate.frees > 0]
    sizes = [candidate.frees for candidate in candidates]
    if sum(sizes) < need:
        return VictimChoice(reason="There is no room for it even if every preemptible job goes.")
    losses = [candidate.loss_core_s for candidate in candidates]
    chosen = _cheapest_cover(sizes, losses, need)
    loss = sum(losses[i] for i in chosen)
    waiting = _by_waiting(candidates, losses, need, patience_s)
    if waiting is not None and waiting.loss_core_s < loss:
        return waiting
    victims = tuple(candidates[i].job for i in chosen)
    return VictimChoice(
        victims=victims,
        loss_core_s=loss,
        reason=f"Preempting {_named(victims)} makes room, and loses the least work: "
        f"about {loss / 3600:.3g} core-hours.",
    )


def _by_waiting(
    candidates: Sequence[Candidate], losses: Sequence[float], need: int, patience_s: float
) -> VictimChoice | None:
    """The best plan that lets some jobs finish, and preempts the rest when patience runs out."""
    chances = [chance_of_ending(each.job, each.forecast, patience_s) for each in candidates]
    chances = [chance if chance >= FINISH_CHANCE else 0.0 for chance in chances]
    if not any(chances):
        return None
    later = [
        (1 - chance) * (loss + each.job.size(each.gpu_weight) * patience_s)
        for each, loss, chance in zip(candidates, losses, chances, strict=True)
    ]
    chosen = _cheapest_cover([each.frees for each in candidates], later, need)
    awaited = tuple(candidates[i].job for i in chosen if chances[i])
    if not awaited:
        return None
    return VictimChoice(
        awaited=awaited,
        loss_core_s=sum(later[i] for i in chosen),
        reason=f"Waiting up to {format_duration(patience_s)} for {_named(awaited)} to end "
        "should lose less work than preempting now.",
    )


def _cheapest_cover(sizes: Sequence[int], costs: Sequence[float], need: int) -> list[int]:
    """The items of least total cost whose sizes add up to `need` or more, with none to spare."""
    unit = math.gcd(*sizes)
    sizes, need = [size // unit for size in sizes], -(-need // unit)
    search = _exact if len(sizes) * need <= _MOST_CELLS else _greedy
    chosen = search(sizes, costs, need)
    spare = sum(sizes[i] for i in chosen) - need
    for i in sorted(chosen, key=lambda i: -costs[i]):
        if sizes[i] <= spare:
            spare -= sizes[i]
            chosen.remove(i)
    return sorted(chosen)


def _exact(sizes: Sequence[int], costs: Sequence[float], need: int) -> set[int]:
    # least[n] is the least cost of freeing n or more with the items so far.
    least = np.full(need + 1, np.inf)
    least[0] = 0.0
    taken = np.empty((len(sizes), need + 1), dtype=bool)
    for i, (size, cost) in enumerate(zip(sizes, costs, strict=True)):
        with_item = np.full(need + 1, cost, dtype=float)
        if size < need:
            with_item[size:] += least[: need + 1 - size]
        np.less(with_item, least, out=taken[i])
        np.minimum(least, with_item, out=least)
    chosen = set()
    for i in reversed(range(len(sizes))):
        if need > 0 and taken[i, need]:
            chosen.add(i)
            need -= sizes[i]
    return chosen


def _greedy(sizes: Sequence[int], costs: Sequence[float], need: int) -> set[int]:
    chosen = set()
    freed = 0
    for i in sorted(range(len(sizes)), key=lambda i: costs[i] / min(sizes[i], need)):
        if freed >= need:
            break
        chosen.add(i)
        freed += sizes[i]
    return chosen


def _named(jobs: Sequence[Job]) -> str:
    ids = ", ".join(job.id for job in jobs[:3])
    more = f" and {len(jobs) - 3} more" if len(jobs) > 3 else ""
    return f"job {ids}" if len(jobs) == 1 else f"jobs {ids}{more}"
