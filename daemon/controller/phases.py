"""Classifies the windows of jobs near a decision as they come, in batches by model.

A forecast reads only the newest window. The run of verdicts shows an administrator whether a last
phase has lasted or only flickered.
"""

from collections import defaultdict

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
MOST_PARTS = 128
VERDICTS_KEPT = 30


class Phases:
    """Jobs wait their turn, so under overload each has some of its windows skipped."""

    def __init__(self, models: Models) -> None:
        self._models = models
        self._due: dict[Attempt, None] = {}
        #: How many verdicts there have been.
        self.classified = 0

    def expect(self, attempt: Attempt) -> None:
        """It has a new window."""
        if len(attempt.parts) <= MOST_PARTS:
            self._due[attempt] = None

    def forget(self, attempt: Attempt) -> None:
        self._due.pop(attempt, None)

    def classify(self) -> None:
        batches: defaultdict[Forecaster, dict[Attempt, Evidence]] = defaultdict(dict)
        parts = 0
        while self._due and parts < MOST_PARTS:
            attempt = next(iter(self._due))
            self.forget(attempt)
            parts += len(attempt.parts)
            if isinstance(evidence := evidence_of(attempt), Evidence):
                batches[self._models.fitting(evidence)][attempt] = evidence
        for forecaster, batch in batches.items():
            with np.errstate(all="ignore"):
                answers = forecaster.last_phase.judge(list(batch.values()))
            for attempt, answer in zip(batch, answers, strict=True):
                if isinstance(answer, LastPhaseAnswer):
                    verdicts = attempt.verdicts + bytes([answer.verdict == "yes"])
                    attempt.verdicts = verdicts[-VERDICTS_KEPT:]
                    self.classified += 1
                else:
                    attempt.verdicts = b""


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
