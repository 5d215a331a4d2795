"""Makes forecasts for attempts on demand, in batches, and keeps them until new windows come."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from lastlap.core.forecasts import Forecast, Testimony
from lastlap.core.machine import Machine
from lastlap.daemon.controller.attempts import Attempt, Attempts
from lastlap.daemon.controller.lessons import Lessons
from lastlap.daemon.controller.models import Models
from lastlap.daemon.controller.past import Past
from lastlap.daemon.controller.trust import COMBINED, Trust
from lastlap.forecast.assessment import Assessment, claim_of
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.sources import Case

#: A node whose newest reading is this much older than the job's newest is silent.
_SILENT_S = 75.0
#: Claims are kept for scoring at ages this far apart, and only the latest few.
_CLAIM_SPACING, _CLAIMS = 1.1, 8
#: This many jobs, and this share of all watched, going quiet together suggests a shared cause.
_CROWD, _CROWD_SHARE = 5, 0.3


class Forecasting:
    """Nothing here reads a job's limit, but for history, which learns from requests."""

    def __init__(
        self, attempts: Attempts, models: Models, lessons: Lessons, past: Past, trust: Trust
    ) -> None:
        self._attempts = attempts
        self._models = models
        self._lessons = lessons
        self._past = past
        self._trust = trust
        #: How many jobs are quiet, while that is enough to hold decisions on them.
        self.quiet_together = 0

    def assess(self, attempts: Iterable[Attempt]) -> None:
        """Brings up to date those that have new windows."""
        batches: defaultdict[Forecaster, list[tuple[Attempt, Case]]] = defaultdict(list)
        for attempt in filter(is_outdated, attempts):
            attempt.assessed_windows = attempt.windows
            if case := self._case(attempt):
                evidence = case.evidence
                forecaster = self._models.fitting(evidence.machine, evidence.parts[0].channels)
                batches[forecaster].append((attempt, case))
        for forecaster, batch in batches.items():
            assessments = forecaster.assess([case for _, case in batch])
            for (attempt, _), assessment in zip(batch, assessments, strict=True):
                attempt.assessment, attempt.assessed_at = assessment, _newest(attempt)
                attempt.forecast = assessment.forecast()
                attempt.outlooks.note(assessment)
                _remember(attempt, assessment)

    def forecast(self, attempt: Attempt, now: float) -> Forecast:
        """From the latest assessment, moved on to now."""
        if attempt.job.state == "pending":
            return self._before_start(attempt)
        if attempt.assessment is None:
            doubt = "it has only just been seen" if attempt.parts else "no node has reported on it"
            return Forecast(doubt=doubt, app=attempt.app)
        forecast = attempt.assessment.forecast(max(now - attempt.assessed_at, 0.0))
        if self.quiet_together and _is_quiet(attempt):
            doubt = f"{self.quiet_together} jobs are quiet together, as when a filesystem stalls"
            forecast = replace(forecast, quantiles_s=(), activity="unknown", doubt=doubt)
        hopeless = not forecast.quantiles_s and self._lessons.always_times_out(
            attempt.app, attempt.job.user
        )
        return replace(forecast, app=attempt.app, always_times_out=hopeless)

    def look_for_stall(self) -> None:
        watched = [a for a in self._attempts if a.parts and a.job.state == "running"]
        quiet = [attempt for attempt in watched if _is_quiet(attempt)]
        # One array's tasks go quiet together because they are one program.
        apart = len({attempt.job.array or attempt.job.id for attempt in quiet})
        crowd = apart >= _CROWD and len(quiet) >= _CROWD_SHARE * len(watched)
        self.quiet_together = len(quiet) if crowd else 0

    def _case(self, attempt: Attempt) -> Case | None:
        job, newest = attempt.job, _newest(attempt)
        parts = [part for part in attempt.parts.values() if part.age_s > 0]
        heard = [part for part in parts if part.final or newest - part.heard_at < _SILENT_S]
        if not heard:
            return None
        return Case(
            evidence=Evidence(
                app=attempt.app,
                user=job.user,
                parts=tuple(part.trace() for part in heard),
                silent_nodes=len(parts) - len(heard),
                machine=heard[0].machine or Machine(),
                mica=attempt.mica,
                gpus=job.gpus,
            ),
            runs=self._lessons.runs.comparable(attempt.app, job.user, attempt.scripted),
            history=self._past.history.distribution(job, natural=True),
            requested_s=job.requested_s,
            distrusted=self._trust.distrusted(job),
        )

    def _before_start(self, attempt: Attempt) -> Forecast:
        runtimes = self._past.history.distribution(attempt.job)
        if isinstance(runtimes, Abstention):
            return Forecast(doubt=runtimes.reason)
        testimony = Testimony(
            source="history",
            answered=True,
            says=f"it is set against {runtimes.own_jobs} of this user's jobs, and the site's",
            remaining_s=runtimes.quantile(0.5),
            weight=1.0,
        )
        return Forecast(quantiles_s=runtimes.remaining_s(), sources=(testimony,))


def is_outdated(attempt: Attempt) -> bool:
    return attempt.assessed_windows < attempt.windows and attempt.job.state == "running"


def _newest(attempt: Attempt) -> float:
    return max((part.heard_at for part in attempt.parts.values()), default=0.0)


def _is_quiet(attempt: Attempt) -> bool:
    present = [part for part in attempt.parts.values() if not part.final]
    return bool(present) and all(part.gone_quiet() for part in present)


def _remember(attempt: Attempt, assessment: Assessment) -> None:
    if attempt.claims and assessment.age_s < _CLAIM_SPACING * attempt.claims[-1][0]:
        return
    claims = dict(assessment.claims)
    if assessment.chances is not None:
        claims[COMBINED] = claim_of(assessment.chances, assessment.age_s)
    attempt.claims = [*attempt.claims[1 - _CLAIMS :], (assessment.age_s, claims)]
