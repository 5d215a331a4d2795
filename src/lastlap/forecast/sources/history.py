"""The history source: how long a job will run, from the jobs that ended before it."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lastlap.core.durations import format_duration
from lastlap.core.forecasts import LEVELS, Forecast, SourceReport
from lastlap.core.jobs import ENDED, Job
from lastlap.core.workflow_steps import step_of
from lastlap.forecast.endings import left_unfinished
from lastlap.forecast.evidence import Abstention
from lastlap.forecast.likelihood import Answer, total_time_likelihood
from lastlap.forecast.trace import Floats

if TYPE_CHECKING:
    from lastlap.forecast.sources.inputs import SourceInputs

NAME = "history"
USER_JOBS = 64
SITE_JOBS = 32
#: Beyond this many users, the one who has been away longest is forgotten. Each takes 4 kB.
MAX_USERS = 20_000

# An earlier job of the user weighs 1 at best. These say how that falls with each difference.
_BY_RANK = np.arange(1, USER_JOBS + 1) ** -0.6
_GAP_S = 600.0
# For request, size, name and submit time: a factor if it differs at all, and a power of the ratio.
_STEPS = np.log([0.4, 0.55, 0.5, 1.0])
_POWERS = np.array([-0.7, -0.15, 0.0, -0.1])
# Everyone's recent jobs with a like request share this weight.
_SITE_WEIGHT = 0.55
_SITE_OTHER_SIZE = 0.5

# No log tells what a killed job still needed, so time beyond the request is a Pareto tail:
# of the jobs that reach it, 28% end within a quarter more, and 65% within as much again.
_TAIL_POWER = 1.5
_TAIL = (1 - (np.arange(16) + 0.5) / 16) ** (-1 / _TAIL_POWER)
_TAIL_WEIGHT = 0.02
_EVEN = np.full(len(_TAIL), 1 / len(_TAIL))
_ALL = np.full(len(_TAIL), True)

_LEVELS = np.array(LEVELS)
_SPREAD = np.array([0.16, 0.5, 0.84])
_NO_DIGITS = str.maketrans("", "", "0123456789")

# The rows of a table of ended jobs, and the values of its last row.
_SHARE, _REQUEST, _SIZE, _NAME, _SUBMIT, _ENDING = range(6)
_FINISHED, _GAVE_UP, _INTERRUPTED, _AT_LIMIT = range(4)

# Until real jobs push them out, the site's are imagined ones that used any share of their request
# or all of it. Otherwise the first job to end would be taken for a certainty.
_PRIOR_JOBS = np.zeros((6, SITE_JOBS))
_PRIOR_JOBS[_SHARE] = np.minimum(np.arange(1, SITE_JOBS + 1) * 0.618 % 1 * 1.25, 1.0)
_PRIOR_JOBS[_SIZE] = -1
_PRIOR_JOBS[_ENDING] = np.where(_PRIOR_JOBS[_SHARE] < 1, _FINISHED, _AT_LIMIT)


@dataclass(frozen=True, eq=False)
class Runtimes:
    """A distribution of total runtime. Part of it always lies beyond the job's request."""

    #: Rising runtimes, and the chance of needing more than each.
    runtimes_s: Floats
    survival: Floats
    #: How many of the user's own jobs are behind it, and their weight: about 1 for a recent
    #: twin of this job, and 12 for a whole history of twins.
    own_jobs: int
    own_weight: float

    def quantile(self, level: float, age_s: float = 0.0) -> float:
        """The total runtime that suffices with chance `level`, for a job alive at `age_s`."""
        return float(self.quantiles(np.array([level]), age_s)[0])

    def remaining_s(self, age_s: float = 0.0) -> tuple[float, ...]:
        """The time still needed at each of `LEVELS`, as a `Forecast` holds it."""
        return tuple((self.quantiles(_LEVELS, age_s) - age_s).tolist())

    def quantiles(self, levels: Floats, age_s: float) -> Floats:
        passed = int(self.runtimes_s.searchsorted(age_s, "right"))
        alive = self.survival[passed - 1] if passed else 1.0
        if passed == len(self.runtimes_s) or alive <= 0:
            return age_s * (1 - levels) ** (-1 / _TAIL_POWER)
        places = (-self.survival[passed:]).searchsorted(alive * (levels - 1))
        return self.runtimes_s[passed:].take(places, mode="clip")


class History:
    """Learns from each attempt as it ends, so that an answer can rest only on the past."""

    def __init__(self) -> None:
        self._users: OrderedDict[tuple[str, bool], Floats] = OrderedDict()
        self._site: dict[int | None, Floats] = {}

    def observe(self, job: Job) -> None:
        """Takes in one ended attempt, once. One that never ran teaches nothing."""
        if job.state not in ENDED or not 0 < job.elapsed_s < math.inf:
            return
        request_s = _request_s(job)
        column = np.array([job.elapsed_s / (request_s or 1.0), *_traits(job), _ending(job)])
        band = _band(request_s)
        site = self._site.get(band, _PRIOR_JOBS if request_s else None)
        self._site[band] = _pushed(site, column, SITE_JOBS)
        if job.user:
            key = (job.user, request_s is None)
            self._users[key] = _pushed(self._users.pop(key, None), column, USER_JOBS)
            if len(self._users) > MAX_USERS:
                self._users.popitem(last=False)

    def distribution(self, job: Job, *, natural: bool = False) -> Runtimes | Abstention:
        """How long the job holds its nodes, however it ends; that is what backfill needs.

        With `natural`, how long it needs to finish its work: runs that failed, were cancelled or
        left unfinished then count as lower bounds, as those that reached their limit always do.
        """
        request_s = _request_s(job)
        own = self._users.get((job.user, request_s is None))
        site = self._site.get(_band(request_s))
        traits = _traits(job)
        tables, weights = [], []
        if own is not None:
            tables.append(own)
            weights.append(_likeness(own, traits))
        if site is not None:
            tables.append(site)
            alike = np.where(site[_SIZE] == traits[1], 1.0, _SITE_OTHER_SIZE)
            weights.append(alike * (_SITE_WEIGHT / SITE_JOBS))
        if not tables:
            return Abstention("no job of this user, or with a similar walltime, has ended yet")
        table = np.concatenate(tables, axis=1)
        runtimes_s, survival = _kaplan_meier(table, np.concatenate(weights), request_s, natural)
        if own is None:
            return Runtimes(runtimes_s, survival, 0, 0.0)
        return Runtimes(runtimes_s, survival, own.shape[1], float(weights[0].sum()))


def answer(inputs: "SourceInputs") -> Answer | Abstention:
    runtimes, age_s = inputs.history, inputs.age_s
    if isinstance(runtimes, Abstention):
        return runtimes
    if runtimes.own_jobs < 2:
        return Abstention("fewer than two jobs of this user have ended")
    if age_s > runtimes.quantile(0.95):
        return Abstention("it has outlived this user's similar jobs")
    low_s, total_s, high_s = runtimes.quantiles(_SPREAD, age_s).tolist()
    log_sigma = max(math.log(high_s / low_s) / 2, 0.05)
    features = (1 / (1 + runtimes.own_weight), math.log(total_s / runtimes.quantile(0.5)))
    return Answer(
        (total_time_likelihood("history", age_s, total_s, log_sigma, features=features),),
        f"this user's similar jobs suggest {format_duration(low_s)} to "
        f"{format_duration(high_s)} in all",
        suffices=runtimes.own_weight >= 1.5 and total_s < (inputs.requested_s or math.inf),
    )


def forecast_before_start(runtimes: Runtimes | Abstention) -> Forecast:
    """For a job that is still waiting, about which no other source knows anything."""
    if isinstance(runtimes, Abstention):
        return Forecast(doubt=runtimes.reason)
    says = f"it is compared with {runtimes.own_jobs} of this user's jobs, and the site's"
    median_s = runtimes.quantile(0.5)
    report = SourceReport(source=NAME, answered=True, says=says, remaining_s=median_s, weight=1.0)
    return Forecast(quantiles_s=runtimes.remaining_s(), sources=(report,))


def reached_limit(job: Job) -> bool:
    """Whether an ended attempt was killed for time, or left just before it would have been."""
    limit_s = job.limit_s or job.requested_s
    if job.state == "timeout" or not limit_s:
        return job.state == "timeout"
    return abs(job.elapsed_s - limit_s) <= min(60.0, 0.01 * limit_s)


def series_name(job: Job) -> str:
    """Without digits, the runs of a numbered series are one name."""
    return job.name.translate(_NO_DIGITS) or job.name


def _request_s(job: Job) -> float | None:
    return job.requested_s if job.requested_s and 0 < job.requested_s < math.inf else None


def _band(request_s: float | None) -> int | None:
    return math.frexp(request_s)[1] if request_s else None


def _traits(job: Job) -> tuple[float, float, float, float]:
    return (
        math.log(_request_s(job) or 1.0),
        math.log(max(job.cores, 1)),
        # A float holds 53 bits.
        float(hash(step_of(job) or series_name(job)) >> 12),
        job.submit or job.start or 0.0,
    )


def _ending(job: Job) -> int:
    if reached_limit(job):
        return _AT_LIMIT
    if job.state in ("requeued", "preempted"):
        return _INTERRUPTED
    unfinished = left_unfinished(job) if job.unfinished is None else job.unfinished
    return _FINISHED if job.state == "completed" and not unfinished else _GAVE_UP


def _pushed(table: Floats | None, column: Floats, keep: int) -> Floats:
    """The table with a newest column in front."""
    if table is None:
        return column[:, None]
    return np.concatenate((column[:, None], table[:, : keep - 1]), axis=1)


def _likeness(own: Floats, traits: tuple[float, ...]) -> Floats:
    """The weight of each of the user's earlier jobs."""
    apart = np.abs(own[_REQUEST:_ENDING] - np.array(traits)[:, None])
    apart[-1] = np.log1p(apart[-1] / _GAP_S)
    weights: Floats = _BY_RANK[: own.shape[1]] * np.exp(_POWERS @ apart + _STEPS @ np.sign(apart))
    return weights


def _kaplan_meier(
    table: Floats, weights: Floats, request_s: float | None, natural: bool
) -> tuple[Floats, Floats]:
    """The weighted survival curve of the earlier jobs, each scaled to the new request."""
    runtimes_s = table[_SHARE] * (request_s or 1.0)
    # A job killed at its request hands its weight straight to the tail. Left to the estimator,
    # it would go to the few that were extended, and those were picked for being nearly done.
    killed = table[_ENDING] == _AT_LIMIT
    tail_weight = _TAIL_WEIGHT
    if request_s:
        killed &= table[_SHARE] > 0.98
        tail_weight += float(weights @ killed)
        weights = weights * ~killed
    tail_s = _TAIL * (request_s or runtimes_s.max())
    exact = table[_ENDING] <= (_FINISHED if natural else _GAVE_UP)
    runtimes_s = np.concatenate((runtimes_s, tail_s))
    order = runtimes_s.argsort(kind="stable")
    weights = np.concatenate((weights, _EVEN * tail_weight))[order]
    exact = np.concatenate((exact, _ALL))[order]
    at_risk = weights[::-1].cumsum()[::-1]
    return runtimes_s[order][exact], (1 - weights[exact] / at_risk[exact]).cumprod()
