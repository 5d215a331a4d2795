"""Classifies the windows of jobs near a decision as they come, in batches by model.

A forecast reads only the newest window. The run of verdicts shows an administrator whether a last
phase has lasted or only flickered.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from lastlap.core.forecasts import Forecast
from lastlap.daemon.controller.attempts import Attempt
from lastlap.daemon.controller.hearing import evidence_of
from lastlap.daemon.controller.models import Models
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.lastphase import LastPhaseAnswer

#: The most nodes' windows in one call. A wider job is classified only when it is asked about.
MOST_PARTS = 64
#: An application's jobs gather for this long, a little under the time between a job's windows.
#: Most of a network's cost is in fetching its weights, which a batch does once.
GATHER_S = 0.75
VERDICTS_KEPT = 30


class Phases:
    """Jobs wait their turn, so under overload each has some of its windows skipped."""

    def __init__(self, models: Models) -> None:
        self._models = models
        #: By application, since when its jobs have been waiting, and which.
        self._due: dict[str, tuple[float, dict[Attempt, None]]] = {}
        #: How many nodes' windows have had a verdict.
        self.classified = 0

    def expect(self, attempt: Attempt, now: float) -> None:
        """It has a new window."""
        if len(attempt.parts) <= MOST_PARTS:
            self._due.setdefault(attempt.app, (now, {}))[1][attempt] = None

    def classify(self, now: float) -> None:
        batches: defaultdict[Forecaster, dict[Attempt, Evidence]] = defaultdict(dict)
        for attempt in self._next(now):
            if isinstance(evidence := evidence_of(attempt), Evidence):
                batches[self._models.fitting(evidence)][attempt] = evidence
        for forecaster, batch in batches.items():
            with np.errstate(all="ignore"):
                answers = forecaster.last_phase.judge(list(batch.values()))
            for (attempt, evidence), answer in zip(batch.items(), answers, strict=True):
                if isinstance(answer, LastPhaseAnswer):
                    verdicts = attempt.verdicts + bytes([answer.verdict == "yes"])
                    attempt.verdicts = verdicts[-VERDICTS_KEPT:]
                    self.classified += len(evidence.parts)
                else:
                    attempt.verdicts = b""

    def _next(self, now: float) -> Iterator[Attempt]:
        parts = 0
        for app, (since, waiting) in list(self._due.items()):
            if parts >= MOST_PARTS or now - since < GATHER_S:
                return
            del self._due[app]
            while waiting and parts < MOST_PARTS:
                attempt = next(iter(waiting))
                del waiting[attempt]
                parts += len(attempt.parts)
                yield attempt
            if waiting:
                # To the back of the line, or one large array would hold up all the others.
                self._due[app] = since, waiting


def with_verdicts(forecast: Forecast, verdicts: bytes, outdated: bool) -> Forecast:
    """Adds the run of verdicts to the classifier's words. A newer one replaces the forecast's."""
    if forecast.last_phase == "cannot say":
        return forecast
    if outdated:
        forecast = replace(forecast, last_phase="yes" if verdicts[-1] else "no")
    if len(verdicts) == 1:
        return forecast
    tally = f"; it saw one in {sum(verdicts)} of the last {len(verdicts)} windows"
    sources = (
        replace(one, says=one.says + tally) if one.source == "last phase" else one
        for one in forecast.sources
    )
    return replace(forecast, sources=tuple(sources))
