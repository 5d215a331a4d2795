"""The last-phase source: do a job's newest samples look like its wrap-up?"""

from lastlap.forecast.sources.lastphase.classify import LastPhaseAnswer, LastPhaseModels
from lastlap.forecast.sources.lastphase.windows import STRATEGIES, Strategy

__all__ = ["STRATEGIES", "LastPhaseAnswer", "LastPhaseModels", "Strategy"]
