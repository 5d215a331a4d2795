"""Reads from the journal and the job's marker what its owner asked for and what we have done."""

from collections.abc import Sequence
from dataclasses import dataclass

from lastlap.core.decisions import GRANTS, LIMITS, Action, Decision
from lastlap.core.jobs import Job
from lastlap.plugin.scheduler import Marker


@dataclass(frozen=True, kw_only=True)
class JobRecord:
    """What a job's owner asked for, and what we have decided on it."""

    #: No limit is ever set below this.
    requested_s: float | None
    #: What a cap in percent refers to: the least request known over all its attempts.
    base_s: float = 0.0
    #: Time granted over all its attempts.
    used_s: float = 0.0
    #: Time beyond its limit that the budgets have paid for, and keep for it.
    reserved_s: float = 0.0
    #: Why it must be left alone, if it must.
    exempt: str = ""
    #: That is because someone has replaced a limit of ours, and the journal does not say so yet.
    overruled: bool = False
    #: Those since it was last submitted or requeued, oldest first.
    decisions: tuple[Decision, ...] = ()

    def in_effect(self, *actions: Action) -> list[Decision]:
        return [d for d in self.decisions if d.action in actions and d.stands]

    @property
    def gifted(self) -> bool:
        """It has time that a person asked for, or time whose origin the journal does not show."""
        return any(grant.by or grant.action == "inherit" for grant in self.in_effect(*GRANTS))

    @property
    def would_have_s(self) -> float | None:
        """The limit that `observe` mode would have left it with, if it would have changed it."""
        changes = [d for d in self.decisions if d.observed and d.action in ("extend", "return")]
        return changes[-1].after_s if changes else None

    def has(self, action: Action, observed: bool) -> bool:
        """Whether that was done; to one who only observes, also whether it would have been."""
        return any(
            d.action == action and (d.stands or (observed and d.observed)) for d in self.decisions
        )

    def backing_off(self, action: Action, now: float, cycle_s: float) -> bool:
        """Whether a change is still open, or this one has failed too often to try again yet."""
        if any(decision.pending for decision in self.decisions):
            return True
        failures = [d.time for d in self.decisions if d.action == action and d.error]
        wait_s = cycle_s * ((1 << min(len(failures), 9)) / 2 - 1)
        return bool(failures) and 0 <= now - failures[-1] < wait_s


def same_limit(a_s: float | None, b_s: float | None) -> bool:
    """Whether two limits are equal, rounding errors aside."""
    return a_s == b_s or (a_s is not None and b_s is not None and abs(a_s - b_s) < 1e-6)


def job_record(job: Job, marker: Marker | None, entries: Sequence[Decision]) -> JobRecord:
    """`entries` are all decisions on the job's raw id, which an unrelated job may have had."""
    # A Slurm requeue changes the submit time, so only the marker tells it from a recycled id.
    # What is merely likely counts against the cap, but never lowers a limit.
    certain = [d for d in entries if d.user == job.user and _same_submission(d, job)]
    likely = [d for d in entries if d in certain or (d.user == job.user and _earlier(d, job))]
    requested_s, changed = _request(job, marker, certain)
    exempt = next((d.reason for d in likely if d.action == "exempt"), "")
    overruled = changed and not exempt
    if overruled:
        exempt = "Someone else has changed its limit, so it is left alone."
    earlier_s = sum(
        (d.after_s or 0) - (d.before_s or 0)
        for d in likely
        if _counts(d) and d.attempt != job.attempt
        # A job that is requeued halfway has had nothing of the time that it got early.
        if not (d.unused and (d.early or d.action == "return"))
    )
    paid_s = [d.paid_s for d in certain if d.paid_s and _counts(d) and d.attempt == job.attempt]
    return JobRecord(
        requested_s=requested_s,
        base_s=min([requested_s or 0.0, *(d.requested_s for d in likely if d.requested_s)]),
        reserved_s=max(paid_s[-1] - (job.limit_s or 0), 0.0) if paid_s else 0.0,
        used_s=max(earlier_s, 0.0) + (job.limit_s or 0) - (requested_s or 0),
        exempt=exempt,
        overruled=overruled,
        decisions=tuple(d for d in certain if d.restarts == job.restarts),
    )


def _counts(decision: Decision) -> bool:
    """In doubt, time was granted and was not given back."""
    if decision.action == "return":
        return decision.applied
    return decision.action in GRANTS and decision.stands


def _same_submission(decision: Decision, job: Job) -> bool:
    return decision.submit == job.submit or (
        job.start is not None and decision.attempt == job.attempt
    )


def _earlier(decision: Decision, job: Job) -> bool:
    return decision.restarts < job.restarts


def _request(
    job: Job, marker: Marker | None, decisions: Sequence[Decision]
) -> tuple[float | None, bool]:
    """The owner's walltime, and whether someone has replaced a limit of ours."""
    if marker is not None and marker.limit_s is not None:
        ours = same_limit(marker.limit_s, job.limit_s)
        return marker.requested_s if ours else job.limit_s, not ours
    last = next((d for d in reversed(decisions) if d.action in LIMITS and d.stands), None)
    if last is None or (last.action == "restore" and last.applied):
        return job.limit_s, False
    if same_limit(job.limit_s, last.after_s) or (
        not last.applied and same_limit(job.limit_s, last.before_s)
    ):
        return last.requested_s, False
    return job.limit_s, True
