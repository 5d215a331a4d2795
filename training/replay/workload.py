"""The jobs of a log that can be replayed, and the state that each has in a replay."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from msgspec.structs import replace

from lastlap.core.errors import LastlapError
from lastlap.core.forecasts import Forecast
from lastlap.core.jobs import Job, State
from lastlap.forecast.chains import chained
from lastlap.forecast.sources.history import Runtimes, reached_limit

_NO_FORECAST = Forecast(doubt="no similar job has ended yet")


@dataclass(frozen=True)
class Workload:
    """Jobs in order of submission, with runtimes cut to their requests, on one pool of cores."""

    jobs: list[Job]
    cores: int
    #: How many jobs were left out, by reason.
    left_out: Counter[str]

    @cached_property
    def chained(self) -> list[bool]:
        """For each job, whether it is one of a chain that times out on purpose."""
        return chained(self.jobs)


def workload(jobs: Iterable[Job], cores: int | None, *, marks_timeouts: bool = True) -> Workload:
    """Without `cores`, the machine is the most that the log ever had in use at once.

    Where the log has no outcome for timeouts, a job that ended at its limit is taken for one.
    """
    jobs = list(jobs)
    cores = cores or _peak_cores(jobs)
    kept = []
    left_out: Counter[str] = Counter()
    for job in jobs:
        if job.submit is None:
            left_out["no submit time"] += 1
        elif not job.requested_s:
            left_out["no time limit"] += 1
        elif job.elapsed_s <= 0:
            left_out["no runtime"] += 1
        elif not 0 < job.cores <= cores:
            left_out["too many cores" if job.cores > 0 else "no cores"] += 1
        else:
            cut = replace(
                job, elapsed_s=min(job.elapsed_s, job.requested_s), limit_s=job.requested_s
            )
            kept.append(replace(cut, state=_outcome(cut, marks_timeouts)))
    if not kept:
        why = ", ".join(f"{count} with {reason}" for reason, count in left_out.items())
        raise LastlapError(f"the log has no job to replay ({why or 'none started and ended'})")
    kept.sort(key=lambda job: job.submit or 0.0)
    return Workload(kept, cores, left_out)


def _outcome(job: Job, marks_timeouts: bool) -> State:
    at_limit = reached_limit(replace(job, state="completed"))
    if at_limit and (job.state in ("timeout", "unknown") or not marks_timeouts):
        return "timeout"
    if job.state == "timeout":
        return "cancelled"  # Someone lowered its limit.
    return "completed" if job.state == "unknown" else job.state


def _peak_cores(jobs: list[Job]) -> int:
    changes = sorted(
        change
        for job in jobs
        if job.start is not None
        for change in ((job.start, job.cores), (job.start + job.elapsed_s, -job.cores))
    )
    return max([1, *accumulate(cores for _, cores in changes), *(job.cores for job in jobs)])


class Task:
    """A job on its way through one replay."""

    def __init__(self, logged: Job, noise: float = 1.0) -> None:
        #: The job with its fate. Only the simulator and the oracles may look.
        self.logged = logged
        #: The job as a scheduler shows it while it waits.
        self.job = replace(
            logged, state="pending", start=None, end=None, elapsed_s=0.0, eligible=True
        )
        self.cores = logged.cores
        self.submit = self.start = logged.submit or 0.0
        self.request_s = self.limit_s = logged.requested_s or 0.0
        #: How long it runs if nothing stops it.
        self.needs_s = logged.elapsed_s
        #: How far past its request it is assumed to need, if the log has it killed for time.
        self.overrun_s = 0.0
        #: The predictor's first estimate, and the one that the scheduler plans with now.
        self.predicted_s = self.plan_s = self.first_plan_s = self.request_s
        self.revisions = 0
        #: A factor on the first estimate, to tell a result from luck.
        self.noise = noise
        self.runtimes: Runtimes | None = None
        self.forecast = _NO_FORECAST
        #: Its place in the order of starts; zero unless it is running.
        self.serial = 0
        #: The one event in the simulator's heap that still holds for its end.
        self.due: tuple[float, int, int, Task] | None = None
        #: Where nodes have names, a bit for each of its own.
        self.nodes = 0
        self.urgent = False
        self.chained = False
        #: From 0 to 1. It picks the errors of the job's forecasts.
        self.lot = 0.0

    def running(self, now: float) -> Job:
        """The job as a scheduler would show it now."""
        return replace(
            self.job,
            state="running",
            eligible=False,
            start=self.start,
            elapsed_s=now - self.start,
            limit_s=self.limit_s,
            estimate_s=self.plan_s if self.plan_s < self.limit_s else None,
        )

    def forecast_at(self, age_s: float) -> Forecast:
        """What history said when the job was submitted, given that it has lasted this long."""
        if self.runtimes is None:
            return _NO_FORECAST
        return Forecast(quantiles_s=self.runtimes.remaining_s(age_s))
