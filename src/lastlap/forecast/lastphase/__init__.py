"""The last-phase source: do a job's newest samples look like its wrap-up?"""

from lastlap.forecast.lastphase.windows import STRATEGIES, Strategy
from lastlap.forecast.lastphase.workflow import LastPhase, LastPhaseAnswer

__all__ = ["STRATEGIES", "LastPhase", "LastPhaseAnswer", "Strategy"]
