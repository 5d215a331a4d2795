"""The last-phase source: do a job's newest samples look like its wrap-up?"""

from lastlap.forecast.sources.lastphase.classify import LastPhase, LastPhaseAnswer
from lastlap.forecast.sources.lastphase.windows import STRATEGIES, Strategy

__all__ = ["STRATEGIES", "LastPhase", "LastPhaseAnswer", "Strategy"]
