"""Scores advised limits on a log in order of time: a job's advice is as of its submission."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from lastlap.core.jobs import Job
from lastlap.forecast.advice import Advisor


class AdvisedJob(NamedTuple):
    job: Job
    #: `None` unless the advice was to change the request.
    limit_s: float | None


class AdviceScore(NamedTuple):
    completed: int
    advised: int
    #: Of the advised jobs, the share that ran for longer than the advice.
    exceeded: float
    #: The same share within each user, averaged over users.
    exceeded_by_user: float
    #: The advised limit over the request: the median, and the ratio of the core-hours.
    median_ratio: float
    core_hours_ratio: float


def advised_in_order(jobs: Iterable[Job]) -> list[AdvisedJob]:
    """The completed jobs, in the order of their submission."""
    jobs = list(jobs)
    events = sorted(
        (instant, ends, index)
        for index, job in enumerate(jobs)
        if job.start is not None
        for instant, ends in (
            (job.start if job.submit is None else min(job.submit, job.start), False),
            (job.start + job.elapsed_s, True),
        )
    )
    advisor, advised = Advisor(), []
    for _, ends, index in events:
        job = jobs[index]
        if ends:
            advisor.observe(job)
        elif job.state == "completed":
            limit_s = advice.suggested_limit_s if (advice := advisor.for_job(job)) else None
            advised.append(AdvisedJob(job, None if limit_s == job.requested_s else limit_s))
    return advised


def score_advice(completed: Sequence[AdvisedJob]) -> AdviceScore | None:
    """`None` if no job got advice."""
    rows = [(job, limit_s, job.requested_s or 0.0) for job, limit_s in completed if limit_s]
    if not rows:
        return None
    by_user: dict[str, list[bool]] = {}
    for job, limit_s, _ in rows:
        by_user.setdefault(job.user, []).append(job.elapsed_s > limit_s)
    return AdviceScore(
        completed=len(completed),
        advised=len(rows),
        exceeded=sum(map(sum, by_user.values())) / len(rows),
        exceeded_by_user=sum(sum(own) / len(own) for own in by_user.values()) / len(by_user),
        median_ratio=median(limit_s / requested_s for _, limit_s, requested_s in rows),
        core_hours_ratio=sum(job.cores * limit_s for job, limit_s, _ in rows)
        / sum(job.cores * requested_s for job, _, requested_s in rows),
    )
