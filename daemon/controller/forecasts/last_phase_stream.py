"""Classifies the windows of jobs near a decision as they come, in batches by model.

A forecast reads only the newest window. The run of verdicts shows an administrator whether a last
phase has lasted or only flickered.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from lastlap.core.forecasts import Forecast
from lastlap.daemon.controller.forecasts.bundles import BundleSet
from lastlap.daemon.controller.forecasts.evidence import evidence_of
from lastlap.daemon.controller.ingest.readings import NodeReadings
from lastlap.daemon.controller.jobs.attempts import Attempt
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.sources import lastphase

#: The most nodes' windows in one call. A wider job is classified only when it is asked about.
MOST_NODES_IN_BATCH = 64
#: An application's jobs gather for this long, a little under the time between a job's windows.
#: Most of a network's cost is in fetching its weights, which a batch does once.
GATHER_S = 0.7
VERDICTS_KEPT = 30
_NO_VERDICTS = b"", 0


class LastPhaseStream:
    """Jobs wait their turn, and a window is skipped if its node's next has come by then."""

    def __init__(self, bundles: BundleSet) -> None:
        self._bundles = bundles
        #: By application: since when its jobs have been waiting, and their nodes with new windows.
        self._due: dict[str, tuple[float, dict[Attempt, set[NodeReadings]]]] = {}
        #: The latest, 1 for a last phase, and the attempt's count of windows at the last of them.
        self.verdicts: dict[Attempt, tuple[bytes, int]] = {}
        #: How many nodes' windows have had a verdict.
        self.classified = 0

    def expect(self, attempt: Attempt, readings: NodeReadings, now: float) -> None:
        """The attempt has a new window from that node."""
        if len(attempt.node_readings) <= MOST_NODES_IN_BATCH:
            self._due.setdefault(attempt.app, (now, {}))[1].setdefault(attempt, set()).add(readings)

    def forget(self, attempt: Attempt) -> None:
        self.verdicts.pop(attempt, None)
        # It may have waited under more than one name.
        for app, (_, waiting) in list(self._due.items()):
            waiting.pop(attempt, None)
            if not waiting:
                del self._due[app]

    def classify(self, now: float) -> None:
        due = dict(self._next(now))
        batches: defaultdict[Forecaster, dict[Attempt, Evidence]] = defaultdict(dict)
        for attempt in due:
            if isinstance(evidence := evidence_of(attempt), Evidence):
                batches[self._bundles.fitting(evidence)][attempt] = evidence
        for forecaster, batch in batches.items():
            with np.errstate(all="ignore"):
                answers = forecaster.classify(list(batch.values()))
            for attempt, answer in zip(batch, answers, strict=True):
                verdicts, _ = self.verdicts.pop(attempt, _NO_VERDICTS)
                if isinstance(answer, lastphase.LastPhaseAnswer):
                    verdicts += bytes([answer.verdict == "yes"])
                    self.verdicts[attempt] = verdicts[-VERDICTS_KEPT:], attempt.windows
                    self.classified += len(due[attempt])

    def with_verdicts(self, forecast: Forecast, attempt: Attempt, windows: int) -> Forecast:
        """Adds the run of verdicts to a forecast of so many windows. A newer verdict wins."""
        verdicts, judged_windows = self.verdicts.get(attempt, _NO_VERDICTS)
        if not verdicts or forecast.last_phase == "cannot say":
            return forecast
        if judged_windows > windows:
            forecast = replace(forecast, last_phase="yes" if verdicts[-1] else "no")
        if len(verdicts) == 1:
            return forecast
        count = f"; it saw one in {sum(verdicts)} of its last {len(verdicts)} looks"
        sources = (
            replace(one, says=one.says + count) if one.source == lastphase.NAME else one
            for one in forecast.sources
        )
        return replace(forecast, sources=tuple(sources))

    def _next(self, now: float) -> Iterator[tuple[Attempt, set[NodeReadings]]]:
        nodes = 0
        for app, (since, waiting) in list(self._due.items()):
            if nodes >= MOST_NODES_IN_BATCH or now - since < GATHER_S:
                return
            del self._due[app]
            while waiting and nodes < MOST_NODES_IN_BATCH:
                attempt = next(iter(waiting))
                nodes += len(attempt.node_readings)
                yield attempt, waiting.pop(attempt)
            if waiting:
                # To the back of the line, or one large array would hold up all the others.
                self._due[app] = since, waiting
